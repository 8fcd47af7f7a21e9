//! Frees what a write in place has replaced, once no thread can be reading it.
//!
//! crossbeam-epoch says when that is. It would keep a thread's garbage until that thread writes again, and then drop it
//! inside some reader's pin. So the garbage waits here, where any thread can reach it, and crossbeam only sets a flag.
//!
//! 1. A writer ends its pin, and then adds what it has retired to a *stripe*, usually one of its own.
//! 2. When a stripe has enough, that becomes a *batch*, whose flag is set once the pins of that instant have ended.
//! 3. Each write drops as much as it has retired, or twice that to catch up, from the oldest batch if that has its flag.
//! 4. A background thread empties every stripe ten times a second, and drops that in the same way. It parks while there
//!    is no garbage.
//!
//! # Invariants
//!
//! - Nobody waits for a stripe's lock, and no code of the caller's runs under it.
//! - Readers drop nothing, and writers drop nothing while their pin lasts.
//! - The thread clears `is_awake` before it looks at the stripes, and a writer looks at that after it has left its
//!   stripe. The stripe's lock orders the two, so the thread never parks beside garbage.

use crossbeam_epoch::{Collector, Guard, LocalHandle};
use crossbeam_utils::CachePadded;
use smallvec::SmallVec;
use std::{
    cell::RefCell,
    collections::VecDeque,
    mem,
    panic::{AssertUnwindSafe, catch_unwind},
    sync::{
        Arc, LazyLock, Mutex, OnceLock,
        atomic::{
            AtomicBool, AtomicUsize,
            Ordering::{Acquire, Relaxed, Release},
        },
    },
    thread::{self, Thread},
    time::Duration,
};

const STRIPE_COUNT: usize = 64;
const BATCH_LEN: usize = 64;
/// A stripe with more is behind.
const USUAL_BATCHES: usize = 4;
const SWEEP_PERIOD: Duration = Duration::from_millis(100);
/// Each flush can advance the epoch, and sets a few flags. Only a stalled pin uses them all up.
const MOST_FLUSHES_IN_A_SWEEP: usize = 1024;

/// Not crossbeam's default one, where another library's long pin would keep our garbage.
static COLLECTOR: LazyLock<Collector> = LazyLock::new(Collector::new);
static THREADS: AtomicUsize = AtomicUsize::new(0);

thread_local! {
    static HANDLE: LocalHandle = COLLECTOR.register();
    static OWN_STRIPE: usize = THREADS.fetch_add(1, Relaxed) % STRIPE_COUNT;
}

/// Keeps garbage of type `G` until it may be dropped.
pub(crate) struct Reclaimer<G> {
    stripes: [CachePadded<Mutex<Stripe<G>>>; STRIPE_COUNT],
    sweeper: OnceLock<Thread>,
    is_awake: AtomicBool,
}

/// While it lives, nothing that is retired from now on is dropped.
pub(crate) struct Pinned<G: Send + 'static> {
    /// First, so that the pin has ended when the garbage is handed in.
    _guard: Guard,
    retired: Retired<G>,
}

#[inline]
fn guard() -> Guard {
    // A thread that is ending may have lost its handle.
    HANDLE.try_with(LocalHandle::pin).unwrap_or_else(|_| COLLECTOR.register().pin())
}

impl<G: Send + 'static> Pinned<G> {
    /// Drops `garbage` once this pin has ended, and every other that exists by then.
    #[inline]
    pub(crate) fn retire(&self, garbage: G) {
        self.retired.garbage.borrow_mut().push(garbage);
    }
}

type Few<G> = SmallVec<[G; 8]>;

struct Retired<G: Send + 'static> {
    reclaimer: &'static Reclaimer<G>,
    garbage: RefCell<Few<G>>,
}

impl<G: Send + 'static> Drop for Retired<G> {
    #[inline]
    fn drop(&mut self) {
        if let count @ 1.. = self.garbage.get_mut().len() {
            self.reclaimer.hand_in(self.garbage.get_mut(), count);
        }
    }
}

struct Stripe<G> {
    fresh: Vec<G>,
    /// Oldest first.
    batches: VecDeque<Batch<G>>,
    /// An emptied batch. glibc merges all of its small free blocks before it allocates one this large.
    spare: Vec<G>,
}

impl<G> Stripe<G> {
    const fn new() -> Self {
        Self { fresh: Vec::new(), batches: VecDeque::new(), spare: Vec::new() }
    }
}

struct Batch<G> {
    garbage: Vec<G>,
    is_ready: Arc<AtomicBool>,
}

