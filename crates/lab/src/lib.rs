//! The chaos checker and the benchmarks.
