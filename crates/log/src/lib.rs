//! The log, on Kafka or SQLite, and the reader that drops duplicates.
