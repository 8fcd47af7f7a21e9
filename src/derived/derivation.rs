//! Which source rows are due, and what their results come to.
//!
//! Each row of a result is a *claim* on its key. What a key shows depends only on its claims, and not on their order of
//! arrival. A run that fails leaves its claims as they were, and marks them with its error.

use super::claims::{Claim, Claimants, Claims};
use crate::{
    Error,
    dependency::{Dependencies, Reads},
    plain::{Map, Trim},
};
use derive_where::derive_where;
use smallvec::SmallVec;
use std::{collections::BTreeMap, hash::Hash, mem, sync::Arc};

/// Stands for a source row as a reader, whatever the type of its key. None is used twice.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct RowId(u64);

/// What a run of the function came to.
pub(super) enum Outcome<K, V> {
    /// These are the source row's rows. An error says that the source row may be outdated.
    Gave(Vec<(K, Arc<V>)>, Option<Error>),
    /// Its rows stay as they were.
    Failed(Error),
    /// There is no such source row.
    Gone,
}

/// What a key must show.
pub(super) struct Resolved<'a, S, V> {
    /// `None` if that is what it shows already, and `Some(None)` if its row must go.
    pub(super) write: Option<Option<Arc<V>>>,
    /// Why its row, or the lack of one, may be outdated.
    pub(super) error: Option<Error>,
    /// The source row that wins it and the runner-up, if it has several claims.
    pub(super) rivals: Option<[&'a S; 2]>,
}

struct SourceRow<K> {
    id: RowId,
    /// Those that it claims, in the order of its result.
    keys: SmallVec<[K; 1]>,
    error: Option<Error>,
}

/// The state behind rows `(K, V)` that are computed from source rows with keys `S`.
#[derive_where(Default)]
pub(super) struct Derivation<S, K, V> {
    dependencies: Dependencies<RowId>,
    rows: Map<S, SourceRow<K>>,
    /// With the round in which each last ran. The dependencies do not know that of a row that reads nothing.
    sources: Map<RowId, (S, u64)>,
    round: u64,
    next_id: u64,
    claims: Claims<S, K, V>,
    /// The source rows that have an error, by its class.
    failed: [BTreeMap<S, Error>; 3],
    /// The least of them, if it may claim any key. With no key, it is a source row that is not even known.
    outranking: Option<(Option<S>, Error)>,
}

impl<S: Hash + Ord + Clone, K: Hash + Eq + Clone, V: PartialEq> Derivation<S, K, V> {
    /// Where the changes of the inputs go.
    pub(super) fn dependencies(&mut self) -> &mut Dependencies<RowId> {
        &mut self.dependencies
    }

    /// Makes a source row due, as it was added, changed or removed.
    pub(super) fn request(&mut self, source: S) {
        let row = self.rows.entry(source).or_insert_with_key(|source| {
            let id = RowId(self.next_id);
            self.next_id += 1;
            self.sources.insert(id, (source.clone(), 0));
            SourceRow { id, keys: SmallVec::new(), error: None }
        });
        self.dependencies.request([row.id]);
    }

    /// Makes every known source row due, as changes were missed.
    pub(super) fn request_all(&mut self) {
        self.dependencies.wake_all(Vec::from_iter(self.sources.keys().copied()).into_iter());
    }

    pub(super) fn begin_round(&mut self) {
        self.round += 1;
    }

    /// The least source row that has failed with each class of error.
    pub(super) fn first_failures(&self) -> impl Iterator<Item = (&S, &Error)> {
        self.failed.iter().filter_map(BTreeMap::first_key_value)
    }

    /// For a function that may give any key. A source row that has failed might then win each key of a greater one.
    pub(super) fn rank_failures(&mut self, of_unknown_row: Option<&Error>) {
        let known = self.first_failures().map(|(source, error)| (Some(source), error));
        let least = known.chain(of_unknown_row.map(|error| (None, error))).min_by_key(|(source, _)| *source);
        let least = least.map(|(source, error)| (source.cloned(), error.clone().outranked(true)));
        if least != self.outranking {
            self.outranking = least;
            self.claims.touch_all();
        }
    }

    /// Whether this source row's last outcome had an error.
    pub(super) fn has_failed(&self, source: &S) -> bool {
        self.rows.get(source).is_some_and(|row| row.error.is_some())
    }

