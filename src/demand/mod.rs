//! Which objects to fetch and to hold, where a watch shows only their identities. It serves `kube-lockfree` alone,
//! and may change in any release.
//!
//! A [`Demand`] has one owner, and does no I/O: its [`Host`] does. Readers on any thread look at its [`Shelf`].
//!
//! # A read
//!
//! 1. The reader depends on the object's *watched* state, and reads that.
//! 2. If the shelf has an object for that very state, under a live lease, it takes both. Otherwise it
//!    [asks](Demand::ask), and is given an outcome and a lease.
//! 3. It [keeps](crate::dependency::Reads::keep) the lease. If that is void, it asks again.
//!
//! # Invariants
//!
//! - No reader is given an object older than the watched state that it read.
//! - An outcome changes in one of two ways, and each wakes its readers: the watched state changes, or the lease is
//!   voided.
//! - While a lease lives, an outcome that the watch does not vouch for is asked for again: a failure, an object
//!   that is ahead of the watch, and one that a relist has put in doubt.
//! - A key has at most one request under way, and nothing is kept for a key that the watch does not show.

mod schedule;
mod shelf;
mod slot;

pub use shelf::Shelf;

use crate::{
    dependency::Lease,
    ledger::{Held, Identity, ObjectKey},
    plain::{Map, Trim},
    table::Term,
};
use schedule::Schedule;
use slot::Slot;
use std::{fmt, sync::Arc, time::Duration};

/// What a reader is given: `None` if the watch no longer shows the object.
pub type Reply<H> = Option<(Result<<H as Host>::Object, <H as Host>::Error>, Lease)>;

/// The watch, the server, the clock and the readers.
pub trait Host: Sized {
    /// One state as the watch shows it.
    type Watched: Held + Send + Sync + 'static;
    /// A handle to a whole object.
    type Object: Clone + Send + Sync + 'static;
    /// Why there is none.
    type Error: Clone + Send + Sync + 'static;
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
    fn outdated(&self, key: &ObjectKey) -> Self::Error;
    /// Hears of each error that readers will get, or that kept a held object from being checked.
    fn report(&mut self, error: &Self::Error);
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
    Found(Identity<'a>, Result<H::Object, H::Error>),
    /// The server says that there is no such object. Only the watch is trusted to know that.
    Missing(H::Error),
    /// The request failed.
    Failed(H::Error),
}

/// Shares requests among readers, bounds them, and holds their results for as long as they are read.
pub struct Demand<H: Host> {
    /// What it works through.
    pub host: H,
    shelf: Arc<Shelf<H>>,
    slots: Map<ObjectKey, Slot<H>>,
    schedule: Schedule,
    grace: Duration,
}

impl<H: Host> Demand<H> {
    /// At most `most_requests` are under way at once. An object that nobody reads stays for `grace`.
    pub fn new(host: H, most_requests: usize, grace: Duration) -> Self {
        let (shelf, schedule) = (Arc::new(Shelf::new()), Schedule::new(most_requests));
        Self { host, shelf, slots: Map::default(), schedule, grace }
    }

    /// What readers look at before they ask.
    pub fn shelf(&self) -> &Arc<Shelf<H>> {
        &self.shelf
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
    pub fn doubt(&mut self, key: &ObjectKey) {
        self.edit(key, |slot, _| slot.is_doubted = true);
    }

    /// Takes the result of the request for `key`.
    pub fn answer(&mut self, key: &ObjectKey, answer: Answer<'_, H>) {
        self.edit(key, |slot, host| slot.take(key, answer, host));
    }

    /// When [`Self::on_time`] has something to do next.
    pub fn next_deadline(&self) -> Option<Duration> {
        self.schedule.next_deadline()
    }

    /// Deals with one deadline that has passed, and says whether there was one.
    pub fn on_time(&mut self) -> bool {
        self.schedule.due(self.host.now()).inspect(|key| self.review(key)).is_some()
    }

    fn edit(&mut self, key: &ObjectKey, edit: impl FnOnce(&mut Slot<H>, &mut H)) {
        self.settle(key, edit);
        while let Some(key) = self.schedule.next_request() {
            self.settle(&key, |slot, host| slot.send(&key, host));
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
        self.shelf.show(key, slot.shown());
        self.schedule.count_request(had_a_request, slot.has_a_request());
        let (deadline, urgency) = (slot.deadline(), slot.urgency());
        self.schedule.place(key, &mut slot.place, deadline, urgency);
        if !is_kept {
            self.slots.remove(key);
            self.slots.trim();
        }
    }
}

impl<H: Host> Drop for Demand<H> {
    /// A reader may hold on to the shelf, which nothing would keep current.
    fn drop(&mut self) {
        self.shelf.clear();
    }
}

impl<H: Host> fmt::Debug for Demand<H> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Demand").field("keys", &self.slots.len()).finish_non_exhaustive()
    }
}
