//! Redis: a mirror of each app's latest values, and the answers that edges share.
//!
//! A shelf's values and its checkpoints are fields of one hash. Whatever eviction, a flush, a
//! failover or an old dump does to that key, it does to both, so the checkpoints stay true.

mod fields;
#[cfg(test)]
mod tests;

use std::fmt::Display;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use fanwire_model::Partition;
use redis::aio::{ConnectionManager, ConnectionManagerConfig};
use redis::io::tcp::TcpSettings;
use redis::{
    Client, Cmd, ConnectionInfo, FromRedisValue, IntoConnectionInfo, RedisResult, Script,
    TlsCertificates,
};
use socket2::TcpKeepalive;

use self::fields::Field;
use crate::archive::{Archive, Channels};
use crate::batch::Batch;
use crate::breaker::Breaker;
use crate::endpoint::Endpoint;
use crate::error::{FORMAT_VERSION, Result, StoreError};
use crate::progress::Progress;
use crate::row::Row;
use crate::stream::{Shelf, millis};

const SERVER: &str = "Redis";
/// A read that misses it falls back to the archive, which tests of Redis alone must not do.
const READ_TIMEOUT: Duration = Duration::from_millis(if cfg!(test) { 5000 } else { 500 });
const WRITE_TIMEOUT: Duration = Duration::from_secs(10);
/// Clears away old epochs, removed apps and spent channels. A live app's hash is then refilled.
pub(crate) const HASH_LIFETIME: Duration = Duration::from_secs(24 * 3600);
/// Sorts after any digits.
const NO_UPPER_BOUND: &str = "z";

pub(crate) struct Mirror {
    /// The archive's database, which tells apart deployments that share a topic and a Redis.
    namespace: String,
    connection: ConnectionManager,
    breaker: Arc<Breaker>,
    write_script: Script,
}

/// A write goes ahead only if `field` lies between two values. An absent field is empty.
struct Guard<'a> {
    field: &'a str,
    least: &'a str,
    greatest: &'a str,
}

