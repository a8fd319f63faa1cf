//! A log that forgets nothing, so that it can say what a client should have been given.

use std::collections::BTreeMap;
use std::ops::Range;

use fanwire_log::{Entry, Extent, Page, Record};
use fanwire_model::{Cursor, Epoch, Message, Offset, Partition, Pattern, Positions};
use fanwire_store::Rows;
use fastrand::Rng;

#[derive(Clone)]
pub enum Slot {
    Message(Message),
    Skip,
    /// A dropped duplicate, or a transaction's marker.
    Hole,
}

/// One epoch of the topic.
pub struct Life {
    epoch: Epoch,
    partitions: Vec<Vec<Slot>>,
    pub start: Positions,
}

impl Life {
    pub fn slots(&self, partition: Partition, range: Range<Offset>) -> &[Slot] {
        &self.partitions[partition as usize][range.start as usize..range.end as usize]
    }

    pub fn end(&self) -> Positions {
        (0..)
            .zip(&self.partitions)
            .map(|(partition, slots)| (partition, slots.len() as Offset))
            .collect()
    }

    /// Each channel's last message before `end`, unless that deleted it.
    pub fn state(&self, pattern: &Pattern, end: &Positions) -> BTreeMap<String, Message> {
        let mut state = BTreeMap::new();
        for slot in end.iter().flat_map(|(partition, end)| self.slots(partition, 0..end)) {
            if let Slot::Message(message) = slot {
                state.insert(message.channel.clone(), message.clone());
            }
        }
        state.retain(|channel, message| pattern.matches(channel) && message.payload.is_some());
        state
    }
}

pub struct ModelLog {
    lives: Vec<Life>,
    /// A channel keeps its first partition, as the promise of order requires.
    homes: BTreeMap<String, Partition>,
    appended: u64,
}

impl ModelLog {
    pub fn new() -> Self {
        let mut log = Self { lives: vec![], homes: BTreeMap::new(), appended: 0 };
        log.recreate();
        log
    }

    pub fn recreate(&mut self) {
        let epoch = Epoch::of_topic(&self.lives.len().to_string());
        self.lives.push(Life { epoch, partitions: vec![], start: Positions::default() });
        self.homes.clear();
        self.add_partition();
        self.add_partition();
    }

    pub fn add_partition(&mut self) {
        let life = self.lives.last_mut().unwrap();
        life.start.set(life.partitions.len() as Partition, 0);
        life.partitions.push(vec![]);
    }

    pub fn append(&mut self, rng: &mut Rng) {
        let life = self.lives.last_mut().unwrap();
        // Some channels are rare enough to first appear on an added partition.
        let rare = if rng.u8(..20) == 0 { format!("/{}", rng.u8(..50)) } else { String::new() };
        let channel = format!("{}/{}{rare}", rng.choice(["a", "ab", "b"]).unwrap(), rng.u8(..3));
        let partition =
            *self.homes.entry(channel.clone()).or_insert(rng.u32(..life.partitions.len() as u32));
        let slots = &mut life.partitions[partition as usize];
        slots.extend((rng.u8(..10) == 0).then_some(Slot::Hole));
        self.appended += 1;
        let payload = format!(r#"{{"id":{},"n":{}}}"#, self.appended, rng.u8(..10));
        slots.push(Slot::Message(Message {
            channel,
            partition,
            offset: slots.len() as Offset,
            timestamp_ms: 0,
            payload: (rng.u8(..12) > 0).then(|| payload.into()),
            user: None,
            redelivered: false,
        }));
    }

    pub fn mark_skip(&mut self, rng: &mut Rng) {
        let partitions = &mut self.lives.last_mut().unwrap().partitions;
        let partition = rng.usize(..partitions.len());
        partitions[partition].push(Slot::Skip);
    }

    pub fn trim(&mut self, rng: &mut Rng) {
        let life = self.lives.last_mut().unwrap();
        let partition = rng.u32(..life.partitions.len() as u32);
        life.start.advance(partition, rng.u64(..=life.end().get(partition)));
    }

    pub fn life(&self, epoch: &Epoch) -> &Life {
        self.lives.iter().find(|life| life.epoch == *epoch).unwrap()
    }

    pub fn extent(&self) -> Extent {
        let life = self.lives.last().unwrap();
        Extent { epoch: life.epoch.clone(), start: life.start.clone(), end: life.end() }
    }

    pub fn end(&self) -> Cursor {
        self.extent().end_cursor()
    }

    pub fn page(&self, partition: Partition, from: Offset, at_most: u64) -> Page {
        let life = self.lives.last().unwrap();
        let range = from..life.end().get(partition).min(from + at_most);
        let entries =
            range.clone().zip(life.slots(partition, range.clone())).filter_map(|(offset, slot)| {
                let record = match slot.clone() {
                    Slot::Message(it) => Record {
                        key: Some(it.channel.into()),
                        value: it.payload,
                        ..Record::default()
                    },
                    Slot::Skip => Record { gap: true, ..Record::default() },
                    Slot::Hole => return None,
                };
                Some(Entry { partition, offset, timestamp_ms: 0, record })
            });
        Page { partition, entries: entries.collect(), range }
    }

    pub fn snapshot(&self, pattern: &Pattern) -> Rows {
        let cursor = self.end();
        Rows {
            messages: self.life(&cursor.epoch).state(pattern, &cursor.next).into_values().collect(),
            cursor,
        }
    }
}
