//! The end of a list, or of a watch: more differences than one call should have to make.

use super::{
    Ledger, ObjectKey,
    overlap::Loss,
    progress::{Keys, Moment},
    record::{Held, Outcome, Sink},
};
use std::{hash::Hash, vec};

/// What is left to do of it. Until [`Ledger::advance`] has done all that, the ledger must get no other call.
#[must_use]
pub struct Changeover<W, V> {
    watch: W,
    lost: <Keys as IntoIterator>::IntoIter,
    gained: vec::IntoIter<(ObjectKey, V)>,
    cause: Cause,
}

#[derive(Clone, Copy)]
enum Cause {
    List { is_first: bool, trusts_versions: bool },
    Removal { heard_at: Moment },
}

impl<W: Copy + Hash + Eq, V: Held> Ledger<W, V> {
    /// Begins what [`Record::InitDone`](super::Record::InitDone) does. `None` if no list is under way.
    pub fn end_list(&mut self, watch: W) -> Option<Changeover<W, V>> {
        let progress = self.watches.progress.get_mut(&watch)?;
        let list = progress.list.take()?;
        let cause = Cause::List { is_first: !progress.has_listed, trusts_versions: progress.trusts_versions };
        (progress.has_listed, progress.trusts_versions) = (true, true);
        (progress.reached, progress.listed_at) = (list.newest, list.listed_at);
        let new = list.staged.len().saturating_sub(progress.keys.len());
        progress.keys.reserve(new);
        self.holdings.reserve(new);
        Some(Changeover { watch, lost: list.unlisted.into_iter(), gained: list.staged.into_iter(), cause })
    }

    /// Begins to take away what a watch holds. `None` for an unknown one.
    pub fn end_watch(&mut self, watch: W) -> Option<Changeover<W, V>> {
        let progress = self.watches.remove(watch)?;
        let cause = Cause::Removal { heard_at: progress.heard_at };
        Some(Changeover { watch, lost: progress.keys.into_iter(), gained: vec::IntoIter::default(), cause })
    }

    /// Deals with up to `keys` lost keys and as many gained ones. Once none is left, it returns the outcome.
    pub fn advance(
        &mut self,
        changeover: &mut Changeover<W, V>,
        keys: usize,
        sink: &mut impl Sink<V>,
    ) -> Option<Outcome> {
        let Changeover { watch, ref mut lost, ref mut gained, cause } = *changeover;
        for key in lost.take(keys) {
            let heard_at = match cause {
                Cause::Removal { heard_at } => Some(heard_at),
                Cause::List { .. } => {
                    self.holding(watch, &key).map(|(holder, _)| self.watches.progress[&holder].heard_at)
                }
            };
            if let Some(heard_at) = heard_at {
                self.lose(&key, Loss { witness: watch, version: None, heard_at }, sink);
            }
        }
        if lost.len() > 0 {
            return None;
        }
        let Cause::List { is_first, trusts_versions } = cause else { return Some(Outcome::Nothing) };
        for (key, state) in gained.take(keys) {
            // Another watch may have brought the same state since this one was staged.
            let twin = self.twin_of(&key, state.identity(), trusts_versions);
            self.hold(watch, &key, twin.unwrap_or(state), sink);
        }
        if gained.len() > 0 {
            return None;
        }
        self.watches.get_mut(watch).heard_at = self.watches.now;

        // The list may have confirmed a state that a floor hides.
        let progress = &self.watches.progress[&watch];
        let disproved = self.holdings.floors.among(&progress.keys, |key, floor| {
            self.holdings
                .held_by(watch, key)
                .is_some_and(|held| !floor.hides(watch, progress, held.identity()))
        });
        self.lift(&disproved, sink);
        Some(Outcome::Listed { is_first })
    }

    pub(super) fn complete(
        &mut self,
        changeover: Option<Changeover<W, V>>,
        sink: &mut impl Sink<V>,
    ) -> Outcome {
        changeover.and_then(|mut it| self.advance(&mut it, usize::MAX, sink)).unwrap_or(Outcome::Nothing)
    }
}

opaque_debug!(Changeover<W, V>);
