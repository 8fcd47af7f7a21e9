//! A large batch that is prepared a slice at a time, and then published in one swap.
//!
//! It goes through these stages, on a copy of the table that nobody else sees:
//!
//! 1. The writes are dealt into runs of neighbouring routes.
//! 2. Each run edits the rows, and deals the postings that differ in the same way.
//! 3. Each run of those edits the postings. A run covers whole subtrees, so few nodes are made twice.
//! 4. The changes are put into parts, so that no subscriber has to free them all at once.
//! 5. The copy is swapped in, with the rest of the commit, which is made on the errors and the coverage as they are
//!    then. If the rows were edited meanwhile, the batch starts again.

use super::{
    Table,
    commit::Commit,
    edit::{Changes, Posting},
    rows::Rows,
    update::Update,
};
use crate::trie::Route;
use std::{borrow::Borrow, hash::Hash, mem, sync::Arc};

/// About as many writes as one call of [`Staged::advance`] handles, and never more than twice as many.
pub(super) const WRITES_IN_A_STEP: usize = 1024;

const CHANGES_PER_PART: usize = 128;

/// Edits dealt by route. Those of one item keep their order.
struct Runs<E> {
    runs: Vec<Vec<(Route, E)>>,
    /// What is left of the run that is being taken.
    current: std::vec::IntoIter<(Route, E)>,
}

impl<E> Runs<E> {
    fn for_about(edits: usize) -> Self {
        let runs = edits.div_ceil(WRITES_IN_A_STEP).next_power_of_two();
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
        Some(self.current.by_ref().take(2 * WRITES_IN_A_STEP).collect())
    }
}

/// A batch on its way into a table. Drop it where freeing the table's former state can do no harm.
pub(super) struct Staged<K, V> {
    commit: Commit<K, V>,
    base: Rows<K, V>,
    next: Rows<K, V>,
    rows: Runs<usize>,
    postings: Runs<Posting>,
    /// One for each write that was dealt.
    changes: Changes<K, V>,
    /// How many of them were put into parts.
    parted: usize,
    parts: Vec<Arc<[Update<K, V>]>>,
}

impl<K: Hash + Eq + Clone + 'static, V: Clone + Send + Sync + 'static> Staged<K, V> {
    /// Does no work yet.
    pub(super) fn new<T>(table: &Table<K, V, T>, commit: Commit<K, V>) -> Self {
        let (base, writes) = (table.read(|state| state.rows.clone()), commit.len());
        let (rows, postings) = (Runs::for_about(writes), Runs::for_about(writes));
        let (changes, parts) = (Vec::with_capacity(writes), Vec::new());
        Self { commit, next: base.clone(), base, rows, postings, changes, parted: 0, parts }
    }

    /// Does a slice of the work, and says whether the commit is now in the table.
    pub(super) fn advance<T: 'static>(&mut self, table: &Table<K, V, T>) -> bool
    where
        V: Borrow<T>,
    {
        let dealt = self.changes.len();
        if dealt < self.commit.rows.len() {
            for (at, (key, _)) in self.commit.rows.iter().enumerate().skip(dealt).take(2 * WRITES_IN_A_STEP) {
                self.rows.deal(self.base.route(key), at);
                self.changes.push(None);
            }
        } else if let Some(mut positions) = self.rows.next_slice() {
            positions.sort_unstable();
            let post = |route, posting| self.postings.deal(route, posting);
            self.next.edit_rows(&self.commit.rows, &positions, &mut self.changes, post);
        } else if let Some(postings) = self.postings.next_slice() {
            self.next.edit_postings(&postings, &self.changes);
        } else if self.parted < dealt {
            for part in self.changes[self.parted..]
                .chunks_mut(CHANGES_PER_PART)
                .take(2 * WRITES_IN_A_STEP / CHANGES_PER_PART)
            {
                self.parted += part.len();
                let part: Arc<[Update<K, V>]> =
                    part.iter_mut().filter_map(Option::take).map(Update::Row).collect();
                self.parts.extend((!part.is_empty()).then_some(part));
            }
        } else if self.swap_in(table) {
            return true;
        } else {
            *self = Self::new(table, mem::take(&mut self.commit));
        }
        false
    }

    fn swap_in<T: 'static>(&self, table: &Table<K, V, T>) -> bool
    where
        V: Borrow<T>,
    {
        let changes: usize = self.parts.iter().map(|part| part.len()).sum();
        table.feed.write_in_parts(|state| {
            let is_base = state.rows.edits == self.base.edits;
            let (next, updates) =
                is_base.then(|| state.with_rows(self.next.clone(), changes, &self.commit))?;
            Some((
                next,
                self.parts.iter().cloned().chain(updates.chunks(CHANGES_PER_PART).map(Arc::from)).collect(),
            ))
        })
    }
}
