//! The numbered messages. A number alone gives the channel and the exact bytes.

use std::fmt;

const GROUPS: u64 = 8;
const CHANNELS_IN_GROUP: u64 = 8;
pub const CHANNELS: u64 = GROUPS * CHANNELS_IN_GROUP;

/// The number of a message that is only ever sent with a wrong key.
pub const REFUSED: u64 = 1 << 40;

/// Messages take the channels in turn, so `number + CHANNELS` is the next on the same one.
pub fn channel(number: u64) -> String {
    let index = number % CHANNELS;
    format!("g{}/c{}", index / CHANNELS_IN_GROUP, index % CHANNELS_IN_GROUP)
}

/// Has numbers that would not survive being parsed and printed again.
pub fn payload(number: u64) -> String {
    let channel = channel(number);
    format!(r#"{{"n":{number},"ch":"{channel}","zero":-0.00,"big":12345678901234567890{number}}}"#)
}

/// The number of a payload whose bytes are exactly those that were sent.
pub fn number_of(bytes: &[u8]) -> Option<u64> {
    let text = str::from_utf8(bytes).ok()?;
    let number = text.strip_prefix(r#"{"n":"#)?.split(',').next()?.parse().ok()?;
    (text == payload(number)).then_some(number)
}

/// What a subscription asks for, in an app whose channels are named `g<group>/c<index>`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Scope {
    Everything,
    Group(u64),
    /// The channel with this index in every group.
    Column(u64),
    Channel(u64, u64),
}

impl Scope {
    pub fn random(rng: &mut fastrand::Rng) -> Self {
        let (group, index) = (rng.u64(..GROUPS), rng.u64(..CHANNELS_IN_GROUP));
        [Self::Everything, Self::Group(group), Self::Column(index), Self::Channel(group, index)]
            [rng.usize(..4)]
    }

    pub fn covers(self, number: u64) -> bool {
        let (group, index) = (number % CHANNELS / CHANNELS_IN_GROUP, number % CHANNELS_IN_GROUP);
        [Self::Everything, Self::Group(group), Self::Column(index), Self::Channel(group, index)]
            .contains(&self)
    }

    /// The channels that it covers, each by its first number.
    pub fn channels(self) -> impl Iterator<Item = u64> {
        (0..CHANNELS).filter(move |&first| self.covers(first))
    }
}

/// As a pattern.
impl fmt::Display for Scope {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Everything => write!(f, "**"),
            Self::Group(group) => write!(f, "g{group}/**"),
            Self::Column(index) => write!(f, "*/c{index}"),
            Self::Channel(group, index) => write!(f, "g{group}/c{index}"),
        }
    }
}