impl Mirror {
    pub fn new<'a>(endpoint: impl Into<Endpoint<'a>>, namespace: &str) -> Result<Self> {
        let connection = connect(endpoint.into())?;
        let probed = connection.clone();
        let breaker = Breaker::new(move || {
            let mut connection = probed.clone();
            async move { within(READ_TIMEOUT, redis::cmd("PING").exec_async(&mut connection)).await }
        });
        let write_script = Script::new(include_str!("write.lua"));
        Ok(Self { namespace: namespace.to_owned(), connection, breaker, write_script })
    }

    /// Reads a key of ours that is never written, and asks after the script.
    pub async fn probe(&self) -> Result<()> {
        let mut questions = redis::pipe();
        questions.cmd("HGET").arg(self.prefixed("check")).arg("check");
        questions.cmd("SCRIPT").arg("EXISTS").arg(self.write_script.get_hash());
        within(WRITE_TIMEOUT, questions.exec_async(&mut self.connection.clone())).await
    }

    pub async fn progress(&self, shelf: &Shelf, partition: Partition) -> Result<Progress> {
        let mut get = redis::cmd("HGET");
        get.arg(self.hash(shelf)).arg(fields::mark_name(partition));
        let mark: Option<Vec<u8>> = self.query(&get).await?;
        mark.iter().map(|value| fields::read_mark(value)).collect()
    }

    /// A channel's latest value, and the checkpoints of the same instant.
    pub async fn latest(
        &self,
        shelf: &Shelf,
        channel: &str,
        partitions: Vec<Partition>,
    ) -> Result<(Option<Row>, Progress)> {
        let mut get = redis::cmd("HMGET");
        get.arg(self.hash(shelf)).arg(fields::channel_name(channel));
        get.arg(Vec::from_iter(partitions.into_iter().map(fields::mark_name)));
        let mut values = self.query::<Vec<Option<Vec<u8>>>>(&get).await?.into_iter();
        let row = values.next().flatten().map(|value| fields::read_row(&value)).transpose()?;
        Ok((row, values.flatten().map(|value| fields::read_mark(&value)).collect::<Result<_>>()?))
    }

    /// Writes the batch's latest values and its checkpoint in one step.
    pub async fn write(&self, shelf: &Shelf, batch: &Batch) -> Result<()> {
        let mut changes: Vec<_> = batch.latest(&shelf.stream).map(fields::row).collect();
        changes.push(fields::mark((batch.partition, batch.to)));
        let field = &fields::mark_name(batch.partition);
        let least = &if batch.from == 0 { String::new() } else { fields::number(batch.from) };
        self.write_if(shelf, Guard { field, least, greatest: NO_UPPER_BOUND }, changes).await
    }

    /// Copies the archive's latest values, then the checkpoints that were read before them.
    ///
    /// The copy takes many writes, so it counts them in a field of its own. If Redis loses any, the
    /// count is off and the checkpoints are never set.
    pub async fn refill(
        &self,
        shelf: &Shelf,
        archive: &(dyn Archive + 'static),
        archived: &Progress,
    ) -> Result<()> {
        let field = &format!("refill:{:016x}", fastrand::u64(..));
        let (mut writes, mut count) = (0, String::new());
        let mut unread = vec![Channels::ALL];
        while let Some(rows) = archive.next_latest(shelf.id, &mut unread).await? {
            writes += 1;
            let mut changes: Vec<_> = rows.iter().map(fields::row).collect();
            changes.push((field.clone(), fields::number(writes).into()));
            self.write_if(shelf, Guard { field, least: &count, greatest: &count }, changes).await?;
            count = fields::number(writes);
        }
        let mut changes: Vec<_> = archived.iter().map(fields::mark).collect();
        changes.push((field.clone(), Vec::new()));
        self.write_if(shelf, Guard { field, least: &count, greatest: &count }, changes).await
    }

    /// The answer that some edge shared under this name.
    pub async fn view(&self, shelf: &Shelf, name: &str) -> Result<Option<Vec<u8>>> {
        self.query(redis::cmd("GET").arg(self.key(shelf, name))).await
    }

    /// May overwrite a newer answer, which costs its readers only a longer roll.
    pub async fn share_view(
        &self,
        shelf: &Shelf,
        name: &str,
        view: &[u8],
        lifetime: Duration,
    ) -> Result<()> {
        let mut set = redis::cmd("SET");
        set.arg(self.key(shelf, name)).arg(view).arg("PX").arg(millis(lifetime).max(1));
        // A full Redis refuses writes and still serves reads, so this must not trip the breaker.
        within(READ_TIMEOUT, set.exec_async(&mut self.connection.clone())).await
    }

    async fn query<T: FromRedisValue>(&self, command: &Cmd) -> Result<T> {
        let mut connection = self.connection.clone();
        self.breaker.call(within(READ_TIMEOUT, command.query_async(&mut connection))).await
    }

    async fn write_if(&self, shelf: &Shelf, guard: Guard<'_>, changes: Vec<Field>) -> Result<()> {
        let mut call = self.write_script.key(self.hash(shelf));
        call.arg(HASH_LIFETIME.as_secs()).arg((guard.field, guard.least, guard.greatest));
        for (name, value) in changes {
            call.arg(name).arg(value);
        }
        let held = within(WRITE_TIMEOUT, call.invoke_async(&mut self.connection.clone())).await?;
        if held { Ok(()) } else { Err(StoreError::Rewound) }
    }

    pub fn hash(&self, shelf: &Shelf) -> String {
        self.key(shelf, "latest")
    }

    fn key(&self, Shelf { stream, id, .. }: &Shelf, name: &str) -> String {
        self.prefixed(format_args!("{stream}:{id}:{name}"))
    }

    fn prefixed(&self, name: impl Display) -> String {
        format!("fanwire:v{FORMAT_VERSION}:{}:{name}", self.namespace)
    }
}

fn connect(Endpoint { url, ca_file }: Endpoint) -> Result<ConnectionManager> {
    let bad_url = |_| StoreError::BadUrl("redis.url");
    // The manager reconnects only once the socket fails, which a silent peer never makes it do.
    let silence = Duration::from_secs(15);
    let tcp = TcpSettings::default().set_nodelay(true);
    let tcp = tcp.set_keepalive(TcpKeepalive::new().with_time(silence));
    #[cfg(target_os = "linux")]
    let tcp = tcp.set_user_timeout(silence);

    let server = url.into_connection_info().map_err(bad_url)?.set_tcp_settings(tcp);
    let client = match ca_file {
        None => Client::open(server).map_err(bad_url)?,
        Some(path) => trusting(path, server).map_err(|cause| StoreError::BadCaFile {
            key: "redis.ca_file",
            cause: format!("{}: {cause}", path.display()),
        })?,
    };
    // Callers have timeouts and retries of their own.
    let config = ConnectionManagerConfig::new().set_number_of_retries(0).set_response_timeout(None);
    ConnectionManager::new_lazy_with_config(client, config).map_err(bad_url)
}

fn trusting(ca_file: &Path, server: ConnectionInfo) -> RedisResult<Client> {
    let root_cert = Some(std::fs::read(ca_file)?);
    Client::build_with_tls(server, TlsCertificates { client_tls: None, root_cert })
}

async fn within<T>(timeout: Duration, call: impl Future<Output = RedisResult<T>>) -> Result<T> {
    match tokio::time::timeout(timeout, call).await {
        Ok(result) => result.map_err(|error| StoreError::unavailable(SERVER, error)),
        Err(_) => Err(StoreError::unavailable(SERVER, format!("no answer in {timeout:?}"))),
    }
}
