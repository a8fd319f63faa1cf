//! A terminal of a `tcp` source.

use std::net::SocketAddr;

use anyhow::{Context, Result};
use fastrand::Rng;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;
use tokio::time::timeout;

use crate::PATIENCE;

pub const TERMINAL_KEY: &str = "a-terminal-key-for-tests-and-nothing-else";

pub struct Terminal {
    stream: BufReader<TcpStream>,
    /// The start of a reply whose reading was cancelled.
    line: Vec<u8>,
}

impl Terminal {
    /// The keys of a source that listens on `address` for [`TERMINAL_KEY`].
    pub fn source(address: SocketAddr) -> String {
        format!("type = 'tcp'\nlisten = '{address}'\nkey = '{TERMINAL_KEY}'")
    }

    /// Connects and sends the key.
    pub async fn connect(address: SocketAddr) -> Result<Self> {
        let mut terminal = Self::open(address).await?;
        terminal.send(format!("{TERMINAL_KEY}\n")).await?;
        Ok(terminal)
    }

    /// Connects and says nothing.
    pub async fn open(address: SocketAddr) -> Result<Self> {
        let socket = TcpStream::connect(address).await?;
        socket.set_nodelay(true)?;
        Ok(Self { stream: BufReader::with_capacity(256, socket), line: Vec::new() })
    }

    pub async fn send(&mut self, bytes: impl AsRef<[u8]>) -> Result<()> {
        Ok(self.stream.write_all(bytes.as_ref()).await?)
    }

    /// Most pieces are a few bytes, and some are many lines. A pause now and then keeps the kernel
    /// from joining them all up again.
    pub async fn send_in_pieces(&mut self, mut bytes: &[u8], rng: &mut Rng) -> Result<()> {
        while !bytes.is_empty() {
            let longest = [1, 8, 64, 512][rng.usize(..4)];
            let piece;
            (piece, bytes) = bytes.split_at(rng.usize(1..=longest).min(bytes.len()));
            self.send(piece).await?;
            if rng.bool() {
                tokio::time::sleep(std::time::Duration::from_millis(1)).await;
            }
        }
        Ok(())
    }

    /// The count in the next acknowledgement. Cancel-safe.
    pub async fn acknowledged(&mut self) -> Result<u64> {
        timeout(PATIENCE, self.stream.read_until(b'\n', &mut self.line)).await??;
        let line = String::from_utf8(std::mem::take(&mut self.line))?;
        let count = line.strip_prefix("OK ").and_then(|rest| rest.strip_suffix('\n'));
        Ok(count.with_context(|| format!("expected an acknowledgement: {line:?}"))?.parse()?)
    }

    /// All that the source says until it hangs up.
    pub async fn last_words(mut self) -> Result<String> {
        let mut words = String::new();
        timeout(PATIENCE, self.stream.read_to_string(&mut words)).await??;
        Ok(words)
    }

    /// Ends its own half of the connection, and waits for the source's.
    pub async fn hang_up(mut self) -> Result<String> {
        self.stream.shutdown().await?;
        self.last_words().await
    }
}
