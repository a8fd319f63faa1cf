//! A loopback proxy that makes MongoDB hang whenever a snapshot is loaded after a lull.
//!
//! The first query starts a *spell*, and it and all that follow are held until the spell's end. So
//! there is one spell for each expiry, however many loads that expiry causes.

use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use memchr::memmem;
use parking_lot::Mutex;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until};

/// The collection's name, as a query holds it. A query is small, and arrives in one read.
const MARKER: &[u8] = b"latest\0";

pub struct SlowProxy {
    pub address: SocketAddr,
    spells: Arc<Mutex<Spells>>,
    _accepting: JoinSet<()>,
}

struct Spells {
    hold: Duration,
    lull: Duration,
    count: u64,
    held_until: Instant,
    /// A query after this starts a new spell.
    quiet_from: Instant,
}

impl Spells {
    /// When a query that has just arrived may go on.
    fn admit(&mut self) -> Instant {
        let now = Instant::now();
        if now >= self.quiet_from {
            self.count += 1;
            self.held_until = now + self.hold;
        }
        self.quiet_from = now.max(self.held_until) + self.lull;
        self.held_until
    }
}

impl SlowProxy {
    pub async fn start(mongodb: SocketAddr, hold: Duration, lull: Duration) -> io::Result<Self> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
        let (address, now) = (listener.local_addr()?, Instant::now());
        let spells = Spells { hold, lull, count: 0, held_until: now, quiet_from: now };
        let spells = Arc::new(Mutex::new(spells));
        let (shared, mut accepting) = (Arc::clone(&spells), JoinSet::new());
        accepting.spawn(async move {
            while let Ok((client, _)) = listener.accept().await {
                tokio::spawn(relay(client, mongodb, Arc::clone(&shared)));
            }
        });
        Ok(Self { address, spells, _accepting: accepting })
    }

    /// How many have begun.
    pub fn spells(&self) -> u64 {
        self.spells.lock().count
    }

    /// The number of the spell that is holding queries now.
    pub fn holding(&self) -> Option<u64> {
        let spells = self.spells.lock();
        (Instant::now() < spells.held_until).then_some(spells.count)
    }

    pub fn is_quiet(&self) -> bool {
        Instant::now() >= self.spells.lock().quiet_from
    }
}

async fn relay(
    mut client: TcpStream,
    mongodb: SocketAddr,
    spells: Arc<Mutex<Spells>>,
) -> io::Result<()> {
    let mut server = TcpStream::connect(mongodb).await?;
    client.set_nodelay(true)?;
    server.set_nodelay(true)?;
    let ((mut requests, mut to_client), (mut replies, mut to_server)) =
        (client.split(), server.split());
    let forward = async {
        let mut buffer = vec![0; 16 << 10];
        while let read @ 1.. = requests.read(&mut buffer).await? {
            if memmem::find(&buffer[..read], MARKER).is_some() {
                let release = spells.lock().admit();
                sleep_until(release).await;
            }
            to_server.write_all(&buffer[..read]).await?;
        }
        Ok(())
    };
    tokio::select! {
        ended = forward => ended,
        ended = tokio::io::copy(&mut replies, &mut to_client) => ended.map(drop),
    }
}
