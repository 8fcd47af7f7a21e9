//! Which watch holds which state of each key, and so what is news.
//!
//! A ledger takes each watch's [`Record`]s, and gives the differences in one view of them all:
//!
//! | it meets | and |
//! | --- | --- |
//! | a duplicate, or an event older than what is held | drops it, by its [`Identity`], before it is decoded |
//! | a delete of another UID than the one held | drops it |
//! | a new UID under a known name | reports a re-creation |
//! | a complete list | takes it as the truth, even where versions go back; what it lacks has vanished |
//! | an interrupted list | lets nothing vanish |
//! | a rewind | takes no equal version for a duplicate, until the next list is complete |
//! | overlapping watches | shows the newest state, and lets no slower watch take that back (`floors.rs`) |

mod catch_up;
mod changeover;
mod floors;
mod holdings;
mod identity;
mod list;
mod overlap;
mod progress;
mod record;
mod shared;
mod storeless;
mod waiters;

pub(crate) use crate::key::{KeyRef, ObjectKey};
pub use catch_up::Write;
pub use changeover::Changeover;
pub use floors::MOST_FLOORS;
pub use identity::{Identity, raise};
pub use record::{Held, Incoming, Outcome, Record, Sink};
pub use shared::SharedLedger;
pub use storeless::{StorelessLedger, vanished};
pub use waiters::{Waiter, Waiters};

use crate::{
    Observation,
    version::rules::{Deletion, Origin, judge_delete},
};
use holdings::Holdings;
use overlap::Loss;
use progress::{LONG_AGO, Watches};
use std::{cmp::Ordering, hash::Hash};

/// How a ledger's watches relate to each other, and to its user.
#[derive(Clone, Copy, PartialEq)]
enum Mode {
    /// Selectors may differ, so each watch has holdings of its own, and a key stays until all have lost it.
    /// A list takes effect when it is complete.
    Caching,
    /// The selector is the same, so a key has one state, which the watches that have seen it share. The first
    /// to change or lose it speaks for all. A list takes effect as it arrives, as nobody keeps its objects.
    Storeless,
}

impl Mode {
    /// Whether the records of `watch` apply to what `holder` holds.
    fn speaks_for<W: Eq>(self, watch: W, holder: W) -> bool {
        self == Self::Storeless || watch == holder
    }
}

/// Turns the records of watches `W` into differences in one view of states `V`. It has a single writer.
pub struct Ledger<W, V> {
    mode: Mode,
    holdings: Holdings<W, V>,
    watches: Watches<W, V>,
}

impl<W: Copy + Hash + Eq, V: Held> Ledger<W, V> {
    /// A ledger for a cache, with no watches yet.
    pub fn caching() -> Self {
        Self { mode: Mode::Caching, holdings: Holdings::default(), watches: Watches::default() }
    }

    fn storeless() -> Self {
        Self { mode: Mode::Storeless, ..Self::caching() }
    }

    /// Adds a watch of one namespace, or for `None` of all.
    pub fn add_watch(&mut self, watch: W, namespace: Option<&str>) {
        self.watches.add(watch, namespace);
    }

    /// Takes away what a watch holds.
    pub fn remove_watch(&mut self, watch: W, sink: &mut impl Sink<V>) {
        let changeover = self.end_watch(watch);
        self.complete(changeover, sink);
    }

    /// Lifts the floors that were already there at the last call. Call it at a fixed period.
    pub fn age_floors(&mut self, sink: &mut impl Sink<V>) {
        let old = self.holdings.floors.age();
        self.lift(&old, sink);
    }

    /// Takes a record in. `decode` runs only for a state that is news, and that no other watch holds.
    pub fn record<O: Incoming>(
        &mut self,
        watch: W,
        record: Record<O>,
        decode: impl FnOnce(O) -> V,
        sink: &mut impl Sink<V>,
    ) -> Outcome {
        let Some(progress) = self.watches.progress.get_mut(&watch) else { return Outcome::Nothing };
        if let Record::Apply(object) | Record::Delete(object) = &record {
            raise(&mut progress.reached, object.identity().resource_version());
            progress.heard_at = self.watches.now;
        }
        match record {
            Record::Apply(object) => return self.apply(watch, object, Origin::Event, decode, sink),
            Record::Delete(object) => return self.delete(watch, &object, sink),
            Record::InitApply(object) => return self.list_one(watch, object, decode, sink),
            Record::InitDone => {
                let changeover = self.end_list(watch);
                return self.complete(changeover, sink);
            }
            Record::Init => self.begin_list(watch),
            Record::Interrupted => progress.list = None,
            Record::Rewound => self.rewind(watch, sink),
        }
        Outcome::Nothing
    }

    /// Whether a state is shown for `key`.
    pub fn shows(&self, key: KeyRef<'_>) -> bool {
        self.holdings.shown(&self.holdings.key(key)).is_some()
    }

    /// What the watch heard before says nothing about later versions, so no floor rests on it or binds it.
    fn rewind(&mut self, watch: W, sink: &mut impl Sink<V>) {
        let now = self.watches.tick();
        let progress = self.watches.get_mut(watch);
        (progress.list, progress.reached, progress.trusts_versions) = (None, None, false);
        (progress.listed_at, progress.heard_at) = (now, LONG_AGO);
        self.lift_witnessed_by(watch, sink);
    }

    fn apply<O: Incoming>(
        &mut self,
        watch: W,
        object: O,
        origin: Origin,
        decode: impl FnOnce(O) -> V,
        sink: &mut impl Sink<V>,
    ) -> Outcome {
        let (key, identity) = (self.holdings.key(object.key()), object.identity());
        let trusts_versions = self.watches.progress[&watch].trusts_versions;
        let observation =
            identity.judge(self.holding(watch, &key).map(|(_, held)| held), origin, trusts_versions);
        if self.mode == Mode::Storeless && observation == Observation::Duplicate {
            self.share(watch, &key);
        }
        // A storeless user could not be given a hidden state later, so it is not held either.
        if !observation.is_news() || (self.mode == Mode::Storeless && self.is_hidden(watch, &key, identity)) {
            return Outcome::Dropped;
        }
        let state = self.twin_of(&key, identity, trusts_versions).unwrap_or_else(|| decode(object));
        self.hold(watch, &key, state, sink);
        Outcome::News(observation)
    }

    fn delete(&mut self, watch: W, object: &impl Incoming, sink: &mut impl Sink<V>) -> Outcome {
        let (key, identity) = (self.holdings.key(object.key()), object.identity());
        // The same object may have left the selector and come back, as only a quicker watch has seen.
        let has_returned = |held| {
            identity.order(held) == Some(Ordering::Less) && self.holdings.held_by(watch, &key).is_none()
        };
        let ends_it =
            self.holding(watch, &key).map(|(_, held)| held.uid == identity.uid && !has_returned(held));
        match judge_delete(ends_it) {
            Deletion::Effective => {
                let version = identity.resource_version();
                self.lose(&key, Loss { witness: watch, version, heard_at: self.watches.now }, sink);
                Outcome::Deleted
            }
            Deletion::Repeated if self.mode == Mode::Storeless => Outcome::Deleted,
            Deletion::Repeated | Deletion::Late => Outcome::Dropped,
        }
    }
}

opaque_debug!(Ledger<W, V>, watches: |it| it.watches.progress.len());
