//! The inverted index: from a channel to the feeds whose pattern matches it.

use fanwire_model::wire::SubId;
use fanwire_model::{Pattern, Segment};
use hashbrown::HashMap;
use hashbrown::hash_map::EntryRef;
use smallvec::SmallVec;

use super::id_set::IdSet;

/// Short names sit in the table itself, which saves a cache miss on each lookup in a large one.
type Name = SmallVec<[u8; 32]>;

#[derive(Default)]
pub struct Index {
    channels: HashMap<Name, IdSet>,
    patterns: Node,
}

#[derive(Default)]
struct Node {
    literals: HashMap<String, Node>,
    /// The child for `*`.
    any: Option<Box<Node>>,
    /// Patterns that end here.
    ends: IdSet,
    /// Patterns that end here with `**`.
    rests: IdSet,
}

impl Index {
    pub fn insert(&mut self, pattern: &Pattern, feed: SubId) {
        if let Some(channel) = pattern.as_channel() {
            return self.channels.entry(channel.as_bytes().into()).or_default().insert(feed);
        }
        let mut node = &mut self.patterns;
        for segment in pattern.segments() {
            node = match segment {
                Segment::Literal(name) => node.literals.entry_ref(name).or_default(),
                Segment::One => node.any.get_or_insert_default(),
                Segment::Rest => return node.rests.insert(feed),
            };
        }
        node.ends.insert(feed);
    }

    pub fn remove(&mut self, pattern: &Pattern, feed: SubId) {
        let Some(channel) = pattern.as_channel() else {
            return self.patterns.remove(&mut pattern.segments(), feed);
        };
        if let EntryRef::Occupied(mut feeds) = self.channels.entry_ref(channel.as_bytes()) {
            feeds.get_mut().remove(feed);
            if feeds.get().is_empty() {
                feeds.remove();
            }
        }
    }

    /// Visits each matching feed once.
    pub fn for_each_match(&self, channel: &str, mut visit: impl FnMut(SubId)) {
        if let Some(feeds) = self.channels.get(channel.as_bytes()) {
            feeds.for_each(&mut visit);
        }
        if !self.patterns.is_empty() {
            self.patterns.for_each_match(channel.split('/'), &mut visit);
        }
    }

    #[cfg(test)]
    pub fn is_empty(&self) -> bool {
        self.channels.is_empty() && self.patterns.is_empty()
    }
}

// Recursion is as deep as the longest pattern, which the model limits.
impl Node {
    fn for_each_match(&self, mut names: std::str::Split<'_, char>, visit: &mut impl FnMut(SubId)) {
        self.rests.for_each(&mut *visit);
        let Some(name) = names.next() else { return self.ends.for_each(visit) };
        if let Some(child) = self.literals.get(name) {
            child.for_each_match(names.clone(), visit);
        }
        if let Some(child) = &self.any {
            child.for_each_match(names, visit);
        }
    }

    fn remove<'a>(&mut self, segments: &mut impl Iterator<Item = Segment<'a>>, feed: SubId) {
        match segments.next() {
            None => self.ends.remove(feed),
            Some(Segment::Rest) => self.rests.remove(feed),
            Some(Segment::One) => {
                self.any.take_if(|child| {
                    child.remove(segments, feed);
                    child.is_empty()
                });
            }
            Some(Segment::Literal(name)) => {
                let Some(child) = self.literals.get_mut(name) else { return };
                child.remove(segments, feed);
                if child.is_empty() {
                    self.literals.remove(name);
                }
            }
        }
    }

    fn is_empty(&self) -> bool {
        self.literals.is_empty()
            && self.any.is_none()
            && self.ends.is_empty()
            && self.rests.is_empty()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn name(rng: &mut fastrand::Rng, segments: &[&str]) -> String {
        let chosen: Vec<_> = (0..rng.usize(1..4)).map(|_| *rng.choice(segments).unwrap()).collect();
        chosen.join("/")
    }

    #[test]
    fn agrees_with_trying_each_pattern_and_leaves_nothing_behind() {
        let mut rng = fastrand::Rng::with_seed(1);
        let mut index = Index::default();
        let mut held: Vec<(SubId, Pattern)> = (0..300)
            .filter_map(|id| Some((id, name(&mut rng, &["a", "b", "*", "**"]).parse().ok()?)))
            .collect();
        held.iter().for_each(|(id, pattern)| index.insert(pattern, *id));

        while !held.is_empty() {
            let channel = name(&mut rng, &["a", "b", "c"]);
            let mut found = Vec::new();
            index.for_each_match(&channel, |id| found.push(id));
            found.sort_unstable();
            let expected: Vec<_> =
                held.iter().filter(|(_, p)| p.matches(&channel)).map(|(id, _)| *id).collect();
            assert_eq!(found, expected, "{channel}");

            let (id, pattern) = held.remove(rng.usize(..held.len()));
            index.remove(&pattern, id);
        }
        assert!(index.is_empty());
    }
}
