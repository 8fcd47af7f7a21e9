//! Everything that can change in a table in one step.

use super::{
    edit::Write,
    errors::RowError,
    row::Row,
    rows::Rows,
    snapshot::{Basis, TableSnapshot},
    update::Update,
};
use crate::{
    Error,
    coverage::{Coverage, WatchChange, WatchId},
    plain::Map,
};
use derive_where::derive_where;
use std::{borrow::Borrow, hash::Hash, sync::Arc};

/// For each commit, so that an index which fails on many rows floods neither the log nor the subscribers.
pub(crate) const MOST_REPORTED: usize = 10;

/// Changes of rows, of their errors and of the coverage, for [`Table::commit`](super::Table::commit).
#[derive_where(Default)]
pub struct Commit<K, V> {
    /// In order and never merged: a row that came and went must still be reported.
    pub(super) rows: Vec<Write<K, V>>,
    /// `None` lifts an error.
    pub(super) errors: Map<K, Option<RowError>>,
    pub(super) watch: Option<(WatchId, WatchChange)>,
    pub(super) stop: Option<Error>,
    /// A derived collection's next coverage, and what its next state follows from.
    pub(crate) derived: Option<(Coverage, Arc<Basis>)>,
    pub(crate) notices: Vec<Update<K, V>>,
}

impl<K: Hash + Eq, V> Commit<K, V> {
    /// Sets a row, or for `None` removes it. Either lifts its error.
    pub fn set(&mut self, key: K, value: Option<V>) {
        if !self.errors.is_empty() {
            self.errors.remove(&key);
        }
        self.rows.push((key, value));
    }

    /// Sets a key's error, or for `None` lifts it. Its row stays as it is, for those who can do with an outdated one.
    pub fn set_error(&mut self, key: K, error: Option<RowError>) {
        self.errors.insert(key, error);
    }

    /// Changes one of a mirror's watches. A commit has room for one such change, which comes after its rows.
    pub fn change_watch(&mut self, watch: WatchId, change: WatchChange) {
        self.watch = Some((watch, change));
    }

    /// Passes a notice on to the subscribers, after the other updates.
    pub fn notify(&mut self, notice: Update<K, V>) {
        self.notices.push(notice);
    }
}

impl<K, V> Commit<K, V> {
    /// The number of rows that it sets or removes.
    #[must_use]
    pub fn len(&self) -> usize {
        self.rows.len()
    }

    /// Whether it would change nothing.
    #[must_use]
    pub fn is_empty(&self) -> bool {
        self.rows.is_empty() && self.errors.is_empty() && self.notices.is_empty() && !self.changes_coverage()
    }

    fn changes_coverage(&self) -> bool {
        self.watch.is_some() || self.stop.is_some() || self.derived.is_some()
    }
}

impl<K, V, T> TableSnapshot<K, V, T>
where
    K: Hash + Eq + Clone + 'static,
    V: Borrow<T> + Clone + Send + Sync + 'static,
    T: 'static,
{
    /// The state that writes in place begin from. `None` while a row has an error, as a write may have to lift that.
    pub(super) fn opened(&self) -> Option<Self> {
        let rows = self.status.errors.is_empty().then(|| self.rows.opened())??;
        Some(Self { rows, edition: self.edition + 1, ..self.clone() })
    }

    /// The next state and the updates that lead to it, or `None` if `commit` changes nothing.
    pub(super) fn after(
        &self,
        commit: &Commit<K, V>,
    ) -> Option<(Self, impl Iterator<Item = Update<K, V>> + use<K, V, T>)> {
        let (rows, changes) = self.rows.applied(&commit.rows);
        let changed = changes.iter().flatten().count();
        let (next, updates) = self.with_rows(rows, changed, commit);
        let updates = changes.into_iter().flatten().map(Update::Row).chain(updates);
        (next.edition > self.edition || commit.changes_coverage()).then_some((next, updates))
    }

    /// Does the rest of `commit`, whose writes have given `rows` by so many changes, and returns the further updates.
    pub(super) fn with_rows(
        &self,
        rows: Rows<K, V>,
        changes: usize,
        commit: &Commit<K, V>,
    ) -> (Self, Vec<Update<K, V>>) {
        let mut next = Self { rows, status: Arc::clone(&self.status), basis: self.basis.clone(), ..*self };
        let mut updates = next.edit_errors(commit);
        if let Some((watch, change)) = &commit.watch {
            let changes = Arc::make_mut(&mut next.status).coverage.change_watch(*watch, change);
            updates.extend(changes.into_iter().map(Update::Coverage));
        }
        if let Some(error) = &commit.stop {
            Arc::make_mut(&mut next.status).coverage.stop(error);
        }
        if let Some((coverage, basis)) = &commit.derived {
            Arc::make_mut(&mut next.status).coverage = coverage.clone();
            next.basis = Some(Arc::clone(basis));
        }
        updates.extend(commit.notices.iter().cloned());
        next.edition += (changes + updates.len()) as u64;
        (next, updates)
    }

    fn edit_errors(&mut self, commit: &Commit<K, V>) -> Vec<Update<K, V>> {
        let may_matter = !self.status.errors.is_empty() || self.rows.may_have_failed;
        let written = commit.rows.iter().take_while(|_| may_matter).map(|(key, _)| key);
        let lifted = written.filter(|key| !commit.errors.contains_key(*key)).map(|key| (key, &None));
        let mut writes: Vec<Write<K, RowError>> = Vec::new();
        let mut found: Vec<Update<K, V>> = Vec::new();
        for (key, given) in lifted.chain(&commit.errors) {
            let error = given.clone().or_else(|| self.index_failure(key));
            if self.status.errors.differs(key, error.as_ref()) {
                if let Some(error) = error.as_ref().filter(|_| given.is_none() && found.len() < MOST_REPORTED)
                {
                    tracing::warn!(source = error.error().origin(), error = %error.error(), "row not indexed");
                    found.push(Update::Failed(error.error().clone()));
                }
                writes.push((key.clone(), error));
            }
        }
        if writes.is_empty() {
            return Vec::new();
        }
        let changes =
            Arc::make_mut(&mut self.status).errors.apply(&writes, |key| self.rows.row(key).map(Row::terms));
        changes.into_iter().map(|change| Update::Error(Arc::new(change))).chain(found).collect()
    }

    /// A row keeps only the fact that an index has failed on it, so they are run again for the error.
    fn index_failure(&self, key: &K) -> Option<RowError> {
        let row = self.rows.row(key).filter(|row| row.has_failed())?;
        Some(
            self.error_of_value(
                self.rows.indexers.add_terms(0, key, &row.value, &mut Vec::new())?,
                &row.value,
            ),
        )
    }

    pub(super) fn error_of_value(&self, error: Error, value: &V) -> RowError {
        match (self.facts_of, value.clone()) {
            (Some(facts_of), value) => RowError::with_facts(error, move |add| facts_of(value.borrow(), add)),
            (None, _) => error.into(),
        }
    }
}

opaque_debug!(Commit<K, V>, rows: |it| it.len());