impl<G> Batch<G> {
    fn new(garbage: Vec<G>) -> Self {
        let (is_ready, guard) = (Arc::new(AtomicBool::new(false)), guard());
        let flag = Arc::clone(&is_ready);
        guard.defer(move || flag.store(true, Release));
        guard.flush();
        Self { garbage, is_ready }
    }

    fn is_ready(&self) -> bool {
        self.is_ready.load(Acquire)
    }
}

/// The value may be another collection's, so its panic must not reach this thread's caller.
#[inline]
fn free<G>(garbage: G) {
    catch_unwind(AssertUnwindSafe(|| drop(garbage))).ok();
}

impl<G: Send + 'static> Reclaimer<G> {
    pub(crate) const fn new() -> Self {
        Self {
            stripes: [const { CachePadded::new(Mutex::new(Stripe::new())) }; STRIPE_COUNT],
            sweeper: OnceLock::new(),
            is_awake: AtomicBool::new(false),
        }
    }

    #[inline]
    pub(crate) fn pin(&'static self) -> Pinned<G> {
        Pinned { _guard: guard(), retired: Retired { reclaimer: self, garbage: RefCell::default() } }
    }

    /// Then drops about `share` items, if they are ready.
    fn hand_in(&'static self, garbage: &mut Few<G>, share: usize) {
        let (before, from_own) = self.stripes.split_at(OWN_STRIPE.with(|own| *own));
        let Some(mut stripe) = from_own.iter().chain(before).find_map(|stripe| stripe.try_lock().ok()) else {
            // Every stripe is in use, so some later pin tries again.
            let (guard, mut garbage) = (guard(), mem::take(garbage));
            guard.defer(move || self.hand_in(&mut garbage, 0));
            guard.flush();
            return self.wake_sweeper();
        };
        stripe.fresh.extend(garbage.drain(..));
        if stripe.fresh.len() >= BATCH_LEN {
            let spare = mem::take(&mut stripe.spare);
            let batch = Batch::new(mem::replace(&mut stripe.fresh, spare));
            stripe.batches.push_back(batch);
        }
        // Freeing as much as is allocated stays within the allocator's cache for this thread.
        let share = if stripe.batches.len() > USUAL_BATCHES { 2 * share } else { share };
        if let Some(oldest) = stripe.batches.front_mut().filter(|oldest| oldest.is_ready()) {
            garbage.extend(oldest.garbage.drain(oldest.garbage.len().saturating_sub(share)..));
            if let Some(emptied) = stripe.batches.pop_front_if(|oldest| oldest.garbage.is_empty()) {
                stripe.spare = emptied.garbage;
            }
        }
        drop(stripe);
        self.wake_sweeper();
        garbage.drain(..).for_each(free);
    }

    #[inline]
    fn wake_sweeper(&'static self) {
        if self.is_awake.load(Relaxed) || self.is_awake.swap(true, Relaxed) {
            return;
        }
        if let Some(sweeper) = self.sweeper.get() {
            sweeper.unpark();
        } else if let Err(error) = thread::Builder::new().name("lockfree-sweep".into()).spawn(|| self.sweep())
        {
            tracing::warn!(%error, "no thread frees replaced values until a later write starts one");
            self.is_awake.store(false, Relaxed);
        }
    }

    fn sweep(&self) {
        self.sweeper.get_or_init(thread::current);
        let mut batches: VecDeque<Batch<G>> = VecDeque::new();
        loop {
            thread::sleep(SWEEP_PERIOD);
            self.is_awake.swap(false, Release);
            let (mut garbage, mut has_missed_a_stripe): (Vec<G>, bool) = (Vec::new(), false);
            for stripe in &self.stripes {
                let Ok(mut stripe) = stripe.try_lock() else {
                    has_missed_a_stripe = true;
                    continue;
                };
                let Stripe { fresh, batches: older, .. } = mem::replace(&mut *stripe, Stripe::new());
                drop(stripe);
                garbage.extend(older.into_iter().flat_map(|batch| batch.garbage).chain(fresh));
            }
            let newest = Batch::new(garbage);
            (0..MOST_FLUSHES_IN_A_SWEEP).take_while(|_| !newest.is_ready()).for_each(|_| guard().flush());
            batches.push_back(newest);
            while let Some(batch) = batches.pop_front_if(|batch| batch.is_ready()) {
                batch.garbage.into_iter().for_each(free);
            }
            while batches.is_empty() && !has_missed_a_stripe && !self.is_awake.load(Relaxed) {
                thread::park();
            }
        }
    }
}
