//! A lock-free, unbounded queue from any number of threads to one, which allocates once for many items.
//!
//! Items sit in the slots of *segments*. Only the newest segment has free slots, and each links to the one before it.
//!
//! A producer:
//!
//! 1. claims a slot of the newest segment by counting up. If there is none left, it swaps in a new segment, or loses
//!    that race to somebody who did, and starts again;
//! 2. puts its item there, and sets the slot's bit in `filled`;
//! 3. runs a `SeqCst` fence, and wakes the consumer if no other bit was set.
//!
//! The consumer:
//!
//! 4. follows the links to the segments that it has not met;
//! 5. takes the `filled` bits of each segment that has items to come, newest first;
//! 6. takes the items of those bits, oldest first.
//!
//! # Invariants
//!
//! - A slot has one producer, and the consumer touches it only after step 2. So nobody waits for a slot.
//! - A producer that stalls before step 2 holds up no other item, as the consumer passes its slot over.
//! - If one push ends before another begins, its slot is the earlier one. Step 5 cannot find the later bit without
//!   the earlier, so the items come in that order.

use crate::{
    primitives::{AtomicArc, AtomicU64, AtomicWaker},
    root::order_across_roots,
    take_cell::TakeCell,
};
use derive_where::derive_where;
use std::{
    array,
    sync::{
        Arc,
        atomic::Ordering::{AcqRel, Acquire, Relaxed},
    },
    task::Waker,
};

/// One for each bit of `filled`. The models need the end of a segment within a few steps.
const SLOTS: usize = if cfg!(loom_model) { 2 } else { 64 };

struct Segment<T> {
    claimed: AtomicU64,
    filled: AtomicU64,
    slots: [TakeCell<T>; SLOTS],
    previous: TakeCell<Arc<Self>>,
    /// The consumer is gone.
    is_closed: bool,
}

impl<T> Segment<T> {
    fn after(previous: Option<&Arc<Self>>) -> Self {
        Self {
            claimed: AtomicU64::new(0),
            filled: AtomicU64::new(0),
            slots: array::from_fn(|_| TakeCell::empty()),
            previous: previous.cloned().map_or_else(TakeCell::empty, TakeCell::new),
            is_closed: false,
        }
    }
}

struct Shared<T> {
    newest: AtomicArc<Segment<T>>,
    consumer: AtomicWaker,
}

/// The end that any thread pushes to.
#[derive_where(Clone)]
pub struct Producer<T>(Arc<Shared<T>>);

impl<T> Producer<T> {
    /// Queues `item`, and wakes the consumer. If that is gone, the item is dropped.
    pub fn push(&self, item: T) {
        if self.push_quietly(item) {
            self.wake();
        }
    }

    /// Leaves the waking to the caller, and says whether that is needed.
    pub fn push_quietly(&self, item: T) -> bool {
        loop {
            let segment = self.0.newest.load();
            if segment.is_closed {
                return false;
            }
            let at = segment.claimed.fetch_add(1, Relaxed) as usize;
            if let Some(slot) = segment.slots.get(at) {
                slot.put(item);
                let others = segment.filled.fetch_or(1 << at, AcqRel);
                order_across_roots();
                return others == 0;
            }
            self.0.newest.compare_and_set(&segment, Arc::new(Segment::after(Some(&segment))));
        }
    }

    /// Wakes the consumer.
    pub fn wake(&self) {
        self.0.consumer.wake();
    }
}

/// A segment that has items to come.
struct Open<T> {
    segment: Arc<Segment<T>>,
    untaken: usize,
    /// The bits that step 5 has taken and step 6 has yet to.
    filled: u64,
}

/// The end that one thread takes from.
pub struct Consumer<T> {
    shared: Arc<Shared<T>>,
    /// Oldest first. The last is the newest that it has met, even if that has no items to come.
    open: Vec<Open<T>>,
}

impl<T> Consumer<T> {
    /// A new handle to push with.
    pub fn producer(&self) -> Producer<T> {
        Producer(Arc::clone(&self.shared))
    }

    /// Has `waker` woken by the next push. Call it before [`Self::take_all`].
    pub fn register(&self, waker: &Waker) {
        self.shared.consumer.register(waker);
    }

    /// Moves all that has been pushed to the end of `items`.
    pub fn take_all(&mut self, items: &mut Vec<T>) {
        self.open_up_to(&self.shared.newest.load());
        for open in self.open.iter_mut().rev() {
            // A look first, so that an empty queue costs its producers no cache line.
            if open.segment.filled.load(Acquire) != 0 {
                open.filled = open.segment.filled.swap(0, AcqRel);
            }
        }
        let mut later = self.open.len();
        self.open.retain_mut(|open| {
            while open.filled != 0 {
                items.extend(open.segment.slots[open.filled.trailing_zeros() as usize].take());
                open.filled &= open.filled - 1;
                open.untaken -= 1;
            }
            later -= 1;
            open.untaken > 0 || later == 0
        });
        if self.open.capacity() > 64 {
            self.open.shrink_to_fit();
        }
    }

    fn open_up_to(&mut self, newest: &Arc<Segment<T>>) {
        let known = self.open.len();
        let is_new =
            |segment: &Arc<Segment<T>>, open: &[Open<T>]| !Arc::ptr_eq(segment, &open[known - 1].segment);
        let mut next = is_new(newest, &self.open).then(|| Arc::clone(newest));
        while let Some(segment) = next {
            next = segment.previous.take().filter(|previous| is_new(previous, &self.open));
            self.open.push(Open { segment, untaken: SLOTS, filled: 0 });
        }
        self.open[known..].reverse();
    }
}

impl<T> Default for Consumer<T> {
    fn default() -> Self {
        let segment = Arc::new(Segment::after(None));
        let shared = Shared { newest: AtomicArc::new(Arc::clone(&segment)), consumer: AtomicWaker::new() };
        Self { shared: Arc::new(shared), open: vec![Open { segment, untaken: SLOTS, filled: 0 }] }
    }
}

impl<T> Drop for Consumer<T> {
    fn drop(&mut self) {
        let closed = Arc::new(Segment { is_closed: true, ..Segment::after(None) });
        loop {
            let newest = self.shared.newest.load();
            if self.shared.newest.compare_and_set(&newest, Arc::clone(&closed)) {
                // This cuts the links, along which a drop would recurse.
                return self.open_up_to(&newest);
            }
        }
    }
}

opaque_debug!(Producer<T>);

opaque_debug!(Consumer<T>);
