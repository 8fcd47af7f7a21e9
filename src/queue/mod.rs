//! A work queue that holds each key once, with delays and priorities. Start at [`Queue`].

// # Protocol
//
// The queue has one owner. Other threads reach it only through a lock-free list of additions.
//
// 1. A thread changes something, and then adds the key that must act on it.
// 2. The owner collects the addition, and merges it into the key's *request*.
// 3. The key is *delayed* until the request's time, and then *ready*.
// 4. The owner takes the key, and its request with it. The key is now *running*.
// 5. The owner says that it is done. If the key has a new request, it goes on at step 3.
//
// # Invariants
//
// - A request goes only in step 4, or when its key is forgotten. So a run begins after each addition.
// - Step 2 leaves a running key where it is, and step 4 takes only ready ones. So no key runs twice at once.
// - A delayed key has one timer. A ready key has one item with its ticket in the lanes, and items with any other
//   ticket are outdated. So a key is taken once however often it was added.

mod adder;
mod causes;
mod lanes;
mod order;
mod request;

pub use adder::Adder;
pub use causes::Causes;
pub use lanes::Priority;

use crate::{DefaultHashBuilder, mpsc::Consumer, plain::is_sparse};
use adder::Addition;
use derive_where::derive_where;
use hashbrown::{HashTable, hash_table};
use order::{Order, Place};
use request::{Nanos, Request, nanos};
use std::{
    collections::VecDeque,
    hash::{BuildHasher, Hash},
    mem,
    task::Waker,
    time::Duration,
};

/// How many keys of an [`add_all`](Queue::add_all) are added in one step.
const KEYS_IN_A_STEP: usize = 256;

struct Entry<K, C> {
    key: K,
    /// Kept, so that the table can grow and shrink without a look at any key's text.
    hash: u64,
    place: Place,
    /// Only a running key can have none.
    request: Option<Request<C>>,
}

/// A key that is now running, from [`Queue::take`].
#[derive(Clone, Debug)]
#[non_exhaustive]
#[must_use = "the key is not taken again until `Queue::done`"]
pub struct Work<K, C = ()> {
    /// What to work on.
    pub key: K,
    /// The highest that it was added with.
    pub priority: Priority,
    /// How long it was ready, not counting its delay.
    pub waited: Duration,
    /// Those that it was added with.
    pub causes: Causes<C>,
}

/// Keys `K` that need work. A key is queued once however often it is added, and never runs twice at once. If it is
/// added while it runs, it runs once more.
///
/// One thread owns the queue, and hands the work out. Any other adds keys through an [`Adder`], and neither side ever
/// waits for the other. The additions of one key are merged: it gets the highest priority and the earliest time.
///
/// The queue has no clock. [`advance`](Self::advance) tells it the time, since any origin that you choose. `C` is a
/// cause that an addition may carry. If a key's `Hash`, `Eq` or `Clone` panics in one of the owner's calls, additions may
/// be lost.
///
/// ```
/// use kube_lockfree_core::queue::{Priority, Queue};
/// use std::time::Duration;
///
/// let mut queue: Queue<&str> = Queue::new();
/// let adder = queue.adder();
/// adder.add("report", Priority::Low);
/// adder.add("invoice", Priority::High);
///
/// assert_eq!(queue.take().unwrap().key, "invoice");
/// adder.add_after("invoice", Priority::High, Duration::from_secs(5));
/// queue.done(&"invoice");
/// assert_eq!(queue.take().unwrap().key, "report");
/// assert!(queue.take().is_none());
///
/// queue.advance(Duration::from_secs(5));
/// assert_eq!(queue.take().unwrap().key, "invoice");
/// ```
#[derive_where(Default)]
pub struct Queue<K, C = ()> {
    entries: HashTable<Entry<K, C>>,
    hasher: DefaultHashBuilder,
    order: Order,
    debounce: Nanos,
    additions: Consumer<Addition<K>>,
    /// Empty between calls. It is kept for its room.
    collected: Vec<Addition<K>>,
    /// What is left of each `add_all`: the one under way, and at most one more.
    bulk: VecDeque<(Box<dyn Iterator<Item = K> + Send>, C)>,
}

impl<K: Hash + Eq + Clone> Queue<K> {
    /// An empty queue whose additions carry no causes. Otherwise use `Queue::default()`.
    #[must_use]
    pub fn new() -> Self {
        Self::default()
    }
}

