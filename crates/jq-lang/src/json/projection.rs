//! Which parts of a document are worth decoding.

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Projection {
    Whole,
    /// Of an object, only these members. Any other value is decoded whole.
    Members(Vec<(String, Projection)>),
}

impl Projection {
    pub const NOTHING: Self = Self::Members(Vec::new());

    /// What either needs.
    pub fn union(self, other: Self) -> Self {
        let (Self::Members(mut members), Self::Members(others)) = (self, other) else {
            return Self::Whole;
        };
        for (key, other) in others {
            match members.iter_mut().find(|(known, _)| *known == key) {
                Some((_, known)) => *known = std::mem::replace(known, Self::Whole).union(other),
                None => members.push((key, other)),
            }
        }
        Self::Members(members)
    }

    /// How many members it names, at all levels.
    pub fn size(&self) -> usize {
        let Self::Members(members) = self else { return 0 };
        members.iter().map(|(_, inner)| 1 + inner.size()).sum()
    }

    #[inline]
    pub(super) fn member(&self, key: &str) -> Option<&Self> {
        match self {
            Self::Whole => Some(self),
            Self::Members(members) => members.iter().find(|it| it.0 == key).map(|it| &it.1),
        }
    }
}
