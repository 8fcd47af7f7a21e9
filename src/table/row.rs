//! A table's rows, and their changes.

use super::term::{Term, TermSpace};
use crate::{
    CauseKind,
    trie::{prefetch, prefetch_key},
};
use std::{fmt, hash::Hash};
use triomphe::ThinArc;

/// Inline in its leaf, which spares each lookup a cache miss.
#[derive(Clone)]
pub(crate) struct Row<K, V> {
    pub(crate) key: K,
    pub(crate) value: V,
    /// Sorted. They are kept so that an index function runs once for each value, and never on removal.
    terms: Option<ThinArc<(), Term>>,
}

impl<K, V> Row<K, V> {
    /// `terms` may repeat, in any order. Most updates leave them as they were, and then share those of `old`.
    pub(super) fn new(key: K, value: V, terms: &mut Vec<Term>, old: Option<&Self>) -> Self {
        terms.sort_unstable();
        terms.dedup();
        let terms = match old {
            Some(old) if old.terms() == terms => old.terms.clone(),
            _ => (!terms.is_empty()).then(|| ThinArc::from_header_and_slice((), terms)),
        };
        Self { key, value, terms }
    }

    #[inline]
    pub(super) fn prefetch(&self, prefetch_value: fn(&V))
    where
        K: Hash,
    {
        prefetch_key(&self.key);
        prefetch_value(&self.value);
        self.terms.iter().for_each(|terms| prefetch(&terms.header.header));
    }

    pub(super) fn has_failed(&self) -> bool {
        self.terms().last() == Some(&Term::FAILED)
    }

    pub(crate) fn terms(&self) -> &[Term] {
        self.terms.as_ref().map_or(&[], |terms| &terms.slice)
    }
}

/// A row that was added, replaced or removed. `Debug` shows the key but no value.
#[derive(Clone, derive_more::Debug)]
#[debug("{sides}({:?})", self.key())]
#[debug(bound(K: fmt::Debug))]
pub struct RowChange<K, V> {
    pub(crate) table: TermSpace,
    pub(super) sides: Sides<Row<K, V>>,
}

#[derive(Clone, derive_more::Display)]
pub(super) enum Sides<T> {
    #[display("Added")]
    Added(T),
    #[display("Replaced")]
    Replaced(T, T),
    #[display("Removed")]
    Removed(T),
}

impl<K, V> RowChange<K, V> {
    /// The key that changed.
    #[must_use]
    pub fn key(&self) -> &K {
        let (Sides::Added(row) | Sides::Replaced(_, row) | Sides::Removed(row)) = &self.sides;
        &row.key
    }

    /// The value before, or `None` if the row was added.
    #[must_use]
    pub fn old_value(&self) -> Option<&V> {
        self.rows()[0].map(|row| &row.value)
    }

    /// The value after, or `None` if the row was removed.
    #[must_use]
    pub fn new_value(&self) -> Option<&V> {
        self.rows()[1].map(|row| &row.value)
    }

    pub(crate) fn kind(&self) -> CauseKind {
        match self.sides {
            Sides::Added(_) => CauseKind::Added,
            Sides::Replaced(..) => CauseKind::Changed,
            Sides::Removed(_) => CauseKind::Deleted,
        }
    }

    /// The old row and the new one.
    pub(crate) fn rows(&self) -> [Option<&Row<K, V>>; 2] {
        match &self.sides {
            Sides::Added(new) => [None, Some(new)],
            Sides::Replaced(old, new) => [Some(old), Some(new)],
            Sides::Removed(old) => [Some(old), None],
        }
    }
}
