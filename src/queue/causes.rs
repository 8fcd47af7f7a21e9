//! Why a key is queued.

use smallvec::SmallVec;

const MOST_NAMED: usize = 8;

/// The first 8 distinct causes for which a key was added, and a count of the rest.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Causes<C> {
    named: SmallVec<[C; 1]>,
    more: usize,
}

impl<C> Causes<C> {
    /// In the order of their arrival.
    #[must_use]
    pub fn named(&self) -> &[C] {
        &self.named
    }

    /// How many others arrived. They are not kept, so one that arrived twice counts twice.
    #[must_use]
    pub fn more(&self) -> usize {
        self.more
    }
}

impl<C: PartialEq> Causes<C> {
    /// Adds a cause that arrived later.
    pub fn add(&mut self, cause: C) {
        if self.named.contains(&cause) {
            return;
        }
        if self.named.len() < MOST_NAMED {
            self.named.push(cause);
        } else {
            self.more = self.more.saturating_add(1);
        }
    }

    /// Adds causes that arrived later.
    pub fn merge(&mut self, later: Self) {
        for cause in later.named {
            self.add(cause);
        }
        self.more = self.more.saturating_add(later.more);
    }
}

impl<C> Default for Causes<C> {
    fn default() -> Self {
        Self { named: SmallVec::new(), more: 0 }
    }
}

impl<C> From<Option<C>> for Causes<C> {
    fn from(cause: Option<C>) -> Self {
        Self { named: cause.map_or_else(SmallVec::new, |cause| SmallVec::from_buf([cause])), more: 0 }
    }
}
