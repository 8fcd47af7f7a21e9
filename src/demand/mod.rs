//! Which objects to fetch and to hold, where a watch shows only their identities.
//!
//! A [`Demand`] has one owner, and does no I/O: its [`Host`] does. Readers on any thread look at its [`FetchedObjects`].
//!
//! # A read
//!
//! 1. The reader depends on the object's *watched* state, and reads that.
//! 2. If `FetchedObjects` has an object for that very state, under a live lease, it takes both. Otherwise it
//!    [asks](Demand::ask), and is given an outcome and a lease.
//! 3. It [keeps](crate::dependency::Reads::keep) the lease. If that is void, it asks again.
//!
//! # Invariants
//!
//! - No reader is given an object older than the watched state that it read.
//! - An outcome changes in one of two ways, and each wakes its readers: the watched state changes, or the lease is
//!   voided.
//! - While a lease lives, an outcome that the watch does not vouch for is asked for again: a failure, an object
//!   that is ahead of the watch, and one that a relist may have outdated.
//! - A key has at most one request under way, and nothing is kept for a key that the watch does not show.

mod fetched;
mod slot;
mod turns;

pub use fetched::FetchedObjects;

use crate::{
    Error, ErrorKind,
    dependency::Lease,
    ledger::{Held, Identity, ObjectKey},
    monitor::Pending,
    plain::{Map, Trim},
    queue::{Priority, Queue},
    table::Term,
};
use slot::Slot;
use std::{sync::Arc, time::Duration};
use turns::Turns;

/// What a reader is given: `None` if the watch no longer shows the object.
pub type Reply<H> = Option<(Result<<H as Host>::Object, Error>, Lease)>;

/// The watch, the server, the clock and the readers.
pub trait Host: Sized {
    /// One state as the watch shows it.
    type Watched: Held + Send + Sync + 'static;
    /// A handle to a whole object.
    type Object: Clone + Send + Sync + 'static;
    /// A reader that has asked.
    type Waiter;

    /// What the watch shows now.
    fn watched(&self, key: &ObjectKey) -> Option<Self::Watched>;
    /// The time since any fixed instant.
    fn now(&self) -> Duration;
    /// Sends a request, whose result goes to [`Demand::answer`]. It follows `setbacks` in a row.
    fn fetch(&mut self, key: &ObjectKey, setbacks: u32);
    /// Abandons a request, unless its result is being passed on. Afterwards it must not be.
    fn cancel(&mut self, key: &ObjectKey);
    /// The error for a server that keeps answering with an older state than the watched one.
    fn outdated(&self, key: &ObjectKey) -> Error;
    /// The error for a key that is not asked for, as the requests of its namespace keep failing.
    fn stalled(&self, key: &ObjectKey) -> Error;

    /// Hears of each error that readers will get, or that kept a held object from being checked.
    fn report(&mut self, error: &Error);
    /// A new lease, whose release leads to a [`Demand::review`] of `key`.
    fn lease(&self, key: &ObjectKey) -> Lease;
    /// Has the readers of a voided lease woken.
    fn wake(&mut self, lease: Term);
    /// Answers a reader.
    fn reply(&mut self, waiter: Self::Waiter, reply: Reply<Self>);
    /// Whether a reader has stopped waiting.
    fn has_left(waiter: &Self::Waiter) -> bool;
}

/// What came of a request.
#[expect(missing_debug_implementations, reason = "it holds an object")]
pub enum Answer<'a, H: Host> {
    /// The server has this state, which may not decode.
    Found(Identity<'a>, Result<H::Object, Error>),
    /// The server says that there is no such object. Only the watch is trusted to know that.
    Missing(Error),
    /// The request failed.
    Failed(Error),
}

/// Shares requests among readers, bounds them, and holds their results for as long as they are read.
pub struct Demand<H: Host> {
    /// What it works through.
    pub host: H,
    fetched: Arc<FetchedObjects<H>>,
    slots: Map<ObjectKey, Slot<H>>,
    turns: Turns,
    /// Each key that has a deadline, delayed until then.
    deadlines: Queue<ObjectKey>,
    grace: Duration,
}

impl<H: Host> Demand<H> {
    /// At most `most_requests` are under way at once. An object that nobody reads stays for `grace`.
    pub fn new(host: H, most_requests: usize, grace: Duration) -> Self {
        Self {
            host,
            fetched: Arc::default(),
            slots: Map::default(),
            turns: Turns::new(most_requests),
            deadlines: Queue::new(),
            grace,
        }
    }

