//! Real servers, Fanwire processes and clients for tests and measurements.
