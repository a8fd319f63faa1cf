//! Sources, formatters, the archiver and the publish API.
