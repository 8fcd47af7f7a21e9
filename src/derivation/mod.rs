//! A table that is a function of each row of a source, and is computed again only where its reads have changed.
//!
//! A derivation has one owner, who does no more than run the function and move data, in *rounds*:
//!
//! 1. It passes each change of the source to [`Derivation::request`], and each change of anything that the function
//!    has read to the [dependencies](Derivation::dependencies).
//! 2. It runs the function for each source row that is then [due](Derivation::next_due), on the current state of the
//!    inputs, and [records](Derivation::record) the result. Each row of a result is a *claim* on its key.
//! 3. It [resolves](Derivation::resolve) each key whose claims were touched, and publishes the differences in one
//!    commit.
//!
//! # Invariants
//!
//! - The function reads by the protocol of [`Dependencies`], and the owner subscribes to the source before it reads
//!   that. So a result is current, or its source row is due in a later round.
//! - Nothing becomes due during step 2. So a round ends, and runs the function at most once for each source row.
//! - What a key shows depends only on its claims, and not on their order of arrival.
//! - A run that fails leaves its claims as they were, and marks them with its error.

mod claims;

use crate::{
    dependency::{Dependencies, Reads, Recorder},
    plain::{Map, Trim},
};
use claims::{Claim, Claims};
use smallvec::SmallVec;
use std::{fmt, hash::Hash, mem, sync::Arc};

/// Stands for a source row as a reader, whatever the type of its key. None is used twice.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct RowId(u64);

/// What a run of the function came to.
#[derive(Debug)]
pub enum Outcome<K, V, E> {
    /// These are the source row's rows. An error says that it is itself in doubt.
    Gave(Vec<(K, Arc<V>)>, Option<E>),
    /// Its rows stay. If it has none, this key is reserved for it, so that a reader of the key meets the error.
    Failed(E, Option<K>),
    /// There is no such source row.
    Gone,
}

/// What a key must show.
#[derive(Debug)]
pub struct Resolved<'a, S, V, E> {
    /// `None` if that is what it shows already, and `Some(None)` if its row must go.
    pub write: Option<Option<Arc<V>>>,
    /// Why its row, or the lack of one, may be outdated.
    pub doubt: Option<&'a E>,
    /// The source row that wins it and the runner-up, if it has several claims.
    pub rivals: Option<[&'a S; 2]>,
}

struct SourceRow<K, E> {
    id: RowId,
    /// Those that it claims, in the order of its result.
    keys: SmallVec<[K; 1]>,
    error: Option<Box<E>>,
}

/// The state behind rows `(K, V)` that are computed from source rows with keys `S`, or fail with `E`.
pub struct Derivation<S, K, V, E> {
    dependencies: Dependencies<RowId>,
    recorder: Recorder<RowId>,
    rows: Map<S, SourceRow<K, E>>,
    /// With the round in which each last ran. The dependencies do not know that of a row that reads nothing.
    sources: Map<RowId, (S, u64)>,
    round: u64,
    next_id: u64,
    claims: Claims<S, K, V>,
}

impl<S: Hash + Ord + Clone, K: Hash + Eq + Clone, V: PartialEq, E: PartialEq> Derivation<S, K, V, E> {
    /// Where the changes of the inputs go.
    pub fn dependencies(&mut self) -> &mut Dependencies<RowId> {
        &mut self.dependencies
    }

    /// Makes a source row due, as it was added, changed or removed.
    pub fn request(&mut self, source: S) {
        let row = self.rows.entry(source).or_insert_with_key(|source| {
            let id = RowId(self.next_id);
            self.next_id += 1;
            self.sources.insert(id, (source.clone(), 0));
            SourceRow { id, keys: SmallVec::new(), error: None }
        });
        self.dependencies.request([row.id]);
    }

    /// Makes every known source row due, as changes were missed.
    pub fn request_all(&mut self) {
        self.dependencies.wake_all(Vec::from_iter(self.sources.keys().copied()).into_iter());
    }

    /// Makes due each source row whose last outcome had an error that `may_pass`.
    pub fn request_failed(&mut self, may_pass: impl Fn(&E) -> bool) {
        let failed = self.rows.values().filter(|row| row.error.as_deref().is_some_and(&may_pass));
        self.dependencies.request(failed.map(|row| row.id));
    }

