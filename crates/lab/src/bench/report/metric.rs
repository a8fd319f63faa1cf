//! What each figure is, and its unit.

use std::fmt;

use crate::bench::servers::Contender;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Metric {
    Firehose(Contender),
    Idle(Contender),
    Broadcast(Contender),
    Unicast(Contender),
    Ingest,
    AckOnly,
    Latency,
    Route(Subscriptions),
    Drop(Subscriptions),
    Soak(Contender),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Subscriptions {
    Exact,
    Patterns,
}

/// A metric that every server has.
pub struct Comparison {
    pub title: &'static str,
    pub better: &'static str,
    pub of: fn(Contender) -> Metric,
}

pub const COMPARISONS: [Comparison; 4] = [
    Comparison { title: "Firehose: deliveries", better: "higher", of: Metric::Firehose },
    Comparison { title: "Idle: RSS a connection", better: "lower", of: Metric::Idle },
    Comparison { title: "Broadcast: CPU a delivery", better: "lower", of: Metric::Broadcast },
    Comparison { title: "Unicast: CPU a delivery", better: "lower", of: Metric::Unicast },
];

impl Metric {
    pub fn unit(self) -> Unit {
        match self {
            Self::Firehose(_) | Self::Ingest | Self::AckOnly => Unit::PerSecond,
            Self::Idle(_) => Unit::Bytes,
            Self::Broadcast(_) | Self::Unicast(_) | Self::Latency => Unit::Seconds,
            Self::Route(_) | Self::Drop(_) | Self::Soak(_) => Unit::Ratio,
        }
    }
}

impl fmt::Display for Metric {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Firehose(server) => write!(out, "Firehose, {server}"),
            Self::Idle(server) => write!(out, "Idle, {server}"),
            Self::Broadcast(server) => write!(out, "Broadcast, {server}"),
            Self::Unicast(server) => write!(out, "Unicast, {server}"),
            Self::Ingest => write!(out, "Ingest, fanwire-ingest"),
            Self::AckOnly => write!(out, "Ingest, acknowledging only"),
            Self::Latency => write!(out, "RabbitMQ to frame, p99"),
            Self::Route(Subscriptions::Exact) => write!(out, "Growth of routing, channels"),
            Self::Route(Subscriptions::Patterns) => write!(out, "Growth of routing, patterns"),
            Self::Drop(Subscriptions::Exact) => write!(out, "Growth of dropping, channels"),
            Self::Drop(Subscriptions::Patterns) => write!(out, "Growth of dropping, patterns"),
            Self::Soak(server) => write!(out, "Soak, {server}: RSS, last tenth over third"),
        }
    }
}

#[derive(Debug, Clone, Copy)]
pub enum Unit {
    Bytes,
    Seconds,
    PerSecond,
    Ratio,
}

impl Unit {
    pub fn show(self, value: f64) -> String {
        match self {
            Self::Bytes => format!("{value:.0} B"),
            Self::Seconds if value < 1e-3 => format!("{:.1} µs", value * 1e6),
            Self::Seconds => format!("{:.1} ms", value * 1e3),
            Self::PerSecond if value < 1e6 => format!("{:.1} k/s", value / 1e3),
            Self::PerSecond => format!("{:.2} M/s", value / 1e6),
            Self::Ratio => format!("{value:.2}×"),
        }
    }
}
