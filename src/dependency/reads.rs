//! The readers' side: recording what each of them reads.

use super::{
    lease::Lease,
    subject::{Subject, Topic, key_term},
};
use crate::{
    Equivalent,
    mpsc::Producer,
    table::{Part, Query, RowChange, Table},
};
use std::{fmt, hash::Hash};

/// What a reader has done, until the owner of the dependencies takes it in.
pub(super) enum Entry {
    /// With a topic that was read along with it.
    Read(Subject, Option<Topic>),
    Finished,
    Gone,
}

/// Lets any thread record reads, from [`Dependencies::recorder`](super::Dependencies::recorder).
///
/// Recording is lock-free. Clones record for the same dependencies; once those are dropped, nothing is recorded.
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
    log: Producer<(R, Entry)>,
    reader: R,
}

impl<R: Clone> Reads<R> {
    /// The value for `key`. The reader now depends on that key, even if it has no row.
    pub fn get<K, V, C, Q>(&self, table: &Table<K, V, C>, key: &Q) -> Option<V>
    where
        K: Hash + Eq + Clone,
        V: Clone + 'static,
        Q: Hash + Equivalent<K> + ?Sized,
    {
        self.get_under(None, table, key, None)
    }

    /// The rows that `query` selects. The reader now depends on rows that enter, change within or leave it.
    ///
    /// An index that was made for another table is added to this one first.
    pub fn select<K, V, C>(&self, table: &Table<K, V, C>, query: &Query<V>) -> Vec<(K, V)>
    where
        K: Hash + Eq + Clone + Send + Sync + 'static,
        V: Clone + Send + Sync + 'static,
        C: From<RowChange<K, V>>,
    {
        self.select_under(None, table, query)
    }

    /// What `part` makes of the value for `key`. The reader is woken only when that differs, or the row comes or goes.
    ///
    /// `part` must be pure. It captures nothing, so that a change is tested once for all who read that part.
    pub fn get_part<K, V, C, Q, P>(&self, table: &Table<K, V, C>, key: &Q, part: fn(&V) -> P) -> Option<P>
    where
        K: Hash + Eq + Clone,
        V: Clone + 'static,
        Q: Hash + Equivalent<K> + ?Sized,
        P: PartialEq + 'static,
    {
        self.get_under(None, table, key, Some(&Part::new(part))).as_ref().map(part)
    }

    /// As [`Self::select`], for a part of each row. A change within the result wakes as for [`Self::get_part`].
    pub fn select_parts<K, V, C, P>(
        &self,
        table: &Table<K, V, C>,
        query: &Query<V>,
        part: fn(&V) -> P,
    ) -> Vec<(K, P)>
    where
        K: Hash + Eq + Clone + Send + Sync + 'static,
        V: Clone + Send + Sync + 'static,
        C: From<RowChange<K, V>>,
        P: PartialEq + 'static,
    {
        let rows = self.select(table, &query.clone().for_part(Some(Part::new(part))));
        rows.into_iter().map(|(key, value)| (key, part(&value))).collect()
    }

    /// As [`Self::get`], and depends on `topic` too. With a `part`, it depends on no more of the row than that.
    #[doc(hidden)]
    pub fn get_under<K, V, C, Q>(
        &self,
        topic: Option<Topic>,
        table: &Table<K, V, C>,
        key: &Q,
        part: Option<&Part<V>>,
    ) -> Option<V>
    where
        K: Hash + Eq + Clone,
        V: Clone + 'static,
        Q: Hash + Equivalent<K> + ?Sized,
    {
        let space = table.term_space();
        self.record(Entry::Read(Subject::row(space, key_term(space, key), part), topic));
        table.read(|rows| rows.get(key).cloned())
    }

    /// As [`Self::select`], and depends on `topic` too.
    #[doc(hidden)]
    pub fn select_under<K, V, C>(
        &self,
        topic: Option<Topic>,
        table: &Table<K, V, C>,
        query: &Query<V>,
    ) -> Vec<(K, V)>
    where
        K: Hash + Eq + Clone + Send + Sync + 'static,
        V: Clone + Send + Sync + 'static,
        C: From<RowChange<K, V>>,
    {
        // A change is matched by its rows' terms, so from the registration on they must all be there.
        table.add_indexes_of(query);
        let subject = table.read(|rows| Subject::query(rows.space, query, |terms| rows.rows_under(terms)));
        self.record(Entry::Read(subject, topic));
        table.read(|rows| rows.select(query).map(|(key, value)| (key.clone(), value.clone())).collect())
    }

    /// Depends on something that is no row. Topics do not count towards [`edges`](super::Dependencies::edges).
    #[doc(hidden)]
    pub fn depend_on(&self, topic: Topic) {
        self.record(Entry::Read(Subject::Topic(topic), None));
    }

    /// Depends on `lease`, and holds it for as long. If it is void, the result is false and its value is outdated.
    #[doc(hidden)]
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

    /// As [`Dependencies::forget`](super::Dependencies::forget), from the reader's side.
    #[doc(hidden)]
    pub fn forget(&self) {
        self.record(Entry::Gone);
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

impl<R> Clone for Recorder<R> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<R> fmt::Debug for Recorder<R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Recorder").finish_non_exhaustive()
    }
}

impl<R: fmt::Debug> fmt::Debug for Reads<R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Reads").field(&self.reader).finish()
    }
}
