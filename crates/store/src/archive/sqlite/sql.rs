//! The archive's statements. Each function blocks.

use std::ops::Range;

use bytes::Bytes;
use fanwire_log::unix_ms;
use fanwire_model::{Message, Offset, Partition};
use rusqlite::{Connection, OptionalExtension, Params, params};

use crate::archive::{CHUNK_ROWS, Channels, Checkpoint, Chunk, Scopes, scope};
use crate::error::{FORMAT_VERSION, Result, StoreError, check_format};
use crate::progress::Mark;
use crate::row::{Rank, Row};
use crate::stream::{Shelf, ShelfId, Stream};

/// The columns that make a [`Row`], in the order of [`row_values`] and [`read_row`].
macro_rules! row_columns {
    () => {
        "partition, offset, clock_ms, timestamp_ms, channel, user, redelivered, payload"
    };
}

/// SQLite merges the two runs of the index as it reads them, and sorts nothing.
pub(super) const SELECT_MESSAGES: &str = concat!(
    "SELECT ",
    row_columns!(),
    ", rank FROM archive_scopes CROSS JOIN archive_messages ON id = message
     WHERE scope = ?1 AND rank >= ?3 AND rank < ?4 AND shelf = ?5
     UNION ALL SELECT ",
    row_columns!(),
    ", rank FROM archive_scopes CROSS JOIN archive_messages ON id = message
     WHERE scope = ?2 AND rank >= ?3 AND rank < ?4 AND shelf = ?5
     ORDER BY rank DESC"
);

pub(super) const SELECT_LATEST: &str = concat!(
    "SELECT ",
    row_columns!(),
    // Any blob sorts after any text.
    " FROM archive_latest WHERE shelf = ?1 AND channel >= ?2 AND channel < coalesce(?3, x'')
     ORDER BY channel"
);

pub(super) fn create_or_check_schema(db: &Connection) -> Result<()> {
    db.execute("CREATE TABLE IF NOT EXISTS archive_version (version INTEGER NOT NULL) STRICT", [])?;
    match db.query_row("SELECT version FROM archive_version", [], |row| row.get(0)).optional()? {
        Some(version) => check_format(version),
        None => {
            db.execute("INSERT INTO archive_version VALUES (?)", [FORMAT_VERSION])?;
            Ok(db.execute_batch(include_str!("schema.sql"))?)
        }
    }
}

pub(super) fn insert_message(db: &Connection, shelf: &Shelf, row: &Row) -> Result<()> {
    let insert = concat!(
        "INSERT INTO archive_messages (shelf, ",
        row_columns!(),
        ") VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?) ON CONFLICT DO NOTHING"
    );
    if db.prepare_cached(insert)?.execute(row_values(shelf.id, row))? > 0 {
        let (id, rank) = (db.last_insert_rowid(), row.rank().to_bytes());
        let mut file =
            db.prepare_cached("INSERT OR IGNORE INTO archive_scopes VALUES (?, ?, ?)")?;
        for scope in scope::of_message(shelf.id, shelf.stream.kind, &row.message.channel) {
            file.execute((scope, rank, id))?;
        }
    }
    Ok(())
}

pub(super) fn set_latest_if_newer(db: &Connection, shelf: &Shelf, row: &Row) -> Result<()> {
    let upsert = concat!(
        "INSERT INTO archive_latest (shelf, ",
        row_columns!(),
        ") VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9) ON CONFLICT DO UPDATE
         SET (partition, offset, clock_ms, timestamp_ms, user, redelivered, payload)
           = (?2, ?3, ?4, ?5, ?7, ?8, ?9)
         WHERE (clock_ms, partition, offset) < (?4, ?2, ?3)"
    );
    db.prepare_cached(upsert)?.execute(row_values(shelf.id, row))?;
    Ok(())
}

pub(super) fn advance_checkpoint(
    db: &Connection,
    shelf: &Shelf,
    partition: Partition,
    from: Offset,
    to: Mark,
) -> Result<()> {
    let stored: Option<i64> = db
        .prepare_cached("SELECT next FROM archive_checkpoints WHERE shelf = ? AND partition = ?")?
        .query_row((shelf.id.0, partition), |row| row.get(0))
        .optional()?;
    if stored.unwrap_or(0).cast_unsigned() < from {
        return Err(StoreError::Rewound);
    }
    db.prepare_cached(
        "INSERT INTO archive_checkpoints VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9)
         ON CONFLICT DO UPDATE
         SET next = max(next, ?7), clock_ms = max(clock_ms, ?8), skew_ms = max(skew_ms, ?9)",
    )?
    .execute(params![
        shelf.id.0,
        partition,
        shelf.stream.to_string(),
        shelf.stream.topic,
        shelf.epoch.as_str(),
        unix_ms(),
        to.next.cast_signed(),
        to.clock_ms,
        to.skew_ms,
    ])?;
    Ok(())
}

