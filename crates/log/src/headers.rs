//! A record's fields as Kafka headers. `docs/formats/log.md` is the reference.
//!
//! Anyone may write to an app's topic, so decoding cannot fail: a header that makes no sense is
//! ignored, which at worst lets a duplicate through.

use bytes::Bytes;
use fanwire_model::{Encoding, Partition, RateLimiter};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::{Entry, Late, LogError, OutputId, Record, Result, Stamp};

const VERSION: &str = "fanwire-version";
const ID: &str = "fanwire-id";
const PUBLISHER: &str = "fanwire-publisher";
const USER: &str = "fanwire-user";
const REDELIVERED: &str = "fanwire-redelivered";
const META: &str = "fanwire-meta";
const STAMP: &str = "fanwire-stamp";
const STAMP_EPOCH: &str = "fanwire-stamp-epoch";
const TAKEN: &str = "fanwire-taken";
const ENCODING: &str = "fanwire-encoding";
const LATE: &str = "fanwire-late";
const GAP: &str = "fanwire-gap";

const CURRENT_VERSION: &[u8] = b"1";
const SET: &[u8] = b"1";

/// Binds a stamp to the partition that it was written to. A stamp silences all lower ones after
/// it, so one that was garbled, or copied along with a record from another topic, must not count.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Seal(u64);

impl Seal {
    pub fn new(topic: &str, partition: Partition) -> Self {
        Self(xxh3_64_with_seed(topic.as_bytes(), partition.into()))
    }

    fn close(self, stamp: Stamp) -> Sealed {
        let mut sealed = Sealed::unsealed(stamp);
        let (words, seal) = sealed.words.split_at_mut(sealed.length - 1);
        seal[0] = xxh3_64_with_seed(words.as_flattened(), self.0).to_be_bytes();
        sealed
    }

    fn open(self, sealed: &[u8]) -> Option<Stamp> {
        let words = match *sealed.as_chunks().0 {
            [series, offset, basis, _] => [series, offset, basis, [0; 8], [0; 8]],
            [series, offset, basis, index, generation, _] => {
                [series, offset, basis, index, generation]
            }
            _ => return None,
        };
        let [series, offset, basis, index, generation] = words.map(u64::from_be_bytes);
        let stamp = Stamp { series, output: OutputId { offset, index }, generation, basis };
        (self.close(stamp).bytes() == sealed).then_some(stamp)
    }
}

/// A stamp as it is stored. One with no index and no generation leaves both out.
struct Sealed {
    words: [[u8; 8]; 6],
    length: usize,
}

impl Sealed {
    fn unsealed(Stamp { series, output, generation, basis }: Stamp) -> Self {
        let words = [series, output.offset, basis, output.index, generation, 0];
        let length = if (output.index, generation) == (0, 0) { 4 } else { 6 };
        Self { words: words.map(u64::to_be_bytes), length }
    }

    fn bytes(&self) -> &[u8] {
        self.words[..self.length].as_flattened()
    }
}