    /// Whether this source row's last outcome had an error.
    pub fn has_failed(&self, source: &S) -> bool {
        self.rows.get(source).is_some_and(|row| row.error.is_some())
    }

    /// A source row to run the function for, and what the function must read through. `None` ends step 2.
    pub fn next_due(&mut self) -> Option<(S, Reads<RowId>)> {
        loop {
            let Some(id) = self.dependencies.next_due() else {
                self.round += 1;
                return None;
            };
            if let Some((source, last_round)) = self.sources.get_mut(&id)
                && mem::replace(last_round, self.round) != self.round
            {
                return Some((source.clone(), self.recorder.begin(id)));
            }
        }
    }

    /// Ends the run for `source`. If that changes its error, the result has the new one.
    pub fn record(&mut self, source: &S, outcome: Outcome<K, V, E>) -> Option<Option<&E>> {
        let (given, error) = match outcome {
            Outcome::Gave(given, error) => (Ok(given), error),
            Outcome::Failed(error, reserved) => (Err(reserved), Some(error)),
            Outcome::Gone => return self.remove(source).map(|_| None),
        };
        let row = self.rows.get_mut(source)?;
        self.dependencies.finish(&row.id);
        match given {
            Ok(given) => {
                row.claim(&mut self.claims, source, given.into_iter().map(|(key, it)| (key, Some(it))))
            }
            Err(reserved) if row.keys.is_empty() => {
                row.claim(&mut self.claims, source, reserved.map(|key| (key, None)))
            }
            Err(_) => self.claims.touched.extend(row.keys.iter().cloned()),
        }
        let earlier = mem::replace(&mut row.error, error.map(Box::new));
        (earlier != row.error).then_some(row.error.as_deref())
    }

    /// Returns the error that it had.
    fn remove(&mut self, source: &S) -> Option<Box<E>> {
        let mut row = self.rows.remove(source)?;
        row.claim(&mut self.claims, source, []);
        self.dependencies.forget(&row.id);
        self.sources.remove(&row.id);
        self.rows.trim();
        self.sources.trim();
        row.error
    }

    /// The keys to [resolve](Self::resolve), once each.
    pub fn take_touched(&mut self) -> impl Iterator<Item = K> + use<S, K, V, E> {
        mem::take(&mut self.claims.touched).into_iter()
    }

    /// `shown` is the value that `key` has now.
    pub fn resolve(&mut self, key: &K, shown: Option<&Arc<V>>) -> Resolved<'_, S, V, E> {
        let Some(claimants) = self.claims.of(key) else {
            return Resolved { write: shown.map(|_| None), doubt: None, rivals: None };
        };
        let ((winner, _), value) = &mut claimants.winner;
        let is_shown = match (&*value, shown) {
            // By address too, as a value that holds a NaN does not equal itself.
            (Some(value), Some(shown)) => Arc::ptr_eq(value, shown) || value == shown,
            (value, shown) => value.is_none() && shown.is_none(),
        };
        if is_shown {
            // So that the value is not held twice.
            *value = shown.cloned();
        }
        let winner = &*winner;
        Resolved {
            write: (!is_shown).then(|| value.clone()),
            doubt: self.rows.get(winner).and_then(|row| row.error.as_deref()),
            rivals: claimants.losers.keys().next().map(|(loser, _)| [winner, loser]),
        }
    }
}

impl<K: Hash + Eq + Clone, E> SourceRow<K, E> {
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

impl<S: Ord, K: Hash + Eq + Clone, V, E> Default for Derivation<S, K, V, E> {
    fn default() -> Self {
        let (dependencies, rows, sources) = (Dependencies::new(), Map::default(), Map::default());
        Self {
            recorder: dependencies.recorder(),
            dependencies,
            rows,
            sources,
            round: 1,
            next_id: 0,
            claims: Claims::new(),
        }
    }
}

impl<S, K, V, E> fmt::Debug for Derivation<S, K, V, E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Derivation").field("source_rows", &self.rows.len()).finish_non_exhaustive()
    }
}
