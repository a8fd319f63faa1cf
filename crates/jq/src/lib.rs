//! The jq expressions of sources and apps, and the sandbox that runs them.