    /// What readers look at before they ask.
    pub fn fetched(&self) -> &Arc<FetchedObjects<H>> {
        &self.fetched
    }

    /// Every key that something is held or wanted for.
    pub fn keys(&self) -> impl Iterator<Item = &ObjectKey> {
        self.slots.keys()
    }

    /// Replies to `waiter`, now or after a request.
    pub fn ask(&mut self, key: &ObjectKey, waiter: H::Waiter) {
        let Some(watched) = self.host.watched(key) else {
            self.host.reply(waiter, None);
            return self.review(key);
        };
        self.slots.entry(key.clone()).or_insert_with(|| Slot::new(watched)).waiters.push(waiter);
        self.review(key);
    }

    /// Looks at a key again, because the watch shows another state of it or its lease was released.
    pub fn review(&mut self, key: &ObjectKey) {
        self.edit(key, |_, _| {});
    }

    /// Has a held object checked against the server. One version can stand for other contents after a relist, and
    /// the watch does not see those.
    pub fn recheck(&mut self, key: &ObjectKey) {
        self.edit(key, |slot, _| slot.needs_recheck = true);
    }

    /// Takes the result of the request for `key`.
    pub fn answer(&mut self, key: &ObjectKey, answer: Answer<'_, H>) {
        self.turns.on_answer(key, matches!(answer, Answer::Failed(_)), self.host.now());
        self.edit(key, |slot, host| slot.take(key, answer, host));
    }

    /// A fetch that has failed, and will be sent again. One whose object does not deserialize is not.
    pub fn pending(&self) -> Option<Pending> {
        let errors = self.fetched.errors();
        let error =
            errors.values().find(|it| !matches!(it.kind(), ErrorKind::Undecodable | ErrorKind::Panicked))?;
        Some(Pending::Server(format!("a fetch fails: {error}")))
    }

    /// When [`Self::on_time`] has something to do next.
    pub fn next_deadline(&self) -> Option<Duration> {
        if self.deadlines.depth() > 0 { Some(Duration::ZERO) } else { self.deadlines.next_deadline() }
    }

    /// Deals with one deadline that has passed, and says whether there was one.
    pub fn on_time(&mut self) -> bool {
        self.deadlines.advance(self.host.now());
        self.deadlines.take_done().inspect(|key| self.review(key)).is_some()
    }

    fn edit(&mut self, key: &ObjectKey, edit: impl FnOnce(&mut Slot<H>, &mut H)) {
        self.settle(key, edit);
        while let Some(key) = self.turns.next() {
            self.settle(&key, |slot, host| slot.send(&key, host));
        }
        // Readers who waited behind requests that keep failing would hold their controller's slots for nothing.
        while let Some(key) = self.turns.stalled_beside(key) {
            self.settle(&key, |slot, host| slot.fail(host.stalled(&key), host));
        }
    }

    /// Brings a slot in line with the watch, edits it, and acts on what it has become.
    fn settle(&mut self, key: &ObjectKey, edit: impl FnOnce(&mut Slot<H>, &mut H)) {
        let Some(slot) = self.slots.get_mut(key) else { return };
        let had_a_request = slot.has_a_request();
        let is_kept = self.host.watched(key).is_some_and(|watched| {
            slot.follow(watched);
            edit(slot, &mut self.host);
            slot.settle(key, self.grace, &mut self.host)
        });
        if !is_kept {
            slot.close(key, &mut self.host);
        }
        self.fetched.show(key, slot.shown());
        let now = self.host.now();
        self.turns.update(key, [had_a_request, slot.has_a_request()], slot.priority(), now);
        self.deadlines.forget(key);
        if let Some(deadline) = slot.deadline() {
            self.deadlines.advance(now);
            self.deadlines.add_after(key.clone(), Priority::Normal, deadline.saturating_sub(now));
        }
        if !is_kept {
            self.slots.remove(key);
            self.slots.trim();
        }
    }
}

impl<H: Host> Drop for Demand<H> {
    /// A reader may hold on to what was fetched, which nothing would keep current.
    fn drop(&mut self) {
        self.fetched.clear();
    }
}

opaque_debug!(Demand<H: Host>, keys: |it| it.slots.len());
