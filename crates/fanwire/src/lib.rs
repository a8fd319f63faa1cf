//! The binaries: fanwire, fanwire-ingest and fanwire-edge.
