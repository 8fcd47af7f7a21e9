//! All that is known of one key.
//!
//! | an answer that is | is |
//! | --- | --- |
//! | the watched state | held |
//! | ahead of it | held, and checked until the watch catches up: a restore may undo it unseen |
//! | behind it only as the watch moved on meanwhile | given to those who asked before it did, and not held |
//! | behind it otherwise, or missing | asked for again a few times, and then a failure |
//! | a failure | given to readers unless an object is held, and asked for again |

use super::{Answer, Host, fetched::Row};
use crate::{
    Error,
    dependency::{Lease, WeakLease},
    ledger::{Held, Identity, ObjectKey},
    queue::Priority,
};
use std::{cmp::Ordering, mem, time::Duration};

/// Each setback in a row doubles the delay.
const SHORTEST_DELAY: Duration = Duration::from_millis(250);
const MOST_DOUBLINGS: u32 = 6;

/// Readers wait through this many answers that contradict the watch, which has usually caught up by then.
const MOST_CONTRADICTIONS: u32 = 3;

struct Fetched<H: Host> {
    uid: Box<str>,
    version: Box<str>,
    fingerprint: Option<u64>,
    outcome: Result<H::Object, Error>,
}

impl<H: Host> Fetched<H> {
    fn identity(&self) -> Identity<'_> {
        Identity { uid: &self.uid, version: &self.version, fingerprint: self.fingerprint }
    }
}

struct Request<H: Host> {
    /// The watched state when it was sent.
    asked_for: H::Watched,
    /// How many of the waiters had asked by then.
    early_waiters: usize,
}

pub(super) struct Slot<H: Host> {
    watched: H::Watched,
    /// Never behind `watched`.
    held: Option<Fetched<H>>,
    /// Of the last request, unless the watch has moved on since.
    failure: Option<Error>,
    pub(super) needs_recheck: bool,
    /// Oldest first.
    pub(super) waiters: Vec<H::Waiter>,
    lease: WeakLease,
    request: Option<Request<H>>,
    setbacks: u32,
    ask_again_at: Option<Duration>,
    free_at: Option<Duration>,
}

fn is_same(a: Identity<'_>, b: Identity<'_>) -> bool {
    !a.version.is_empty() && (a.uid, a.version) == (b.uid, b.version)
}

fn is_at_least(state: Identity<'_>, watched: Identity<'_>) -> bool {
    is_same(state, watched) || state.order(watched) == Some(Ordering::Greater)
}

impl<H: Host> Slot<H> {
    pub(super) fn new(watched: H::Watched) -> Self {
        Self {
            watched,
            held: None,
            failure: None,
            needs_recheck: false,
            waiters: Vec::new(),
            lease: WeakLease::default(),
            request: None,
            setbacks: 0,
            ask_again_at: None,
            free_at: None,
        }
    }

    fn is_still(&self, watched: &H::Watched) -> bool {
        self.watched.ptr_eq(watched) || is_same(self.watched.identity(), watched.identity())
    }

    fn is_ahead(&self) -> bool {
        self.held.as_ref().is_some_and(|held| !is_same(held.identity(), self.watched.identity()))
    }

    /// Takes the state that the watch shows now. If that is news, the watch wakes the readers.
    pub(super) fn follow(&mut self, watched: H::Watched) {
        let is_news = !self.is_still(&watched);
        let has_advanced = watched.identity().order(self.watched.identity()) != Some(Ordering::Less);
        self.watched = watched;
        if is_news {
            self.held.take_if(|held| !has_advanced || !is_at_least(held.identity(), self.watched.identity()));
            self.failure = None;
            if !self.is_ahead() {
                (self.setbacks, self.ask_again_at) = (0, None);
            }
        }
    }

    pub(super) fn take(&mut self, key: &ObjectKey, answer: Answer<'_, H>, host: &mut H) {
        let Some(Request { asked_for, early_waiters }) = self.request.take() else { return };
        let has_moved_on = !self.is_still(&asked_for);
        let contradiction = match answer {
            Answer::Found(identity, outcome) => {
                // A server's answer is current, so only its version can show that it is not.
                let serves_the_early = is_at_least(identity, asked_for.identity())
                    || identity.order(asked_for.identity()).is_none();
                if is_at_least(identity, self.watched.identity()) || serves_the_early && !has_moved_on {
                    return self.hold(identity, outcome, host);
                }
                if serves_the_early {
                    self.needs_recheck = true;
                    return self.reply(key, early_waiters, &outcome, host);
                }
                host.outdated(key)
            }
            Answer::Missing(error) => error,
            Answer::Failed(error) => return self.fail(error, host),
        };
        if self.setbacks >= MOST_CONTRADICTIONS {
            return self.fail(contradiction, host);
        }
        self.needs_recheck = true;
        self.back_off(host);
    }

