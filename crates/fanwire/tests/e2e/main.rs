//! The real binaries on real servers, seen from outside. One test binary, so that it links once.

#![cfg(test)]

mod edge;
mod fleet;
mod ingest;
mod pipeline;
mod resume;
mod snapshots;
mod sse;
mod tokens;
