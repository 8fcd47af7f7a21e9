//! What the one writer of a mirror or of a derived collection does besides setting rows.

use super::{
    Table,
    commit::Commit,
    staged::{Staged, WRITES_IN_A_STEP},
    update::Update,
};
use crate::{
    CauseKind, Equivalent, Error, ErrorKind,
    coverage::{Coverage, CoverageChange, WatchChange, WatchId},
    latch::Latch,
    runtime::Runtime,
};
use futures::StreamExt;
use std::{borrow::Borrow, hash::Hash, sync::Arc};

impl<K, V, T> Table<K, V, T>
where
    K: Hash + Eq + Clone + Send + Sync + 'static,
    V: Borrow<T> + Clone + Send + Sync + 'static,
    T: 'static,
{
    /// Makes all of `commit` visible in one step. While it prepares a large one, it pauses between slices.
    ///
    /// Any other write of rows makes it prepare again, so it suits a table with one writer.
    pub async fn commit<R: Runtime>(&self, commit: Commit<K, V>) {
        let writes = commit.len();
        if writes <= WRITES_IN_A_STEP {
            return self.commit_now(commit);
        }
        let lists = self.lists_ended_by(&commit);
        let mut staged = Staged::new(self, commit);
        while !staged.advance(self) {
            R::pause().await;
        }
        self.announce(lists);
        R::discard(staged, writes);
    }

    /// Commits a change of one of a mirror's watches.
    pub fn change_watch(&self, watch: WatchId, change: WatchChange) {
        self.commit_now(Commit { watch: Some((watch, change)), ..Commit::default() });
    }

    /// Passes a notice on to the subscribers, in order with the other updates.
    pub fn notify(&self, notice: Update<K, V>) {
        self.commit_now(Commit { notices: vec![notice], ..Commit::default() });
    }

    /// Gives `error` to the row under `key`, if that has none, and its value is still the one that `is_bad`.
    pub fn fail_row<Q>(&self, key: &Q, is_bad: impl Fn(&V) -> bool, error: &Error)
    where
        Q: Hash + Equivalent<K> + ?Sized,
    {
        let has_failed = self.feed.write(|state| {
            let row =
                state.get_key_value(key).filter(|(_, value)| is_bad(value) && state.error(key).is_none());
            let Some((key, value)) = row else { return (None, false) };
            let mut commit = Commit { notices: vec![Update::Failed(error.clone())], ..Commit::default() };
            commit.set_error(key.clone(), Some(state.error_of_value(error.clone(), value)));
            (state.after(&commit), true)
        });
        if has_failed {
            tracing::warn!(source = error.origin(), %error, "object skipped");
        }
    }

    /// [Stops](Self::stop) the table named `name` as its task ends: because of a `fault`, or else with its runtime.
    pub fn stop_with_task(&self, name: &Arc<str>, fault: Option<&str>) {
        let reason = fault.unwrap_or("its runtime shut down");
        let error = Error::new(ErrorKind::Stopped, name, format!("it has stopped: {reason}"));
        // A runtime shuts down whenever a program exits, which is nothing to raise an alarm for.
        if fault.is_some() {
            tracing::error!(source = %name, %error, "collection stopped");
        }
        self.stop(error);
    }

    /// Says that the table will never change again, and ends every subscription. The rows stay readable, but every
    /// tracked read fails with `error`.
    pub fn stop(&self, error: Error) {
        let notices = vec![Update::Coverage(CoverageChange::for_all(CauseKind::Failure))];
        self.commit_now(Commit { stop: Some(error), notices, ..Commit::default() });
        self.announce(Some(self.read(|state| state.coverage().lists(None))));
        self.feed.close();
    }

    pub(super) fn commit_now(&self, commit: Commit<K, V>) {
        let lists = self.lists_ended_by(&commit);
        self.feed.write_fairly(move |state, _| (state.after(&commit), ()));
        self.announce(lists);
    }

    /// `None` if `commit` cannot change whether the table is ready.
    fn lists_ended_by(&self, commit: &Commit<K, V>) -> Option<Vec<Latch>> {
        self.read(|state| match (&commit.watch, &commit.derived) {
            (Some((_, WatchChange::Failing(..) | WatchChange::Present)), _) => None,
            (Some((watch, _)), _) => Some(state.coverage().lists(Some(*watch))),
            (None, Some((coverage, _))) => {
                (coverage.is_ready() != state.coverage().is_ready()).then(Vec::new)
            }
            (None, None) => None,
        })
    }

    /// After the commit, so that whoever wakes finds it.
    fn announce(&self, lists: Option<Vec<Latch>>) {
        if let Some(lists) = lists {
            lists.iter().for_each(Latch::release);
            self.readiness.update(|()| Some(((), vec![()])));
        }
    }
}

impl<K, V, T> Table<K, V, T> {
    /// Waits until the table is ready, which it then stays. A plain one always is. A mirror is once each of its watches
    /// has listed or [lapsed](crate::coverage::Standing), and one has listed.
    ///
    /// # Errors
    /// [`ErrorKind::Stopped`] if it has stopped.
    pub async fn ready(&self) -> Result<(), Error> {
        self.wait_until(Coverage::is_ready).await
    }

    /// As [`Self::ready`], but it also waits for the watches that were added since.
    ///
    /// # Errors
    /// As for [`Self::ready`].
    pub async fn listed(&self) -> Result<(), Error> {
        self.wait_until(Coverage::is_settled).await
    }

    async fn wait_until(&self, holds: fn(&Coverage) -> bool) -> Result<(), Error> {
        let mut changes = None;
        loop {
            match self.read(|state| (state.coverage().stopped().cloned(), holds(state.coverage()))) {
                (Some(error), _) => return Err(error),
                (None, true) => return Ok(()),
                // The first event comes at once, so the check is repeated after subscribing.
                (None, false) => {
                    changes.get_or_insert_with(|| self.readiness.subscribe_with_limit(0)).next().await
                }
            };
        }
    }
}
