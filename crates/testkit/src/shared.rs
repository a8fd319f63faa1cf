//! The servers that all tests share. Use [`unique`](crate::unique) names on them, and never stop
//! one: a test that needs to takes a [`Server`](crate::Server) of its own.

/// The bootstrap brokers.
pub fn kafka() -> String {
    address("FANWIRE_TEST_KAFKA")
}

pub fn rabbitmq() -> String {
    address("FANWIRE_TEST_RABBITMQ")
}

pub fn artemis() -> String {
    address("FANWIRE_TEST_ARTEMIS")
}

pub fn classic() -> String {
    address("FANWIRE_TEST_CLASSIC")
}

/// The URL of the named database.
pub fn mongodb(database: &str) -> String {
    address("FANWIRE_TEST_MONGODB").replacen("/?", &format!("/{database}?"), 1)
}

pub fn redis() -> String {
    address("FANWIRE_TEST_REDIS")
}

fn address(variable: &str) -> String {
    std::env::var(variable).unwrap_or_else(|_| {
        panic!("{variable} is not set: run `make test`, or `make services` and `. .services/env`")
    })
}
