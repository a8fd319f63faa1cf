//! The log's tables, and records as rows. `docs/formats/log.md` is the reference.

use std::path::Path;
use std::time::Duration;

use bytes::Bytes;
use fanwire_model::{Offset, Partition};
use rusqlite::{Connection, Row, Statement, TransactionBehavior, params};

use crate::{Entry, LogError, Record, Result, Stamp};

const VERSION: i64 = 1;

/// The archive writes to the same file, over a connection of its own.
const BUSY_TIMEOUT: Duration = Duration::from_secs(5);

const OFFSET_BITS: u32 = 48;
pub const MAX_PARTITION_ID: i64 = i64::MAX >> OFFSET_BITS;

const TABLES: &str = "
    CREATE TABLE log_topics (
        name TEXT PRIMARY KEY, id TEXT NOT NULL,
        retention_ms INTEGER NOT NULL, retention_bytes INTEGER, compact INTEGER NOT NULL
    ) STRICT;
    CREATE TABLE log_partitions (
        id INTEGER PRIMARY KEY, topic TEXT NOT NULL, number INTEGER NOT NULL,
        first INTEGER NOT NULL, next INTEGER NOT NULL, size_bytes INTEGER NOT NULL,
        UNIQUE (topic, number)
    ) STRICT;
    CREATE TABLE log_records (
        position INTEGER PRIMARY KEY, timestamp_ms INTEGER NOT NULL, size_bytes INTEGER NOT NULL,
        id BLOB, publisher TEXT, user TEXT, redelivered INTEGER NOT NULL, gap INTEGER NOT NULL,
        stamp_series INTEGER, stamp_offset INTEGER, stamp_basis INTEGER,
        meta BLOB, key BLOB, value BLOB
    ) STRICT;
    CREATE TABLE log_checkpoints (
        name TEXT NOT NULL, partition_id INTEGER NOT NULL, next INTEGER NOT NULL, state TEXT NOT NULL,
        PRIMARY KEY (name, partition_id)
    ) STRICT;";

/// It replaces, because a commit that reported failure may have gone through, and is retried.
pub const INSERT_RECORD: &str =
    "INSERT OR REPLACE INTO log_records VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)";

pub const SELECT_RECORDS: &str =
    "SELECT * FROM log_records WHERE position >= ? AND position < ? ORDER BY position";

pub fn connect(file: &Path) -> Result<Connection> {
    let mut connection = Connection::open(file)?;
    connection.busy_timeout(BUSY_TIMEOUT)?;
    // A deferred transaction that meets another writer fails at once, whatever the timeout.
    connection.set_transaction_behavior(TransactionBehavior::Immediate);
    // Anything less than FULL can lose acknowledged records when the power fails.
    connection.pragma_update(None, "synchronous", "FULL")?;
    connection.pragma_update(None, "journal_size_limit", 64 << 20)?;
    Ok(connection)
}

pub fn initialize(connection: &mut Connection) -> Result<()> {
    connection.pragma_update(None, "journal_mode", "WAL")?;
    let transaction = connection.transaction()?;
    if transaction.table_exists(None, "log_format")? {
        let version: i64 =
            transaction.query_row("SELECT version FROM log_format", [], |row| row.get(0))?;
        if version != VERSION {
            return Err(LogError::Invalid(format!(
                "its log has format version {version}, and this Fanwire reads version {VERSION}"
            )));
        }
    } else {
        transaction.execute("CREATE TABLE log_format (version INTEGER NOT NULL) STRICT", [])?;
        transaction.execute("INSERT INTO log_format VALUES (?)", [VERSION])?;
        transaction.execute_batch(TABLES)?;
    }
    Ok(transaction.commit()?)
}

/// A record's row id. Packing both parts into it keeps the table to one b-tree, in reading order.
pub fn position(partition_id: i64, offset: Offset) -> i64 {
    partition_id << OFFSET_BITS | offset.cast_signed()
}

/// SQLite's integers are signed, so unsigned ones are stored as their bits.
pub fn unsigned(row: &Row<'_>, column: usize) -> rusqlite::Result<u64> {
    row.get(column).map(i64::cast_unsigned)
}

pub fn insert_record(
    insert: &mut Statement<'_>,
    position: i64,
    timestamp_ms: i64,
    record: &Record,
) -> rusqlite::Result<usize> {
    insert.execute(params![
        position,
        timestamp_ms,
        record.size_bytes() as i64,
        record.id.as_deref().filter(|id| !id.is_empty()),
        record.publisher,
        record.user,
        record.redelivered,
        record.gap,
        record.stamp.map(|stamp| stamp.series.cast_signed()),
        record.stamp.map(|stamp| stamp.offset.cast_signed()),
        record.stamp.map(|stamp| stamp.basis.cast_signed()),
        record.meta.as_deref(),
        record.key.as_deref(),
        record.value.as_deref(),
    ])
}

pub fn read_entry(row: &Row<'_>, partition: Partition) -> rusqlite::Result<Entry> {
    let bytes = |column| row.get::<_, Option<Vec<u8>>>(column).map(|bytes| bytes.map(Bytes::from));
    let stamp = match row.get::<_, Option<i64>>(8)? {
        Some(series) => Some(Stamp {
            series: series.cast_unsigned(),
            offset: unsigned(row, 9)?,
            basis: unsigned(row, 10)?,
        }),
        None => None,
    };
    Ok(Entry {
        partition,
        offset: unsigned(row, 0)? % (1 << OFFSET_BITS),
        timestamp_ms: row.get(1)?,
        record: Record {
            id: bytes(3)?,
            publisher: row.get(4)?,
            user: row.get(5)?,
            redelivered: row.get(6)?,
            gap: row.get(7)?,
            stamp,
            meta: bytes(11)?,
            key: bytes(12)?,
            value: bytes(13)?,
        },
    })
}
