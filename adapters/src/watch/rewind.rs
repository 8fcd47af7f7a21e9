//! Notices that the cluster's revision has gone backwards, as it does when etcd is restored.
//!
//! A watch that resumes from a version that the server has not reached stays open and silent
//! (kubernetes/kubernetes#107457), so only asking for the revision can tell.
//!
//! All of a supervisor's watches of one kind share a check. It asks with the rights and selectors of the watch
//! that opened last, and after a failure with those of the next. If it finds a rewind, they all list again.
//!
//! A check that keeps failing shows in health. When it works again they list too, as it may have missed a restore.
//! So does one that finds the same rewind twice: an API server that ran through the restore replays what was lost.

use super::{info::WatchInfo, timer::Timer};
use crate::object::Watchable;
use futures::{
    FutureExt, StreamExt,
    future::BoxFuture,
    stream::{self, BoxStream},
};
use kube_lockfree_core::{
    Error, ErrorKind, ResourceVersion, SnapshotMap, WatchId,
    ledger::{Incoming, raise},
};
use std::{
    collections::BTreeMap,
    ops::Bound::{Excluded, Unbounded},
    sync::{Arc, Mutex, MutexGuard, PoisonError, atomic::Ordering::Relaxed},
    task::{Context, Poll, Waker, ready},
    time::Duration,
};
use tokio::time::Instant;

const PATIENCE: Duration = Duration::from_secs(10);

/// Up to this share is taken off each period, so that caches which began together do not ask together.
const JITTER: f64 = 0.1;

/// So many failures in a row are reported.
const MOST_FAILURES: u32 = 3;

const REPLAYED: &str = "its storage may be behind the API server: watches bring what a restore has undone";

/// The error of each check that keeps failing.
pub(super) type CheckErrors = Arc<SnapshotMap<WatchId, Error>>;

/// It fails with no error where its watch fails too, as the watch reports that.
type Request = BoxFuture<'static, Result<ResourceVersion, Option<Error>>>;

/// Only the supervisor's task takes the lock, so it is never waited for.
pub(super) struct RewindCheck<K: Watchable>(Mutex<State<K>>);

struct State<K: Watchable> {
    period: Duration,
    watches: BTreeMap<WatchId, Arc<WatchInfo<K>>>,
    asker: Option<WatchId>,
    /// One that an object was seen in.
    namespace: Option<String>,
    /// The latest version that any list, event or check has shown.
    newest: Option<ResourceVersion>,
    /// What `newest` was at the last rewind.
    lost: Option<ResourceVersion>,
    answered_at: Option<Instant>,
    next_at: Option<Instant>,
    timer: Timer,
    /// The request under way, and `newest` when it was sent: later events may overtake its answer.
    request: Option<(Request, Option<ResourceVersion>)>,
    failures: u32,
    /// Its key among the errors.
    id: WatchId,
    errors: CheckErrors,
    driver: Waker,
}

impl<K: Watchable> RewindCheck<K> {
    /// The stream makes the requests, and yields at each answer. It ends when the check is dropped.
    pub(super) fn new(period: Duration, errors: CheckErrors) -> (Arc<Self>, BoxStream<'static, ()>) {
        let state = State {
            period,
            watches: BTreeMap::new(),
            asker: None,
            namespace: None,
            newest: None,
            lost: None,
            answered_at: None,
            next_at: None,
            timer: Timer::default(),
            request: None,
            failures: 0,
            id: WatchId::unique(),
            errors,
            driver: Waker::noop().clone(),
        };
        let check = Arc::new(Self(Mutex::new(state)));
        let driven = Arc::downgrade(&check);
        let answers = stream::poll_fn(move |cx| {
            driven.upgrade().map_or(Poll::Ready(None), |it| it.state().poll(cx).map(Some))
        });
        (check, answers.boxed())
    }

    fn state(&self) -> MutexGuard<'_, State<K>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(super) fn saw(&self, version: Option<ResourceVersion>) {
        raise(&mut self.state().newest, version);
    }

    pub(super) fn saw_object(&self, object: &impl Incoming) {
        let mut state = self.state();
        raise(&mut state.newest, object.identity().resource_version());
        if state.namespace.is_none() && !object.key().namespace.is_empty() {
            state.namespace = Some(object.key().namespace.into());
        }
    }

    pub(super) fn join(&self, id: WatchId, watch: &Arc<WatchInfo<K>>) {
        self.state().watches.insert(id, Arc::clone(watch));
    }

    /// The first watch to have listed starts the checks.
    pub(super) fn start(&self) {
        let mut state = self.state();
        if state.next_at.is_none() && state.request.is_none() {
            state.check_within(Duration::ZERO);
        }
    }

    pub(super) fn leave(&self, id: WatchId) {
        let mut state = self.state();
        state.watches.remove(&id);
        if state.watches.is_empty() {
            state.forget_failures();
        }
    }

    pub(super) fn ask_through(&self, id: WatchId) {
        self.state().asker = Some(id);
    }

    /// Leaves a request under way alone, or a watch that fails quickly could keep any from finishing.
    pub(super) fn check_within(&self, delay: Duration) {
        self.state().check_within(delay);
    }

    /// When the server has been silent for too long, for a watch that itself last heard from it at `heard_at`.
    pub(super) fn overdue_at(&self, heard_at: Instant) -> Option<Instant> {
        let state = self.state();
        state
            .answered_at
            .map_or(heard_at, |at| at.max(heard_at))
            .checked_add(state.period.saturating_add(PATIENCE))
    }
}

