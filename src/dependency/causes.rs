//! Why a reader is due.

use smallvec::SmallVec;

const MOST_NAMED: usize = 8;

/// The first few distinct causes, and a count of the rest.
#[doc(hidden)]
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

impl<C: PartialEq + Clone> Causes<C> {
    pub(super) fn add(&mut self, cause: &C) {
        if self.named.contains(cause) {
            return;
        }
        if self.named.len() < MOST_NAMED {
            self.named.push(cause.clone());
        } else {
            self.more = self.more.saturating_add(1);
        }
    }

    /// Adds causes that arrived later.
    pub fn merge(&mut self, later: &Self) {
        later.named.iter().for_each(|cause| self.add(cause));
        self.more = self.more.saturating_add(later.more);
    }
}

impl<C> Default for Causes<C> {
    fn default() -> Self {
        Self { named: SmallVec::new(), more: 0 }
    }
}