/// Calls `emit` with the name and value of each header.
pub(crate) fn encode(record: &Record, seal: Seal, emit: impl FnMut(&'static str, &[u8])) {
    let stamp = record.stamp.map(|stamp| seal.close(stamp));
    for_each(record, stamp.as_ref(), emit);
}

impl Record {
    /// Key, value and headers together, which a topic limits.
    pub fn size_bytes(&self) -> usize {
        let len = |bytes: &Option<Bytes>| bytes.as_ref().map_or(0, Bytes::len);
        let mut total = len(&self.key) + len(&self.value);
        let stamp = self.stamp.map(Sealed::unsealed);
        for_each(self, stamp.as_ref(), |name, value| total += name.len() + value.len());
        total
    }

    /// Gives the size, unless it is over `limit`.
    pub fn check_size(&self, limit: usize) -> Result<usize> {
        let size = self.size_bytes();
        if size <= limit { Ok(size) } else { Err(LogError::TooLarge { size, limit }) }
    }
}

impl Entry {
    /// What the entry counts towards a page's size. Even an empty record takes memory.
    pub fn weight_bytes(&self) -> usize {
        size_of::<Self>() + self.record.size_bytes()
    }
}

fn for_each(record: &Record, stamp: Option<&Sealed>, mut emit: impl FnMut(&'static str, &[u8])) {
    let (mut digits, late) = (itoa::Buffer::new(), record.late.map(|late| late.to_string()));
    let mut time = itoa::Buffer::new();
    let headers = [
        (VERSION, Some(CURRENT_VERSION)),
        (ID, record.id.as_deref()),
        (PUBLISHER, record.publisher.as_deref().map(str::as_bytes)),
        (USER, record.user.as_deref().map(str::as_bytes)),
        (REDELIVERED, record.redelivered.then_some(SET)),
        (META, record.meta.as_deref()),
        (STAMP, stamp.map(Sealed::bytes)),
        (STAMP_EPOCH, record.stamp_epoch.map(|epoch| digits.format(epoch).as_bytes())),
        (TAKEN, record.taken_ms.map(|ms| time.format(ms).as_bytes())),
        (ENCODING, record.encoding.map(|encoding| encoding.name().as_bytes())),
        (LATE, late.as_deref().map(str::as_bytes)),
        (GAP, record.gap.then_some(SET)),
    ];
    for (name, value) in headers {
        if let Some(value) = value {
            emit(name, value);
        }
    }
}

/// Also tells whether Fanwire wrote the record.
pub(crate) fn decode<'a>(
    key: Option<&[u8]>,
    value: Option<&[u8]>,
    headers: impl Iterator<Item = (&'a [u8], &'a [u8])>,
    seal: Seal,
) -> (Record, bool) {
    let text = |value: &'a [u8]| str::from_utf8(value).ok();
    let mut version = None;
    let mut record = Record {
        key: key.map(Bytes::copy_from_slice),
        value: value.map(Bytes::copy_from_slice),
        ..Record::default()
    };
    for (name, value) in headers {
        match str::from_utf8(name) {
            Ok(VERSION) => version = Some(value),
            // An empty id is a producer's way of having none, not an id that all its records share.
            Ok(ID) => record.id = (!value.is_empty()).then(|| Bytes::copy_from_slice(value)),
            Ok(PUBLISHER) => record.publisher = text(value).map(str::to_owned),
            Ok(USER) => record.user = text(value).map(str::to_owned),
            Ok(REDELIVERED) => record.redelivered = value == SET,
            Ok(META) => record.meta = Some(Bytes::copy_from_slice(value)),
            Ok(STAMP) => record.stamp = seal.open(value),
            Ok(STAMP_EPOCH) => record.stamp_epoch = text(value).and_then(|it| it.parse().ok()),
            Ok(TAKEN) => record.taken_ms = text(value).and_then(|it| it.parse().ok()),
            Ok(ENCODING) => record.encoding = text(value).and_then(Encoding::from_name),
            Ok(LATE) => record.late = text(value).and_then(Late::parse),
            Ok(GAP) => record.gap = value == SET,
            _ => {}
        }
    }
    if version == Some(CURRENT_VERSION) {
        return (record, true);
    }
    match version.and_then(text).and_then(|version| version.parse::<u32>().ok()) {
        Some(newer @ 2..) => (unreadable(newer), true),
        _ => {
            let Record { key, value, id, .. } = record;
            (Record { key, value, id, ..Record::default() }, false)
        }
    }
}

/// Guessing could misread the record and stopping would hold up all later ones, so it becomes a gap.
fn unreadable(version: u32) -> Record {
    static COMPLAINTS: RateLimiter = RateLimiter::for_warnings();
    if COMPLAINTS.allows(1) {
        tracing::error!(version, "a record has a newer format than 1; upgrade Fanwire to read it");
    }
    Record { gap: true, ..Record::default() }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::tests::full_record;

    type Headers = Vec<(&'static str, Vec<u8>)>;

    fn seal() -> Seal {
        Seal::new("fanwire.app.fleet", 2)
    }

    fn encoded(record: &Record) -> Headers {
        let mut headers = Vec::new();
        encode(record, seal(), |name, value| headers.push((name, value.to_vec())));
        headers
    }

    fn decoded(headers: &Headers, seal: Seal) -> Record {
        let headers = headers.iter().map(|(name, value)| (name.as_bytes(), value.as_slice()));
        decode(Some(b"k"), Some(b"v"), headers, seal).0
    }

    fn plain() -> Record {
        Record { key: Some("k".into()), value: Some("v".into()), ..Record::default() }
    }

    #[test]
    fn version_1_reads_and_writes_as_released() {
        let stamp = "000000000000000700000000000000080000000000000000fa8801a4ab88c51b";
        let stored: Headers = vec![
            ("fanwire-version", b"1".into()),
            ("fanwire-id", b"id".into()),
            ("fanwire-publisher", b"user:ann".into()),
            ("fanwire-user", b"ann".into()),
            ("fanwire-redelivered", b"1".into()),
            ("fanwire-meta", b"{}".into()),
            ("fanwire-stamp", hex::decode(stamp).unwrap()),
            ("fanwire-gap", b"1".into()),
        ];
        assert_eq!(encoded(&full_record()), stored);
        assert_eq!(decoded(&stored, seal()), full_record());
        let size: usize = stored.iter().map(|(name, value)| name.len() + value.len()).sum();
        assert_eq!(full_record().size_bytes(), size + 2);
    }

    #[test]
    fn the_encoding_the_stamps_epoch_and_lateness_are_written_as_documented() {
        let late = Some(Late { taken_ms: 5, letter: 6, index: 0, basis: Some(7) });
        let record =
            Record { encoding: Some(Encoding::Binary), stamp_epoch: Some(4), late, ..plain() };
        let stored: Headers = vec![
            ("fanwire-version", b"1".into()),
            ("fanwire-stamp-epoch", b"4".into()),
            ("fanwire-encoding", b"binary".into()),
            ("fanwire-late", b"5 6 7".into()),
        ];
        assert_eq!(encoded(&record), stored);
        assert_eq!(decoded(&stored, seal()), record);
    }

    #[test]
    fn a_later_output_a_generation_and_the_inputs_time_are_written_as_documented() {
        let stamp = Stamp { series: 1, output: OutputId::new(2, 4, 5), generation: 6, basis: 3 };
        let record = Record { stamp: Some(stamp), taken_ms: Some(9), ..plain() };
        let headers = encoded(&record);
        let words = [1_u64, 2, 3, 0x4_0005, 6].map(u64::to_be_bytes);
        assert_eq!((&headers[1].1[..40], headers[1].1.len()), (words.as_flattened(), 48));
        assert_eq!(headers[2], ("fanwire-taken", b"9".into()));
        assert_eq!(decoded(&headers, seal()), record);
    }

    #[test]
    fn only_the_id_counts_without_a_version() {
        assert_eq!(decoded(&vec![], seal()), plain());
        assert_eq!(decoded(&vec![(ID, vec![])], seal()), plain());
        let mut headers = encoded(&full_record());
        for version in ["", "one", "0", "-2"] {
            headers[0].1 = version.into();
            assert_eq!(decoded(&headers, seal()), Record { id: Some("id".into()), ..plain() });
        }
    }

    #[test]
    fn a_garbled_or_copied_stamp_is_ignored() {
        let stamp = Stamp { series: 1, output: 2.into(), generation: 0, basis: 3 };
        let headers = encoded(&Record { stamp: Some(stamp), ..plain() });
        assert_eq!(decoded(&headers, Seal::new("fanwire.app.other", 2)), plain());
        assert_eq!(decoded(&headers, Seal::new("fanwire.app.fleet", 3)), plain());
        for index in 0..headers[1].1.len() {
            let (mut flipped, mut cut) = (headers.clone(), headers.clone());
            flipped[1].1[index] ^= 0x80;
            cut[1].1.truncate(index);
            assert_eq!(decoded(&flipped, seal()), plain());
            assert_eq!(decoded(&cut, seal()), plain());
        }
    }

    #[test]
    fn a_newer_version_is_a_gap() {
        let gap = Record { gap: true, ..Record::default() };
        assert_eq!(decoded(&vec![(VERSION, b"2".into()), (ID, b"id".into())], seal()), gap);
    }
}
