//! The readers' side: recording what each of them reads.

use super::{
    lease::Lease,
    subject::{Subject, Topic},
};
use crate::{
    Equivalent,
    mpsc::Producer,
    table::{Part, Query, Table, TableSnapshot},
};
use derive_where::derive_where;
use std::{fmt::Debug, hash::Hash};

/// What a reader has done, until the owner of the dependencies takes it in.
pub(super) enum Entry {
    /// With a topic that was read along with it.
    Read(Subject, Option<Topic>),
    Finished,
}

/// Lets any thread record reads, from [`Dependencies::recorder`](super::Dependencies::recorder).
///
/// Recording is lock-free. Clones record for the same dependencies; once those are dropped, nothing is recorded.
#[derive_where(Clone)]
pub struct Recorder<R>(pub(super) Producer<(R, Entry)>);

impl<R: Clone> Recorder<R> {
    /// Starts recording what `reader` reads. One run may call it several times.
    pub fn begin(&self, reader: R) -> Reads<R> {
        Reads { log: self.0.clone(), reader }
    }
}

/// The reads of one run of a reader, from [`Recorder::begin`].
///
/// Each read becomes a dependency before it happens, so no change can slip between the two. A run that
/// ends without [`finish`](Self::finish) keeps both its new dependencies and the earlier ones.
#[must_use = "read through it, then call `finish`"]
pub struct Reads<R> {
    pub(super) log: Producer<(R, Entry)>,
    pub(super) reader: R,
}

impl<R: Clone> Reads<R> {
    /// The value for `key`. The reader now depends on that key, even if it has no row.
    pub fn get<K, V, Q>(&self, table: &Table<K, V>, key: &Q) -> Option<V>
    where
        K: Hash + Eq + Clone + 'static,
        V: Clone + 'static,
        Q: Hash + Equivalent<K> + ?Sized,
    {
        self.register_and_read(table, |state| Subject::row(state, key, None), |state| state.get(key).cloned())
    }

    /// The rows that `query` selects. The reader now depends on rows that enter, change within or leave it.
    pub fn select<K, V>(&self, table: &Table<K, V>, query: &Query<V>) -> Vec<(K, V)>
    where
        K: Hash + Eq + Clone + 'static,
        V: Clone + 'static,
    {
        let select = |state: &TableSnapshot<K, V>| {
            state.select(query).map(|(key, it)| (key.clone(), it.clone())).collect()
        };
        self.register_and_read(table, |state| Subject::query(state, query, None), select)
    }

    /// What `part` makes of the value for `key`. The reader is woken only when that differs, or the row comes or goes.
    ///
    /// `part` must be pure. It captures nothing, so that a change is tested once for all who read that part.
    pub fn get_part<K, V, Q, P>(&self, table: &Table<K, V>, key: &Q, part: fn(&V) -> P) -> Option<P>
    where
        K: Hash + Eq + Clone + 'static,
        V: 'static,
        Q: Hash + Equivalent<K> + ?Sized,
        P: PartialEq + 'static,
    {
        let subject = |state: &TableSnapshot<K, V>| Subject::row(state, key, Some(&Part::new(part)));
        self.register_and_read(table, subject, |state| state.get(key).map(part))
    }

    /// As [`Self::select`], for a part of each row. A change within the result wakes as for [`Self::get_part`].
    pub fn select_parts<K, V, P>(
        &self,
        table: &Table<K, V>,
        query: &Query<V>,
        part: fn(&V) -> P,
    ) -> Vec<(K, P)>
    where
        K: Hash + Eq + Clone + 'static,
        V: 'static,
        P: PartialEq + 'static,
    {
        let select = |state: &TableSnapshot<K, V>| {
            state.select(query).map(|(key, it)| (key.clone(), part(it))).collect()
        };
        self.register_and_read(table, |state| Subject::query(state, query, Some(&Part::new(part))), select)
    }

    fn register_and_read<K, V, A>(
        &self,
        table: &Table<K, V>,
        subject: impl FnOnce(&TableSnapshot<K, V>) -> Subject,
        read: impl FnOnce(&TableSnapshot<K, V>) -> A,
    ) -> A {
        self.depend_on(table.read(subject), None);
        table.read(read)
    }

    /// Topics do not count towards [`edges`](super::Dependencies::edges).
    pub(crate) fn depend_on(&self, subject: Subject, topic: Option<Topic>) {
        self.record(Entry::Read(subject, topic));
    }

    /// Depends on `lease`, and holds it for as long. If it is void, the result is false and its value is outdated.
    #[must_use]
    pub fn keep(&self, lease: &Lease) -> bool {
        self.record(Entry::Read(Subject::Lease(lease.clone()), None));
        !lease.is_void()
    }

    /// Says that these reads are complete. That drops what the reader has not read since it was last
    /// [due](super::Dependencies::next_due).
    pub fn finish(&self) {
        self.record(Entry::Finished);
    }

    /// Who reads.
    #[must_use]
    pub fn reader(&self) -> &R {
        &self.reader
    }

    fn record(&self, entry: Entry) {
        // The owner needs no record until something changes, and takes them all in then.
        self.log.push_quietly((self.reader.clone(), entry));
    }
}

opaque_debug!(Recorder<R>);

opaque_debug!(Reads<R: Debug>, reader: |it| it.reader);
