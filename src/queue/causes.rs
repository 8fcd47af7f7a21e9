//! Why a key is queued.

use derive_where::derive_where;
use smallvec::SmallVec;
use std::fmt;

const MOST_NAMED: usize = 8;

/// The first 8 distinct causes for which a key was added, and a count of the rest.
#[derive_where(Default)]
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

    /// Whether there are none. A controller's reconcile always has one.
    #[must_use]
    pub fn is_empty(&self) -> bool {
        self.named.is_empty()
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

impl<C> From<Option<C>> for Causes<C> {
    fn from(cause: Option<C>) -> Self {
        Self { named: cause.map_or_else(SmallVec::new, |cause| SmallVec::from_buf([cause])), more: 0 }
    }
}

impl<C: fmt::Display> fmt::Display for Causes<C> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Some((first, rest)) = self.named().split_first() else { return f.write_str("none") };
        write!(f, "{first}")?;
        rest.iter().try_for_each(|cause| write!(f, ", {cause}"))?;
        match self.more() {
            0 => Ok(()),
            more => write!(f, " and {more} more"),
        }
    }
}