    fn hold(&mut self, identity: Identity<'_>, outcome: Result<H::Object, Error>, host: &mut H) {
        let Identity { uid, version, fingerprint } = identity;
        let is_confirmed =
            self.held.as_ref().is_some_and(|held| held.fingerprint.is_some_and(|it| Some(it) == fingerprint));
        let had_failed = self.failure.take().is_some();
        if !is_confirmed {
            if let Err(error) = &outcome {
                host.report(error);
            }
            let old =
                self.held.replace(Fetched { uid: uid.into(), version: version.into(), fingerprint, outcome });
            if (old.is_some() || had_failed)
                && let Some(lease) = mem::take(&mut self.lease).upgrade()
            {
                host.wake(lease.void());
            }
        }
        if self.is_ahead() {
            self.back_off(host);
        } else {
            self.setbacks = 0;
        }
    }

    pub(super) fn fail(&mut self, error: Error, host: &mut H) {
        host.report(&error);
        (self.failure, self.needs_recheck) = (Some(error), true);
        self.back_off(host);
    }

    fn back_off(&mut self, host: &H) {
        self.ask_again_at = Some(host.now() + SHORTEST_DELAY * (1 << self.setbacks.min(MOST_DOUBLINGS)));
        self.setbacks = self.setbacks.saturating_add(1);
    }

    fn reply(&mut self, key: &ObjectKey, waiters: usize, outcome: &Result<H::Object, Error>, host: &mut H) {
        if waiters > 0 {
            let lease: Lease = self.lease.upgrade().unwrap_or_else(|| host.lease(key));
            self.lease = lease.downgrade();
            for waiter in self.waiters.drain(..waiters) {
                host.reply(waiter, Some((outcome.clone(), lease.clone())));
            }
            if let Some(request) = &mut self.request {
                request.early_waiters = 0;
            }
        }
    }

    /// Answers whoever can be answered, and lets time take effect. Says whether the slot is still of use.
    pub(super) fn settle(&mut self, key: &ObjectKey, grace: Duration, host: &mut H) -> bool {
        let held = self.held.as_ref().map(|held| held.outcome.clone());
        if let Some(outcome) = held.or_else(|| self.failure.clone().map(Err)) {
            self.reply(key, self.waiters.len(), &outcome, host);
        }
        let now = host.now();
        self.ask_again_at.take_if(|at| *at <= now);
        if self.is_read() {
            self.free_at = None;
            return true;
        }
        // What nobody reads is not worth a request.
        let is_unproven = self.is_unproven() && self.ask_again_at.is_none() && self.request.is_none();
        !is_unproven && now < *self.free_at.get_or_insert(now.saturating_add(grace))
    }

    fn is_read(&self) -> bool {
        !self.waiters.is_empty() || self.lease.is_held()
    }

    fn is_unproven(&self) -> bool {
        self.failure.is_some() || self.held.is_some() && self.needs_recheck || self.is_ahead()
    }

    /// `None` unless a request should be sent now.
    pub(super) fn priority(&self) -> Option<Priority> {
        let is_free = self.request.is_none() && self.ask_again_at.is_none();
        let check = (self.lease.is_held() && self.is_unproven()).then_some(Priority::Low);
        if self.waiters.is_empty() { check } else { Some(Priority::High) }.filter(|_| is_free)
    }

    pub(super) fn send(&mut self, key: &ObjectKey, host: &mut H) {
        self.waiters.retain(|waiter| !H::has_left(waiter));
        if self.priority().is_some() {
            self.request =
                Some(Request { asked_for: self.watched.clone(), early_waiters: self.waiters.len() });
            self.needs_recheck = false;
            host.fetch(key, self.setbacks);
        }
    }

    pub(super) fn has_a_request(&self) -> bool {
        self.request.is_some()
    }

    pub(super) fn deadline(&self) -> Option<Duration> {
        self.ask_again_at.into_iter().chain(self.free_at).min()
    }

    /// Leaves it empty, with nothing to do.
    pub(super) fn close(&mut self, key: &ObjectKey, host: &mut H) {
        if self.request.take().is_some() {
            host.cancel(key);
        }
        self.waiters.drain(..).for_each(|waiter| host.reply(waiter, None));
        (self.held, self.failure, self.ask_again_at, self.free_at) = (None, None, None, None);
    }

    /// Its row in `FetchedObjects`, and its error.
    pub(super) fn shown(&self) -> (Option<Row<H>>, Option<&Error>) {
        let outcome = self.held.as_ref().map(|held| &held.outcome);
        let row = outcome.map(|outcome| (self.watched.clone(), outcome.clone(), self.lease.clone()));
        (row, outcome.and_then(|outcome| outcome.as_ref().err()).or(self.failure.as_ref()))
    }
}
