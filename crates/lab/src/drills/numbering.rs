//! Numbered messages that go round the channels in turn, so that a message's number says where it
//! belongs and a reader needs only a counter for each channel.

use std::ops::Range;
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use fanwire_testkit::Message;
use serde::Deserialize;

use super::APP;
use super::report::Anomaly;

static CLOCK: LazyLock<Instant> = LazyLock::new(Instant::now);

/// Channels are named `<group>/<member>`.
#[derive(Debug, Clone, Copy)]
pub struct Layout {
    pub groups: u64,
    pub members: u64,
    pub payload_bytes: usize,
}

/// An address, and the indexes of the channels that it matches.
#[derive(Debug, Clone)]
pub struct Interest {
    pub address: String,
    pub channels: Range<u64>,
}

#[derive(Debug, Deserialize)]
pub struct Stamp {
    pub number: u64,
    sent_us: u64,
}

impl Stamp {
    pub fn age(&self) -> Duration {
        CLOCK.elapsed().saturating_sub(Duration::from_micros(self.sent_us))
    }
}

impl Layout {
    pub fn channels(self) -> u64 {
        self.groups * self.members
    }

    pub fn channel_of(self, number: u64) -> String {
        let index = number % self.channels();
        format!("{}/{}", index / self.members, index % self.members)
    }

    pub fn payload(self, number: u64) -> String {
        let (channel, sent_us) = (self.channel_of(number), CLOCK.elapsed().as_micros());
        let head = format!(r#"{{"number":{number},"ch":"{channel}","sent_us":{sent_us},"pad":""#);
        let padding = "x".repeat(self.payload_bytes - head.len() - 2);
        head + &padding + r#""}"#
    }

    /// The message's stamp, if it is whole and on the channel that its number belongs to.
    pub fn read(self, message: &Message) -> Result<Stamp> {
        let whole = message.payload.as_ref().filter(|it| it.len() == self.payload_bytes);
        let stamp = whole.and_then(|payload| serde_json::from_slice::<Stamp>(payload).ok());
        let stamp = stamp.filter(|stamp| self.channel_of(stamp.number) == message.channel);
        Ok(stamp.ok_or_else(|| Anomaly(format!("corrupted: {message:?}")))?)
    }

    /// The channel of the group's first member.
    pub fn channel(self, group: u64) -> Interest {
        let index = group * self.members;
        Interest { address: format!("{APP}:{group}/0"), channels: index..index + 1 }
    }

    pub fn group(self, group: u64) -> Interest {
        let first = group * self.members;
        Interest { address: format!("{APP}:{group}/*"), channels: first..first + self.members }
    }

    pub fn everything(self) -> Interest {
        Interest { address: format!("{APP}:**"), channels: 0..self.channels() }
    }

    /// Which of the first `sent` messages match, newest first.
    pub fn newest_first(self, interest: &Interest, sent: u64) -> impl Iterator<Item = u64> {
        (0..sent.div_ceil(self.channels()))
            .flat_map(move |round| interest.channels.clone().map(move |at| (round, at)))
            .map(move |(round, index)| round * self.channels() + index)
            .rev()
            .filter(move |&number| number < sent)
    }

    /// Rows must be the latest of the first `sent` messages on each matching channel, once each.
    pub fn check_snapshot(self, interest: &Interest, sent: u64, rows: &[Message]) -> Result<()> {
        let mut numbers = self.numbers(rows)?;
        numbers.sort_unstable_by(|a, b| b.cmp(a));
        let latest = self.newest_first(interest, sent).take(interest.channels.clone().count());
        ensure!(
            latest.eq(numbers),
            Anomaly(format!("a wrong snapshot of {}, with {} rows", interest.address, rows.len()))
        );
        Ok(())
    }

    pub fn numbers(self, messages: &[Message]) -> Result<Vec<u64>> {
        messages.iter().map(|message| Ok(self.read(message)?.number)).collect()
    }
}

/// What one subscription is to get next on each of its channels.
#[derive(Debug)]
pub struct Tally {
    layout: Layout,
    pub interest: Interest,
    next: Vec<u64>,
    pub received: u64,
}

impl Tally {
    /// For a subscription that is opened before the first message.
    pub fn new(layout: Layout, interest: Interest) -> Self {
        Self { layout, next: interest.channels.clone().collect(), interest, received: 0 }
    }

    /// Anything but the next message of one of its channels is an [`Anomaly`].
    pub fn take(&mut self, message: &Message) -> Result<Stamp> {
        let stamp = self.layout.read(message)?;
        let (number, Interest { address, channels }) = (stamp.number, &self.interest);
        let anomaly = |what: &str| Anomaly(format!("{address} got message {number}: {what}"));
        let index = number % self.layout.channels();
        ensure!(channels.contains(&index), anomaly("not its own"));
        let next = &mut self.next[(index - channels.start) as usize];
        ensure!(number >= *next, anomaly("repeated"));
        ensure!(number == *next, anomaly(&format!("{next} is lost or out of order")));
        *next += self.layout.channels();
        self.received += 1;
        Ok(stamp)
    }

    /// How many of the first `sent` messages it has yet to get.
    pub fn owed(&self, sent: u64) -> u64 {
        let owed = |&next| sent.saturating_sub(next).div_ceil(self.layout.channels());
        self.next.iter().map(owed).sum()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const LAYOUT: Layout = Layout { groups: 3, members: 2, payload_bytes: 128 };

    fn message(number: u64) -> Message {
        let (channel, payload) = (LAYOUT.channel_of(number), LAYOUT.payload(number));
        Message::parse(&format!(r#"{{"ch":"{channel}","ts":0,"data":{payload}}}"#)).unwrap()
    }

    fn anomaly(numbers: &[u64]) -> String {
        let mut tally = Tally::new(LAYOUT, LAYOUT.group(1));
        let error = numbers.iter().find_map(|&number| tally.take(&message(number)).err());
        error.unwrap().downcast::<Anomaly>().unwrap().0
    }

    #[test]
    fn channels_may_interleave_in_any_way() {
        let mut tally = Tally::new(LAYOUT, LAYOUT.group(1));
        for (taken, number) in (0..).zip([3, 9, 2, 8, 14]) {
            assert_eq!(tally.owed(15), 5 - taken);
            tally.take(&message(number)).unwrap();
        }
        assert_eq!((tally.owed(15), tally.owed(16)), (0, 1));
    }

    #[test]
    fn a_loss_a_repeat_and_a_stray_are_each_caught() {
        assert_eq!(anomaly(&[2, 14]), "drill:1/* got message 14: 8 is lost or out of order");
        assert_eq!(anomaly(&[2, 8, 2]), "drill:1/* got message 2: repeated");
        assert_eq!(anomaly(&[4]), "drill:1/* got message 4: not its own");
    }

    #[test]
    fn a_payload_on_another_channel_is_caught() {
        let moved = Message { channel: LAYOUT.channel_of(3), ..message(2) };
        assert!(LAYOUT.read(&moved).unwrap_err().is::<Anomaly>());
    }

    #[test]
    fn a_snapshot_must_be_whole_and_fresh() {
        let check = |numbers: &[u64]| {
            let rows = Vec::from_iter(numbers.iter().copied().map(message));
            LAYOUT.check_snapshot(&LAYOUT.group(1), 15, &rows).is_ok()
        };
        assert!(check(&[14, 9]) && check(&[9, 14]));
        assert!(!check(&[14]) && !check(&[8, 9]) && !check(&[14, 9, 9]));
    }
}
