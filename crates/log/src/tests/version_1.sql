CREATE TABLE log_format (version);
CREATE TABLE log_topics (name PRIMARY KEY, id, retention_ms, retention_bytes, compact);
CREATE TABLE log_partitions (id INTEGER PRIMARY KEY, topic, number, first, next, size_bytes);
CREATE TABLE log_records (
    position INTEGER PRIMARY KEY, timestamp_ms, size_bytes, id, publisher, user, redelivered, gap,
    stamp_series, stamp_offset, stamp_basis, meta, key, value
);
CREATE TABLE log_checkpoints (name, partition_id, next, state);

INSERT INTO log_format VALUES (1);
INSERT INTO log_topics VALUES ('topic', 'abc', 9223372036854775807, NULL, 0);
INSERT INTO log_partitions VALUES (3, 'topic', 0, 5, 6, 161);
INSERT INTO log_records VALUES
    ((3 << 48) + 5, 1000, 161, x'6964', 'user:ann', 'ann', 1, 1, 7, 8, 0, x'7b7d', x'6b', x'76');
INSERT INTO log_checkpoints VALUES ('name', 3, 6, 'state');