impl<K: Hash + Eq + Clone, C: PartialEq + Clone> Queue<K, C> {
    /// Makes each later [`add`](Self::add) wait until its key has not been added for `period`, but for no more than
    /// five periods from the first addition. There is no debounce by default.
    pub fn set_debounce(&mut self, period: Duration) {
        self.debounce = nanos(period);
    }

    /// The handle through which other threads add keys.
    #[must_use]
    pub fn adder(&self) -> Adder<K> {
        Adder(self.additions.producer())
    }

    /// Has `waker` woken at an [`Adder`]'s next addition. Before you sleep, call this, and then `take` once more.
    pub fn wake_on_add(&self, waker: &Waker) {
        self.additions.register(waker);
    }

    /// Makes `key` ready, after the [debounce](Self::set_debounce).
    pub fn add(&mut self, key: K, priority: Priority) {
        self.add_because(key, priority, None, None);
    }

    /// Makes `key` ready after `delay`, unless it runs sooner.
    pub fn add_after(&mut self, key: K, priority: Priority, delay: Duration) {
        self.add_because(key, priority, Some(delay), None);
    }

    /// As [`add_after`](Self::add_after), or with no `delay` as [`add`](Self::add). The key's work will name `cause`.
    pub fn add_because(&mut self, key: K, priority: Priority, delay: Option<Duration>, cause: Option<C>) {
        let request = match delay {
            Some(delay) => Request::at(self.order.now.saturating_add(nanos(delay)), priority, cause.into()),
            None => Request::debounced(self.order.now, self.debounce, priority, cause.into()),
        };
        self.request(key, request);
    }

    /// Adds many keys, with a low priority and no debounce. They are consumed a few at a time, by later calls.
    ///
    /// It takes the place of an earlier call's keys, if those still wait for a yet earlier one's to end.
    pub fn add_all(&mut self, keys: impl Iterator<Item = K> + Send + 'static, cause: C) {
        // Starting the one under way again could keep its last keys from ever being added.
        self.bulk.truncate(1);
        self.bulk.push_back((Box::new(keys), cause));
    }

    /// Sets the time, unless that would take it back, and makes ready the keys whose delays have passed.
    pub fn advance(&mut self, now: Duration) {
        self.order.now = self.order.now.max(nanos(now));
        while let Some(timer) = self.order.timers.first_entry().filter(|it| it.key().0 <= self.order.now) {
            let ((until, ticket), hash) = timer.remove_entry();
            if let Some(Entry { place, request: Some(request), .. }) =
                self.entries.find_mut(hash, |entry| entry.place.has(ticket))
            {
                *place = self.order.place_in_lane(hash, request.priority, until);
            }
        }
    }

    /// Takes in what the adders have added, and some keys of an [`add_all`](Self::add_all). It says whether more of
    /// those are left. [`take`](Self::take) does this too, so call it only while you have no use for a key.
    pub fn collect(&mut self) -> bool {
        self.collect_additions();
        if let Some((mut keys, cause)) = self.bulk.pop_front() {
            for _ in 0..KEYS_IN_A_STEP {
                let Some(key) = keys.next() else { return !self.bulk.is_empty() };
                self.add_because(key, Priority::Low, Some(Duration::ZERO), Some(cause.clone()));
            }
            self.bulk.push_front((keys, cause));
        }
        !self.bulk.is_empty()
    }

    /// The next key that is ready. Begin its work after this call, and then call [`done`](Self::done).
    pub fn take(&mut self) -> Option<Work<K, C>> {
        while self.collect() && self.order.ready == 0 {}
        let Order { now, lanes, ready, .. } = &mut self.order;
        lanes.pop(|(hash, ticket)| {
            let entry = self.entries.find_mut(hash, |entry| entry.place.has(ticket))?;
            let (key, Place::Ready { since, .. }) = (entry.key.clone(), entry.place) else { return None };
            let Request { priority, causes, .. } = entry.request.take()?;
            entry.place = Place::Running;
            *ready -= 1;
            Some(Work { key, priority, waited: Duration::from_nanos(*now - since), causes })
        })
    }

    /// The next key that is ready, for work that the owner does before it takes another.
    pub(crate) fn take_done(&mut self) -> Option<K> {
        Some(self.take()?.key).inspect(|key| self.done(key))
    }

