//! The real binaries on real servers, seen from outside. One test binary, so that it links once.

mod ingest;
mod pipeline;
mod edge;
mod resume;
mod snapshots;
