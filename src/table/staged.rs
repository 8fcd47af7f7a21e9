//! A large batch that is prepared a slice at a time, and then published in one swap.
//!
//! It goes through these stages, on a copy of the table that nobody else sees:
//!
//! 1. The writes are dealt into runs of neighbouring routes.
//! 2. Each run edits the rows, and deals the postings that differ in the same way.
//! 3. Each run of those edits the postings. A run covers whole subtrees, so few nodes are made twice.
//! 4. The changes are put into parts, so that no subscriber has to free them all at once.
//! 5. The copy is swapped in. If the table was edited meanwhile, the batch starts again.

use super::{
    Table,
    edit::{Changes, Posting, Write},
    row::RowChange,
    snapshot::TableSnapshot,
};
use crate::trie::Route;
use std::{fmt, hash::Hash, mem, sync::Arc};

/// About as many writes as one call of [`Staged::advance`] handles, and never more than twice as many.
pub const SLICE: usize = 1024;

const CHANGES_PER_PART: usize = 128;

/// Edits dealt by route. Those of one item keep their order.
struct Runs<E> {
    runs: Vec<Vec<(Route, E)>>,
    /// What is left of the run that is being taken.
    current: std::vec::IntoIter<(Route, E)>,
}

impl<E> Runs<E> {
    fn for_about(edits: usize) -> Self {
        let runs = edits.div_ceil(SLICE).next_power_of_two();
        Self { runs: (0..runs).map(|_| Vec::new()).collect(), current: Vec::new().into_iter() }
    }

    fn deal(&mut self, route: Route, edit: E) {
        let run = route.run(self.runs.len().ilog2());
        self.runs[run].push((route, edit));
    }

    /// Unsorted. A term that many rows share makes its run a long one, which takes several slices.
    fn next_slice(&mut self) -> Option<Vec<(Route, E)>> {
        while self.current.len() == 0 {
            self.current = self.runs.pop()?.into_iter();
        }
        Some(self.current.by_ref().take(2 * SLICE).collect())
    }
}

/// A batch on its way into a table. Drop it where freeing the table's former state can do no harm.
#[doc(hidden)]
pub struct Staged<K, V, C> {
    batch: Vec<Write<K, V>>,
    base: TableSnapshot<K, V>,
    next: TableSnapshot<K, V>,
    rows: Runs<usize>,
    postings: Runs<Posting>,
    /// One for each write that was dealt.
    changes: Changes<K, V>,
    /// How many of them were put into parts.
    parted: usize,
    parts: Vec<Arc<[C]>>,
}

impl<K: Hash + Eq + Clone, V: Clone, C: From<RowChange<K, V>>> Staged<K, V, C> {
    /// Does no work yet.
    pub fn new(table: &Table<K, V, C>, batch: Vec<Write<K, V>>) -> Self {
        let (base, writes) = (table.snapshot(), batch.len());
        let (rows, postings) = (Runs::for_about(writes), Runs::for_about(writes));
        let (changes, parts) = (Vec::with_capacity(writes), Vec::new());
        Self { batch, next: base.clone(), base, rows, postings, changes, parted: 0, parts }
    }

    /// Does a slice of the work, and says whether the batch is now in the table.
    ///
    /// Each other write to `table` makes it start again, so it suits a table with one writer.
    pub fn advance(&mut self, table: &Table<K, V, C>) -> bool {
        let dealt = self.changes.len();
        if dealt < self.batch.len() {
            for (at, (key, _)) in self.batch.iter().enumerate().skip(dealt).take(2 * SLICE) {
                self.rows.deal(self.base.route(key), at);
                self.changes.push(None);
            }
        } else if let Some(mut positions) = self.rows.next_slice() {
            positions.sort_unstable();
            let post = |route, posting| self.postings.deal(route, posting);
            self.next.edit_rows(&self.batch, &positions, &mut self.changes, post);
        } else if let Some(postings) = self.postings.next_slice() {
            self.next.edit_postings(&postings, &self.changes);
        } else if self.parted < dealt {
            for part in
                self.changes[self.parted..].chunks_mut(CHANGES_PER_PART).take(2 * SLICE / CHANGES_PER_PART)
            {
                self.parted += part.len();
                let part: Arc<[C]> = part.iter_mut().filter_map(Option::take).map(C::from).collect();
                self.parts.extend((!part.is_empty()).then_some(part));
            }
        } else if table.feed.swap_in(|current| current.edition == self.base.edition, &self.next, &self.parts)
        {
            return true;
        } else {
            *self = Self::new(table, mem::take(&mut self.batch));
        }
        false
    }
}

impl<K, V, C> fmt::Debug for Staged<K, V, C> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Staged").field("writes", &self.batch.len()).finish_non_exhaustive()
    }
}
