//! What a reader keeps beside a partition's offset: `EPOCH LEADER_EPOCH @JOURNAL READER`. The middle
//! two are left out while they are unknown.

use fanwire_log::MAX_CHECKPOINT_STATE_BYTES;
use fanwire_model::{Epoch, LeaderEpoch, Positions};

/// The reader's name, once it has stopped with all of its work saved.
pub const NOBODY: &str = "-";

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct State {
    pub epoch: Epoch,
    pub leader_epoch: Option<LeaderEpoch>,
    /// Any record past the offset that is journalled lies at or past these offsets of the journal.
    pub journal: Option<Positions>,
    /// The last to have taken over, which is how one that was frozen learns that its records are no
    /// longer its own.
    pub reader: String,
}

impl State {
    /// `None` for an offset that Kafka's own tools have set.
    pub fn decode(text: &str) -> Option<Self> {
        let words = Vec::from_iter(text.split(' '));
        let [epoch, middle @ .., reader] = &words[..] else { return None };
        let positions = |word: &&str| {
            let offsets = word.strip_prefix('@')?.split('.').map(|offset| offset.parse().ok());
            (0..).zip(offsets).map(|(partition, offset)| Some((partition, offset?))).collect()
        };
        Some(Self {
            epoch: (*epoch).into(),
            leader_epoch: middle.first().and_then(|word| word.parse().ok()),
            journal: middle.last().and_then(positions),
            reader: (*reader).into(),
        })
    }

    /// Leaves `journal` out if it does not fit. So many partitions each fill slowly enough for the
    /// duplicate window.
    pub fn encode(&self) -> String {
        let Self { epoch, leader_epoch, journal, reader } = self;
        let leader_epoch = leader_epoch.map_or(String::new(), |it| format!(" {it}"));
        let offsets =
            Vec::from_iter(journal.iter().flat_map(Positions::iter).map(|it| it.1.to_string()));
        let whole = format!("{epoch}{leader_epoch} @{} {reader}", offsets.join("."));
        let fits = journal.is_some() && whole.len() <= MAX_CHECKPOINT_STATE_BYTES;
        if fits { whole } else { format!("{epoch}{leader_epoch} {reader}") }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_form_reads_back_and_version_1_is_among_them() {
        for text in ["v1.a r", "v1.a 4 r", "v1.a @7 -", "v1.a 4 @7.0.12 r"] {
            assert_eq!(State::decode(text).unwrap().encode(), text);
        }
        let whole = State::decode("v1.a 4 @7.12 r").unwrap();
        assert_eq!(
            (whole.leader_epoch, whole.journal),
            (Some(4), Some((0..).zip([7, 12]).collect()))
        );
        assert_eq!(State::decode(""), None);
    }
}
