//! What readers can see of a demand without asking its owner.

use super::Host;
use crate::{
    Error, MapSnapshot, SnapshotMap,
    dependency::WeakLease,
    ledger::{Held, KeyRef, ObjectKey},
};
use derive_where::derive_where;

pub(super) type Row<H> = (<H as Host>::Watched, Result<<H as Host>::Object, Error>, WeakLease);

/// The objects that are held, and the errors. Reading it is lock-free.
#[derive_where(Default)]
pub struct FetchedObjects<H: Host> {
    rows: SnapshotMap<ObjectKey, Row<H>>,
    errors: SnapshotMap<ObjectKey, Error>,
}

impl<H: Host> FetchedObjects<H> {
    /// What is held for this very state, if some reader has a lease on it.
    pub fn get(&self, key: KeyRef<'_>, watched: &H::Watched) -> super::Reply<H> {
        let (_, outcome, lease) = self.rows.get(&key).filter(|(held_for, ..)| held_for.ptr_eq(watched))?;
        Some((outcome, lease.upgrade()?))
    }

    /// How many objects are held, not counting those that do not decode.
    pub fn held(&self) -> usize {
        let rows = self.rows.snapshot();
        let is_bad = |key: &&ObjectKey| rows.get(*key).is_some_and(|(_, outcome, _)| outcome.is_err());
        rows.len() - self.errors().keys().filter(is_bad).count()
    }

    /// The error of each key whose last request failed, or whose object does not decode.
    pub fn errors(&self) -> MapSnapshot<ObjectKey, Error> {
        self.errors.snapshot()
    }

    pub(super) fn show(&self, key: &ObjectKey, (row, error): (Option<Row<H>>, Option<&Error>)) {
        match error {
            Some(error) => self.errors.insert(key.clone(), error.clone()),
            None => self.errors.remove(key),
        };
        match row {
            Some(row) => self.rows.insert(key.clone(), row),
            None => self.rows.remove(key),
        };
    }

    pub(super) fn clear(&self) {
        self.rows.snapshot().keys().for_each(|key| _ = self.rows.remove(key));
        self.errors().keys().for_each(|key| _ = self.errors.remove(key));
    }
}

opaque_debug!(FetchedObjects<H: Host>, held: |it| it.rows.len());
