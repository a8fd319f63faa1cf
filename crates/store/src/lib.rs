//! The archive, on MongoDB or SQLite, and its caches.
