//! The control topic.