    /// Ends the run of `key`. If it was added meanwhile, it is queued again.
    pub fn done(&mut self, key: &K) {
        let hash = self.hasher.hash_one(key);
        let Ok(mut entry) = self.entries.find_entry(hash, |entry| entry.key == *key) else { return };
        match entry.get_mut() {
            Entry { place: place @ Place::Running, request: Some(request), .. } => {
                *place = self.order.place(hash, request);
            }
            Entry { place: Place::Running, request: None, .. } => {
                entry.remove();
                self.trim();
            }
            _ => {}
        }
    }

    /// Ends a run that did not begin. Its key is ready again, behind the others, with its priority and its causes.
    pub fn put_back(&mut self, work: Work<K, C>) {
        let mut request = Request::at(self.order.now, work.priority, work.causes);
        let entry = self.entries.find_mut(self.hasher.hash_one(&work.key), |entry| entry.key == work.key);
        if let Some(later) = entry.and_then(|entry| entry.request.take()) {
            request.merge(later);
        }
        self.request(work.key.clone(), request);
        self.done(&work.key);
    }

    /// Undoes the additions of `key`, delayed ones too, but not one that an [`add_all`](Self::add_all) has yet to make.
    /// If it is running, it goes on until it is done.
    pub fn forget(&mut self, key: &K) {
        self.collect_additions();
        let hash = self.hasher.hash_one(key);
        let Ok(mut entry) = self.entries.find_entry(hash, |entry| entry.key == *key) else { return };
        if let Place::Running = entry.get().place {
            entry.get_mut().request = None;
        } else {
            self.order.vacate(entry.remove().0.place);
            self.trim();
            // A key that is added and forgotten again and again leaves items behind, even while nothing is taken.
            self.order.lanes.compact(self.order.ready, |(hash, ticket)| {
                self.entries.find(*hash, |entry| entry.place.has(*ticket)).is_some()
            });
        }
    }

    /// When the next delayed key will be ready.
    #[must_use]
    pub fn next_deadline(&self) -> Option<Duration> {
        self.order.timers.first_key_value().map(|((until, _), _)| Duration::from_nanos(*until))
    }

    /// How many keys are ready, of those that have been collected.
    #[must_use]
    pub fn depth(&self) -> usize {
        self.order.ready
    }

    /// Every key that is delayed, ready or running, in no particular order.
    pub fn keys(&self) -> impl Iterator<Item = &K> {
        self.entries.iter().map(|entry| &entry.key)
    }

    /// Every key that has been added since it was last taken, with its causes.
    pub(crate) fn waiting(&self) -> impl Iterator<Item = (&K, &Causes<C>)> {
        self.entries.iter().filter_map(|entry| Some((&entry.key, &entry.request.as_ref()?.causes)))
    }

    fn collect_additions(&mut self) {
        self.additions.take_all(&mut self.collected);
        if !self.collected.is_empty() {
            let mut collected = mem::take(&mut self.collected);
            for Addition { key, priority, delay } in collected.drain(..) {
                self.add_because(key, priority, delay, None);
            }
            collected.shrink_to(KEYS_IN_A_STEP);
            self.collected = collected;
        }
    }

    fn request(&mut self, key: K, later: Request<C>) {
        let hash = self.hasher.hash_one(&key);
        let entry = match self.entries.entry(hash, |entry| entry.key == key, |entry| entry.hash) {
            hash_table::Entry::Occupied(entry) => entry.into_mut(),
            hash_table::Entry::Vacant(entry) => {
                entry.insert(Entry {
                    key,
                    hash,
                    place: self.order.place(hash, &later),
                    request: Some(later),
                });
                return;
            }
        };
        let is_raised = entry.request.as_ref().is_some_and(|it| it.priority < later.priority);
        match &mut entry.request {
            Some(request) => request.merge(later),
            none => *none = Some(later),
        }
        let Some(request) = &entry.request else { return };
        entry.place = match entry.place {
            Place::Ready { since, .. } if is_raised => {
                self.order.vacate(entry.place);
                self.order.place_in_lane(hash, request.priority, since)
            }
            Place::Delayed { until, .. } if until != request.ready_at() => {
                self.order.vacate(entry.place);
                self.order.place(hash, request)
            }
            unchanged => unchanged,
        };
    }

    fn trim(&mut self) {
        if is_sparse::<Entry<K, C>>(self.entries.len(), self.entries.allocation_size()) {
            self.entries.shrink_to_fit(|entry| entry.hash);
        }
    }
}

opaque_debug!(Queue<K, C>, depth: |it| it.order.ready);
