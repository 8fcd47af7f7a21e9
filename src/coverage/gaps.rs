//! Why rows may be missing, and which readers must run again when that changes.

use crate::error::{Class, Error};
use std::sync::Arc;

/// Why some rows may be missing, with at most one error of each class.
#[derive(Clone, Default, PartialEq)]
pub(crate) struct Gaps {
    pub(crate) pending: Option<Error>,
    pub(crate) unavailable: Option<Error>,
    pub(crate) bad_row: Option<Error>,
}

impl Gaps {
    /// The pending error comes last, as a read that must fail need not wait.
    pub(crate) fn errors(&self) -> impl Iterator<Item = &Error> {
        self.unavailable.iter().chain(&self.bad_row).chain(&self.pending)
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.errors().next().is_none()
    }

    /// Keeps `error`, unless there is one of its class already.
    pub(crate) fn add(&mut self, error: &Error) {
        let kept = match error.class() {
            Class::Pending => &mut self.pending,
            Class::Unavailable => &mut self.unavailable,
            Class::BadRow => &mut self.bad_row,
        };
        kept.get_or_insert_with(|| error.clone());
    }

    /// Which reads would go otherwise, now that these gaps have become `next`.
    ///
    /// A list that begins wakes nobody. Its rows will wake their readers, and its end those who could not read.
    pub(crate) fn outdated_by(&self, next: &Self) -> impl Iterator<Item = Reliance> + use<> {
        let is_new = |old: &Option<Error>, new: &Option<Error>| new.is_some() && new != old;
        let has_failed = is_new(&self.unavailable, &next.unavailable) || is_new(&self.bad_row, &next.bad_row);
        let has_only_begun = self.pending.is_none() && next.pending.is_some() && self.bad_row == next.bad_row;
        let has_changed = !self.is_empty() && self != next && !has_only_begun;
        has_failed.then_some(Reliance::Covered).into_iter().chain(has_changed.then_some(Reliance::Uncovered))
    }
}

/// What an answer owes to a table's coverage.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Reliance {
    /// Nothing: the row of a derived collection reports its own error.
    Nothing,
    /// It holds because there was no gap.
    Covered,
    /// It met a gap, and so failed or left something out.
    Uncovered,
}

/// Some of a table's readers.
#[derive(Clone, Copy, Debug, Hash)]
pub(crate) enum Readers<Namespace = Arc<str>> {
    /// Those that read in one namespace, or for `None` across all.
    In(Option<Namespace>, Reliance),
    Anywhere(Reliance),
}

impl Readers {
    pub(crate) const ALL: [Self; 3] = [
        Self::Anywhere(Reliance::Nothing),
        Self::Anywhere(Reliance::Covered),
        Self::Anywhere(Reliance::Uncovered),
    ];
}
