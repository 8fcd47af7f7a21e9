//! The one atomic pointer behind each structure, and the protocol that replaces it.
//!
//! A [`Version`] is *closed*, and then never changes, or *open*, and then its tries are
//! [written in place](crate::trie::Transaction). A reader helps nobody. It closes the version if it needs one instant of
//! more than one item.
//!
//! # A write in place
//!
//! The writer replaces a closed version with an open copy, unless that carries an announcement or its state declines. It
//! then tries its transaction. After three losses, or if it cannot be made in place, it goes on as below.
//!
//! # A write that replaces the version
//!
//! 1. Load the current version and close it. If it carries an announcement, conclude that (steps 6 to 8) and load again.
//! 2. Run the edit on its state. An edit that changes nothing ends here.
//! 3. Compare and swap the pointer. A loser backs off and starts again.
//! 4. The winner runs a `SeqCst` fence, and then [`State::on_commit`].
//!
//! # A write that keeps losing
//!
//! A slow edit could lose to quick ones for ever, so after three losses its owner asks for help.
//!
//! 5. The owner swaps in a copy of the version, its *base*, that carries the edit.
//! 6. The owner, and every writer that meets the announcement, runs the edit on that copy.
//! 7. Each proposes a *successor*: the edited state, or the base if the edit declined or panicked.
//!    The first proposal is chosen.
//! 8. Each tries to commit the chosen successor, as in steps 3 and 4.
//!
//! # Invariants
//!
//! - Only its chosen successor can follow an announced version. So the edit takes effect at most once,
//!   and the owner learns from the successor whether it did. A thread may stall at any step, as any
//!   other can do the rest.
//! - Going back to the base runs none of the caller's code, and a helper keeps no panic of the edit.
//!   So a panicking edit cannot block later writes, or panic a second time in a thread that unwinds.
//! - Each write opens a version a bounded number of times. So a swap of the pointer that fails every time means that
//!   other writes are ending, although a transaction alone promises no such thing.
//! - A base may become current twice. A stale swap that then succeeds has edited the right state.
//!
//! # Ordering
//!
//! Loads acquire and swaps release, which publishes a state. That does not order two roots: threads that
//! each write one and then read the other could both miss. The fence of step 4 rules that out, and
//! "register, then read" rests on it. A thread that relies on a write which another thread committed
//! needs the same fence, [`order_across_roots`].

use crate::{
    primitives::{AtomicArc, AtomicU64, Contention, Guard, back_off, fence},
    trie::{Attempt, Pinned, Transaction, pin},
};
use std::{
    panic::{AssertUnwindSafe, catch_unwind, resume_unwind},
    sync::{Arc, atomic::Ordering},
};

/// Races that a write may lose before it asks the other writers to finish it.
const LOSSES_BEFORE_ANNOUNCING: u32 = if cfg!(loom_model) { 1 } else { 3 };

/// Transactions that a write may lose before it replaces the version.
const LOSSES_IN_PLACE: u32 = if cfg!(loom_model) { 1 } else { 3 };

/// An immutable value that is cheap to clone.
pub(crate) trait State: Clone {
    /// Runs on the thread that made this value current, before the previous one is dropped.
    fn on_commit(&self) {}
}

/// The next state, or `None` to write nothing, and what to tell the caller.
pub(crate) type Edited<S, R> = (Option<S>, R);

type AnnouncedEdit<S> = Arc<dyn Fn(&S) -> Option<S> + Send + Sync>;

/// Orders the writes that this thread has made or seen before its later reads of other structures.
#[inline]
pub(crate) fn order_across_roots() {
    fence(Ordering::SeqCst);
}

struct Version<S> {
    state: S,
    announcement: Option<Arc<Announcement<S>>>,
    /// 1 until it is closed, and `None` if it never was open.
    open: Option<AtomicU64>,
}

impl<S> Version<S> {
    fn of(state: S) -> Arc<Self> {
        Arc::new(Self { state, announcement: None, open: None })
    }

    #[inline]
    fn is_open(&self) -> bool {
        self.open.as_ref().is_some_and(|open| open.load(Ordering::Acquire) == 1)
    }

    #[inline]
    fn close(&self) {
        if let Some(open) = self.open.as_ref().filter(|_| self.is_open()) {
            open.store(0, Ordering::Release);
            // A write that this thread's later reads have missed must not be followed by a late one here.
            order_across_roots();
        }
    }
}

struct Announcement<S> {
    edit: AnnouncedEdit<S>,
    base: Arc<Version<S>>,
    /// Set once.
    successor: AtomicArc<Option<Arc<Version<S>>>>,
}

impl<S> Announcement<S> {
    /// The chosen successor. `edited` runs only if there is none yet.
    fn choose(&self, edited: impl FnOnce() -> Option<S>) -> Arc<Version<S>> {
        let unset = self.successor.load();
        if unset.is_none() {
            let proposal = edited().map_or_else(|| Arc::clone(&self.base), Version::of);
            self.successor.compare_and_set(&unset, Arc::new(Some(proposal)));
        }
        Option::clone(&self.successor.load()).expect("this proposal or an earlier one was chosen")
    }
}

pub(crate) struct Root<S> {
    current: AtomicArc<Version<S>>,
    contention: Contention,
}

impl<S: State> Root<S> {
    pub(crate) fn new(state: S) -> Self {
        Self { current: AtomicArc::new(Version::of(state)), contention: Contention::default() }
    }

