CREATE TABLE archive_messages (
    id INTEGER PRIMARY KEY,
    shelf INTEGER NOT NULL,
    partition INTEGER NOT NULL,
    offset INTEGER NOT NULL,
    clock_ms INTEGER NOT NULL,
    timestamp_ms INTEGER NOT NULL,
    channel TEXT NOT NULL,
    user TEXT,
    redelivered INTEGER NOT NULL,
    payload BLOB,
    UNIQUE (shelf, partition, offset)
) STRICT;

CREATE TABLE archive_scopes (
    scope INTEGER NOT NULL,
    rank BLOB NOT NULL,
    message INTEGER NOT NULL,
    PRIMARY KEY (scope, rank, message)
) STRICT, WITHOUT ROWID;

CREATE TABLE archive_latest (
    shelf INTEGER NOT NULL,
    partition INTEGER NOT NULL,
    offset INTEGER NOT NULL,
    clock_ms INTEGER NOT NULL,
    timestamp_ms INTEGER NOT NULL,
    channel TEXT NOT NULL,
    user TEXT,
    redelivered INTEGER NOT NULL,
    payload BLOB,
    UNIQUE (shelf, channel)
) STRICT;

CREATE TABLE archive_checkpoints (
    shelf INTEGER NOT NULL,
    partition INTEGER NOT NULL,
    stream TEXT NOT NULL,
    topic TEXT NOT NULL,
    epoch TEXT NOT NULL,
    opened_ms INTEGER NOT NULL,
    next INTEGER NOT NULL,
    clock_ms INTEGER NOT NULL,
    skew_ms INTEGER NOT NULL,
    PRIMARY KEY (shelf, partition)
) STRICT, WITHOUT ROWID;