impl<K: Watchable> State<K> {
    fn check_within(&mut self, delay: Duration) {
        self.next_at = self.next_at.into_iter().chain(Instant::now().checked_add(delay)).min();
        self.driver.wake_by_ref();
    }

    fn poll(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        self.driver.clone_from(cx.waker());
        loop {
            if self.request.is_none() && self.timer.has_reached(self.next_at, cx) {
                self.next_at = None;
                self.send();
            }
            let Some((request, newest_then)) = &mut self.request else { return Poll::Pending };
            let (answer, newest_then) = (ready!(request.poll_unpin(cx)), newest_then.take());
            self.request = None;
            let period = self.period.saturating_sub(self.period.mul_f64(JITTER * fastrand::f64()));
            self.check_within(if answer.is_ok() { period } else { period.min(PATIENCE) });
            let revision = match answer {
                Ok(revision) => revision,
                Err(error) => {
                    self.on_failure(error);
                    continue;
                }
            };
            self.on_answer(revision, newest_then);
            return Poll::Ready(());
        }
    }

    fn on_answer(&mut self, revision: ResourceVersion, newest_then: Option<ResourceVersion>) {
        (self.answered_at, self.failures) = (Some(Instant::now()), 0);
        let asker = self.asker.and_then(|id| self.watches.get(&id)).cloned();
        if let Some(lost) = newest_then.filter(|newest| revision < *newest) {
            let is_replayed = self.lost.as_ref().is_some_and(|earlier| lost <= *earlier);
            match asker.filter(|_| is_replayed) {
                Some(watch) => self.report(Error::new(ErrorKind::Expired, &watch.name, REPLAYED)),
                None => self.forget_failures(),
            }
            (self.newest, self.lost) = (None, Some(lost));
            self.watches.values().for_each(|watch| watch.rewound.raise());
        } else if !asker.is_some_and(|watch| watch.is_failing.load(Relaxed))
            && self.errors.remove(&self.id).is_some()
        {
            self.watches.values().for_each(|watch| watch.relist());
        }
        raise(&mut self.newest, Some(revision));
    }

    fn report(&self, error: Error) {
        if self.errors.insert(self.id, error.clone()).is_none() {
            tracing::warn!(source = error.origin(), %error, "a restore may have been missed");
        }
    }

    fn on_failure(&mut self, error: Option<Error>) {
        self.asker = self.asker.and_then(|id| Some(*self.watches.range((Excluded(id), Unbounded)).next()?.0));
        let Some(error) = error else { return };
        if error.kind() == ErrorKind::NotFound {
            // The kind is gone, so each watch will list before it works again.
            return self.forget_failures();
        }
        self.failures = self.failures.saturating_add(1);
        if self.failures >= MOST_FAILURES {
            self.report(error);
        }
    }

    fn forget_failures(&mut self) {
        self.failures = 0;
        self.errors.remove(&self.id);
    }

    fn send(&mut self) {
        let chosen = self.asker.and_then(|id| self.watches.get_key_value(&id));
        let Some((id, watch)) = chosen.or(self.watches.first_key_value()) else { return };
        let (watch, namespace) = (Arc::clone(watch), self.namespace.clone());
        self.asker = Some(*id);
        let ask = async move {
            let server = watch.server.as_ref().ok_or(None)?;
            server.revision(namespace.as_deref(), PATIENCE).await.map_err(|(kind, reason)| {
                let message = format!("the check for a restore keeps failing: {reason}");
                let is_news = kind == ErrorKind::NotFound || !watch.is_failing.load(Relaxed);
                is_news.then(|| Error::new(kind, &watch.name, message))
            })
        };
        self.request = Some((ask.boxed(), self.newest.clone()));
    }
}

impl<K: Watchable> Drop for State<K> {
    fn drop(&mut self) {
        self.forget_failures();
        self.driver.wake_by_ref();
    }
}
