//! Spares a run the wait for a derived collection that is already as new as all that it has read.
//!
//! Each read is counted after it is made. A collection that has caught up is noted with the count, but only if no other
//! read was counted meanwhile. So while the note holds, the run has seen nothing that is newer than that collection.

use crate::table::TermSpace;
use std::sync::{
    Mutex, PoisonError,
    atomic::{
        AtomicU64,
        Ordering::{AcqRel, Acquire},
    },
};

#[derive(Debug, Default)]
pub(crate) struct Freshness {
    reads: AtomicU64,
    caught_up: Mutex<Option<(TermSpace, u64)>>,
}

impl Freshness {
    /// How many reads there have been, and whether `collection` is as new as them all.
    pub(crate) fn of(&self, collection: TermSpace) -> (u64, bool) {
        let reads = self.reads.load(Acquire);
        (reads, *self.caught_up.lock().unwrap_or_else(PoisonError::into_inner) == Some((collection, reads)))
    }

    /// For a derived collection, `caught_up` has the count from before it caught up.
    pub(crate) fn count_read(&self, caught_up: Option<(TermSpace, u64)>) {
        let before = self.reads.fetch_add(1, AcqRel);
        if let Some((collection, _)) = caught_up.filter(|(_, reads)| *reads == before) {
            *self.caught_up.lock().unwrap_or_else(PoisonError::into_inner) = Some((collection, before + 1));
        }
    }
}
