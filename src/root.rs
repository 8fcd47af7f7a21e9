//! The one atomic pointer behind each structure, and the protocol that replaces it.

use crate::primitives::{AtomicArc, Contention, back_off, fence};
use std::sync::{Arc, atomic::Ordering};

/// Races that a write may lose before it asks the other writers to finish it.
const LOSSES_BEFORE_ANNOUNCING: u32 = if cfg!(loom_model) { 1 } else { 3 };

/// An immutable value that is cheap to clone.
pub(crate) trait State: Clone {
    /// Runs on the thread that made this value current, before the previous one is dropped.
    fn on_commit(&self) {}
}

/// The next state, or `None` to write nothing, and what to tell the caller.
pub(crate) type Edited<S, R> = (Option<S>, R);

type AnnouncedEdit<S> = Arc<dyn Fn(&S) -> Option<S> + Send + Sync>;

struct Version<S> {
    state: S,
    /// While set, the only write that may follow is this edit of `state`.
    announced: Option<AnnouncedEdit<S>>,
}

pub(crate) struct Root<S> {
    current: AtomicArc<Version<S>>,
    contention: Contention,
}

impl<S: State> Root<S> {
    pub(crate) fn new(state: S) -> Self {
        let current = AtomicArc::new(Arc::new(Version { state, announced: None }));
        Self { current, contention: Contention::default() }
    }

    #[inline]
    pub(crate) fn read<R>(&self, read: impl FnOnce(&S) -> R) -> R {
        read(&self.current.load().state)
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
        let for_helpers = Arc::clone(&edit);
        let announcement = self.announce(Arc::new(move |state| for_helpers(state).0));
        let (next, result) = edit(&announcement.version.state);
        if let Some(next) = next {
            // Losing here means that a helper committed the same edit of the same state.
            self.commit(&announcement.version, next);
        }
        result
    }

    fn attempt<R>(&self, edit: &impl Fn(&S) -> Edited<S, R>) -> Option<R> {
        loop {
            let current = self.current.load();
            if !self.help(&current) {
                let (next, result) = edit(&current.state);
                return next.is_none_or(|next| self.commit(&current, next)).then_some(result);
            }
        }
    }

    fn announce(&self, edit: AnnouncedEdit<S>) -> Announcement<'_, S> {
        loop {
            let current = self.current.load();
            if self.help(&current) {
                continue;
            }
            let version =
                Arc::new(Version { state: current.state.clone(), announced: Some(Arc::clone(&edit)) });
            if self.current.compare_and_set(&current, Arc::clone(&version)) {
                return Announcement { root: self, version };
            }
        }
    }

    /// Finishes the edit that `current` announces, and says whether there was one.
    fn help(&self, current: &Arc<Version<S>>) -> bool {
        let Some(edit) = &current.announced else { return false };
        self.commit(current, edit(&current.state).unwrap_or_else(|| current.state.clone()));
        true
    }

    fn commit(&self, current: &Arc<Version<S>>, state: S) -> bool {
        let next = Arc::new(Version { state, announced: None });
        let won = self.current.compare_and_set(current, Arc::clone(&next));
        if won {
            // Of two threads that each write one structure and then read the other, one must see
            // the other's write. "Register, then read" rests on this.
            fence(Ordering::SeqCst);
            next.state.on_commit();
            drop(next);
            self.contention.outlast_readers(current);
        } else {
            self.contention.note_lost_race();
        }
        won
    }
}

/// Withdraws an announced edit that wrote nothing or panicked, so that no later writer runs it.
struct Announcement<'a, S: State> {
    root: &'a Root<S>,
    version: Arc<Version<S>>,
}

impl<S: State> Drop for Announcement<'_, S> {
    fn drop(&mut self) {
        if Arc::ptr_eq(&self.root.current.load(), &self.version) {
            self.root.commit(&self.version, self.version.state.clone());
        }
    }
}