pub(super) fn checkpoints(db: &Connection, stream: &Stream) -> Result<Vec<Checkpoint>> {
    let mut select = db.prepare_cached(
        "SELECT shelf, partition, opened_ms, next, clock_ms, skew_ms FROM archive_checkpoints
         WHERE stream = ? AND topic = ?",
    )?;
    let found = select.query_map((stream.to_string(), &stream.topic), |row| {
        let next = row.get::<_, i64>(3)?.cast_unsigned();
        Ok(Checkpoint {
            shelf: ShelfId(row.get(0)?),
            partition: row.get(1)?,
            opened_ms: row.get(2)?,
            mark: Mark { next, clock_ms: row.get(4)?, skew_ms: row.get(5)? },
        })
    })?;
    Ok(found.collect::<rusqlite::Result<_>>()?)
}

pub(super) fn messages(
    db: &Connection,
    Scopes { shelf, first, second }: Scopes,
    ranks: Range<Rank>,
    limit: usize,
) -> Result<Chunk> {
    let values = (first, second, ranks.start.to_bytes(), ranks.end.to_bytes(), shelf.0);
    read_chunk(db, SELECT_MESSAGES, values, limit)
}

pub(super) fn latest(db: &Connection, shelf: ShelfId, channels: &Channels) -> Result<Chunk> {
    read_chunk(db, SELECT_LATEST, (shelf.0, &channels.from, &channels.until), CHUNK_ROWS)
}

/// Returns whether it stopped at `limit`.
pub(super) fn prune(db: &Connection, shelf: ShelfId, floor: Rank, limit: usize) -> Result<bool> {
    let expired = messages(db, Scopes::everything(shelf), Rank::first_at(0)..floor, limit)?;
    let mut delete = db.prepare_cached(
        "DELETE FROM archive_messages WHERE shelf = ? AND partition = ? AND offset = ? RETURNING id",
    )?;
    let mut unfile = db.prepare_cached(
        "DELETE FROM archive_scopes WHERE scope = ? AND rank = ? AND message = ?",
    )?;
    for row in &expired.rows {
        let Message { channel, partition, offset, .. } = &row.message;
        let id: i64 =
            delete.query_row((shelf.0, partition, offset.cast_signed()), |id| id.get(0))?;
        for scope in scope::of_channel(shelf, channel) {
            unfile.execute((scope, row.rank().to_bytes(), id))?;
        }
    }
    Ok(expired.more)
}

/// Returns whether it stopped at `limit`.
pub(super) fn forget(db: &Connection, shelf: ShelfId, limit: usize) -> Result<bool> {
    let deleted = db.execute(
        "DELETE FROM archive_latest
         WHERE rowid IN (SELECT rowid FROM archive_latest WHERE shelf = ? LIMIT ?)",
        (shelf.0, limit as i64),
    )?;
    if deleted < limit {
        db.execute("DELETE FROM archive_checkpoints WHERE shelf = ?", [shelf.0])?;
    }
    Ok(deleted == limit)
}

pub(super) fn discard_latest(
    db: &Connection,
    shelf: ShelfId,
    Row { message, .. }: &Row,
) -> Result<()> {
    let sql = "DELETE FROM archive_latest WHERE shelf = ? AND channel = ? AND partition = ? AND offset = ?";
    let offset = message.offset.cast_signed();
    db.prepare_cached(sql)?.execute((shelf.0, &message.channel, message.partition, offset))?;
    Ok(())
}

fn row_values(shelf: ShelfId, Row { clock_ms, message }: &Row) -> impl Params {
    (
        shelf.0,
        message.partition,
        message.offset.cast_signed(),
        clock_ms,
        message.timestamp_ms,
        &message.channel,
        &message.user,
        message.redelivered,
        message.payload.as_deref(),
    )
}

fn read_chunk(db: &Connection, select: &str, values: impl Params, limit: usize) -> Result<Chunk> {
    let mut select = db.prepare_cached(select)?;
    let mut found = select.query(values)?;
    let mut chunk = Chunk::default();
    while !chunk.more
        && let Some(row) = found.next()?
    {
        chunk.push(read_row(row)?, limit);
    }
    Ok(chunk)
}

fn read_row(row: &rusqlite::Row) -> rusqlite::Result<Row> {
    let message = Message {
        partition: row.get(0)?,
        offset: row.get::<_, i64>(1)?.cast_unsigned(),
        timestamp_ms: row.get(3)?,
        channel: row.get(4)?,
        user: row.get(5)?,
        redelivered: row.get(6)?,
        payload: row.get::<_, Option<Vec<u8>>>(7)?.map(Bytes::from),
    };
    Ok(Row { clock_ms: row.get(2)?, message })
}