    /// Looks at a state that never changes.
    #[inline]
    pub(crate) fn read<R>(&self, read: impl FnOnce(&S) -> R) -> R {
        read(&self.closed().state)
    }

    /// Looks at one item, through [`Trie::peek`](crate::trie::Trie::peek), and leaves the version open.
    #[inline]
    pub(crate) fn peek<R>(&self, peek: impl FnOnce(&S, Option<&Pinned>) -> R) -> R {
        let current = self.current.load();
        if current.is_open() { peek(&current.state, Some(&pin())) } else { peek(&current.state, None) }
    }

    /// Applies an edit in place, or gives `None` and writes nothing. `open` gives a state with its tries opened.
    #[inline]
    pub(crate) fn update_in_place<R>(
        &self,
        open: impl Fn(&S) -> Option<S>,
        edit: impl for<'g> Fn(&'g S, &Transaction<'g>) -> R,
    ) -> Option<R> {
        for losses in 0..LOSSES_IN_PLACE {
            let mut current = self.current.load();
            if !current.is_open() {
                current = self.open(&current, &open)?;
            }
            let pinned = pin();
            let mut transaction = Transaction::new(&pinned);
            let result = edit(&current.state, &transaction);
            match transaction.commit(order_across_roots) {
                Attempt::Unchanged | Attempt::Committed => return Some(result),
                Attempt::Declined => return None,
                Attempt::Lost => back_off(losses),
            }
        }
        None
    }

    /// The version that follows `closed`, if that is open.
    #[inline(never)]
    fn open(&self, closed: &Arc<Version<S>>, open: &impl Fn(&S) -> Option<S>) -> Option<Guard<Version<S>>> {
        let state = closed.announcement.is_none().then(|| open(&closed.state))??;
        self.current.compare_and_set(
            closed,
            Arc::new(Version { state, announcement: None, open: Some(AtomicU64::new(1)) }),
        );
        Some(self.current.load()).filter(|next| next.is_open())
    }

    #[inline]
    fn closed(&self) -> Guard<Version<S>> {
        let current = self.current.load();
        current.close();
        current
    }

    /// Applies a small edit, again after each lost race.
    pub(crate) fn update<R>(&self, edit: impl Fn(&S) -> Edited<S, R>) -> R {
        let mut losses: u32 = 0;
        loop {
            if let Some(result) = self.attempt(&edit) {
                return result;
            }
            back_off(losses);
            losses = losses.saturating_add(1);
        }
    }

    /// Applies an edit of any size, which quicker writers cannot starve.
    ///
    /// Other threads may run `edit` too, so it must give the same answer for the same state.
    pub(crate) fn update_fairly<R>(&self, edit: impl Fn(&S) -> Edited<S, R> + Send + Sync + 'static) -> R {
        for losses in 0..LOSSES_BEFORE_ANNOUNCING {
            if let Some(result) = self.attempt(&edit) {
                return result;
            }
            back_off(losses);
        }
        let edit = Arc::new(edit);
        loop {
            let for_helpers = Arc::clone(&edit);
            let (version, announcement) = self.announce(Arc::new(move |state| for_helpers(state).0));
            let mut outcome = catch_unwind(AssertUnwindSafe(|| edit(&version.state)));
            let next = outcome.as_mut().ok().and_then(|(next, _)| next.take());
            let is_a_write = next.is_some();
            let successor = announcement.choose(|| next);
            let is_withdrawn = Arc::ptr_eq(&successor, &announcement.base);
            if !self.commit(&version, successor) {
                order_across_roots();
            }
            match outcome {
                // The edit panicked on a helper's thread, and not here.
                Ok(_) if is_a_write && is_withdrawn => {}
                Ok((_, result)) => return result,
                Err(panic) => resume_unwind(panic),
            }
        }
    }

    fn attempt<R>(&self, edit: &impl Fn(&S) -> Edited<S, R>) -> Option<R> {
        loop {
            let current = self.closed();
            if !self.help(&current) {
                let (next, result) = edit(&current.state);
                return next.is_none_or(|next| self.commit(&current, Version::of(next))).then_some(result);
            }
        }
    }

    fn announce(&self, edit: AnnouncedEdit<S>) -> (Arc<Version<S>>, Arc<Announcement<S>>) {
        loop {
            let current = self.closed();
            if self.help(&current) {
                continue;
            }
            let announcement = Arc::new(Announcement {
                edit: Arc::clone(&edit),
                base: Arc::clone(&current),
                successor: AtomicArc::new(Arc::new(None)),
            });
            let version = Arc::new(Version {
                state: current.state.clone(),
                announcement: Some(Arc::clone(&announcement)),
                open: None,
            });
            if self.current.compare_and_set(&current, Arc::clone(&version)) {
                return (version, announcement);
            }
        }
    }

    /// Concludes the announcement that `current` carries, and says whether there was one.
    #[inline]
    fn help(&self, current: &Arc<Version<S>>) -> bool {
        let Some(announcement) = &current.announcement else { return false };
        let edited = || catch_unwind(AssertUnwindSafe(|| (announcement.edit)(&current.state))).ok().flatten();
        self.commit(current, announcement.choose(edited));
        true
    }

    fn commit(&self, current: &Arc<Version<S>>, next: Arc<Version<S>>) -> bool {
        let won = self.current.compare_and_set(current, Arc::clone(&next));
        if won {
            order_across_roots();
            next.state.on_commit();
            drop(next);
            self.contention.outlast_readers(current);
        } else {
            self.contention.note_lost_race();
        }
        won
    }
}