    /// A source row to run the function for, and what the function must read through. Each comes once in a round.
    pub(super) fn next_due(&mut self) -> Option<(S, Reads<RowId>)> {
        loop {
            let id = self.dependencies.next_due()?;
            if let Some((source, last_round)) = self.sources.get_mut(&id)
                && mem::replace(last_round, self.round) != self.round
            {
                return Some((source.clone(), self.dependencies.begin(id)));
            }
        }
    }

    /// Ends the run for `source`. If that changes its error, the result has the new one.
    ///
    /// If it has an error and no rows, `own_key` is reserved for it, so that a reader of that key meets the error.
    pub(super) fn record(
        &mut self,
        source: &S,
        outcome: Outcome<K, V>,
        own_key: impl FnOnce() -> Option<K>,
    ) -> Option<Option<Error>> {
        let (row, is_gone) = (self.rows.get_mut(source)?, matches!(outcome, Outcome::Gone));
        self.dependencies.finish(&row.id);
        let error = match outcome {
            Outcome::Gave(given, error) => {
                row.claim(&mut self.claims, source, given.into_iter().map(|(key, value)| (key, Some(value))));
                error
            }
            Outcome::Failed(error) => {
                self.claims.touched.extend(row.keys.iter().cloned());
                Some(error)
            }
            Outcome::Gone => {
                row.claim(&mut self.claims, source, []);
                None
            }
        };
        if error.is_some() && row.keys.is_empty() {
            row.claim(&mut self.claims, source, own_key().map(|key| (key, None)));
        }
        let earlier = mem::replace(&mut row.error, error.clone());
        if is_gone {
            self.dependencies.forget(&row.id);
            self.sources.remove(&row.id);
            self.rows.remove(source);
            self.rows.trim();
            self.sources.trim();
        }
        if let Some(earlier) = &earlier {
            self.failed[earlier.class() as usize].remove(source);
        }
        if let Some(error) = &error {
            self.failed[error.class() as usize].insert(source.clone(), error.clone());
        }
        (earlier != error).then_some(error)
    }

    /// The keys to [resolve](Self::resolve), once each.
    pub(super) fn take_touched(&mut self) -> impl Iterator<Item = K> + use<S, K, V> {
        mem::take(&mut self.claims.touched).into_iter()
    }

    /// `shown` is the value that `key` has now.
    pub(super) fn resolve(&mut self, key: &K, shown: Option<&Arc<V>>) -> Resolved<'_, S, V> {
        let Some(Claimants { winner: (rank, claim), losers }) = self.claims.of(key) else {
            return Resolved { write: shown.map(|_| None), error: None, rivals: None };
        };
        let (rank, winner) = (&*rank, &rank.0);
        let outranking = self.outranking.as_ref().filter(|(failed, _)| failed.as_ref() < Some(winner));
        let own_error = self.rows.get(winner).and_then(|row| row.error.as_ref());
        let error = own_error.or(outranking.map(|(_, error)| error)).cloned();
        // A key that is only reserved shows the next value, for those who can do with an outdated one.
        let mut given =
            [(rank, claim)].into_iter().chain(losers).filter_map(|(rank, it)| Some((&rank.0, it.as_mut()?)));
        let Some((first, value)) = given.next() else {
            return Resolved { write: shown.map(|_| None), error, rivals: None };
        };
        // By address too, as a value that holds a NaN does not equal itself.
        let write = match shown.filter(|shown| Arc::ptr_eq(value, shown) || *value == **shown) {
            Some(shown) => {
                // So that the value is not held twice.
                *value = Arc::clone(shown);
                None
            }
            None => Some(Some(Arc::clone(value))),
        };
        Resolved { write, error, rivals: given.next().map(|(second, _)| [first, second]) }
    }
}

impl<K: Hash + Eq + Clone> SourceRow<K> {
    /// Replaces its claims.
    fn claim<S: Ord + Clone, V>(
        &mut self,
        claims: &mut Claims<S, K, V>,
        source: &S,
        given: impl IntoIterator<Item = (K, Claim<V>)>,
    ) {
        let mut rank = (source.clone(), 0);
        for key in mem::take(&mut self.keys) {
            claims.withdraw(key, &rank);
            rank.1 += 1;
        }
        for (position, (key, claim)) in given.into_iter().enumerate() {
            self.keys.push(key.clone());
            claims.add(key, (source.clone(), position), claim);
        }
    }
}
