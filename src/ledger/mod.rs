//! Which watch holds which state of each key, and so what is news. It serves `kube-lockfree` alone, and
//! may change in any release.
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

mod floors;
mod holdings;
mod identity;
mod key;
mod list;
mod progress;
mod record;
mod shared;
mod storeless;

pub use floors::MOST_FLOORS;
pub use identity::{Identity, raise};
pub use key::{KeyRef, ObjectKey};
pub use record::{Held, Incoming, Outcome, Record, Sink};
pub use shared::SharedLedger;
pub use storeless::StorelessLedger;

use crate::{
    ResourceVersion,
    version::rules::{Deletion, Origin, judge_delete},
};
use floors::Floor;
use holdings::Holdings;
use progress::{Moment, Watches};
use std::{cmp::Ordering, fmt, hash::Hash};

/// How a ledger's watches relate to each other, and to its user.
#[derive(Clone, Copy, PartialEq)]
enum Mode {
    /// Selectors may differ, so each watch has holdings of its own, and a key stays until all have lost it.
    /// A list takes effect when it is complete.
    Caching,
    /// The selector is the same, so one holding serves all watches, and the first to lose a key speaks for
    /// all. A list takes effect as it arrives, because nobody keeps its objects until the end.
    Storeless,
}

/// Turns the records of watches `W` into differences in one view of states `V`. It has a single writer.
pub struct Ledger<W, V> {
    mode: Mode,
    holdings: Holdings<W, V>,
    watches: Watches<W, V>,
}

/// How a holding was lost.
struct Loss<W> {
    witness: W,
    holder: W,
    /// The version of the delete, if there was one.
    version: Option<ResourceVersion>,
    heard_at: Moment,
}

/// What one watch knows of one key.
#[derive(Debug)]
pub struct WatchView<'a, W, V> {
    /// The watch.
    pub watch: W,
    /// The state that it holds.
    pub held: Option<&'a V>,
    /// It has recorded every change up to this version.
    pub reached: Option<&'a ResourceVersion>,
}

impl<W: Copy + Hash + Eq, V: Held> Ledger<W, V> {
    /// A ledger for a cache, with no watches yet.
    #[must_use]
    pub fn caching() -> Self {
        Self { mode: Mode::Caching, holdings: Holdings::new(), watches: Watches::new() }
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
        let Some(progress) = self.watches.remove(watch) else { return };
        let is_storeless = self.mode == Mode::Storeless;
        for key in progress.keys {
            let heir = self.watches.covering(key.as_key_ref().namespace).map(|(heir, _)| heir).next();
            match heir.filter(|_| is_storeless) {
                Some(heir) => {
                    self.holdings.hand_over(&key, watch, heir);
                    self.watches.get_mut(heir).keys.insert(key);
                }
                None => {
                    let loss =
                        Loss { witness: watch, holder: watch, version: None, heard_at: progress.heard_at };
                    self.lose(&key, loss, sink);
                }
            }
        }
        if is_storeless {
            // What these floors drop by mistake, only their witness would have reported.
            self.lift(&self.holdings.floors.keys_where(|_, floor| floor.witness == watch), sink);
        }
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
            Record::InitDone => return self.finish_list(watch, sink),
            Record::Init => self.begin_list(watch),
            Record::Interrupted => progress.list = None,
            Record::Rewound => {
                (progress.list, progress.reached, progress.trusts_versions) = (None, None, false)
            }
        }
        Outcome::Nothing
    }

    /// Whether a state is shown for `key`.
    pub fn shows(&self, key: KeyRef<'_>) -> bool {
        self.holdings.shown(&self.holdings.key(key)).is_some()
    }

    /// Swaps each state that is shown for an equal copy at another address.
    pub fn relocate_all(&mut self, copy: impl FnMut(&ObjectKey, V) -> V) {
        self.holdings.relocate_all(copy);
    }

    /// What each watch that covers `key` knows of it.
    pub fn views<'a>(&'a self, key: &'a ObjectKey) -> impl Iterator<Item = WatchView<'a, W, V>> {
        self.watches.covering(key.as_key_ref().namespace).map(|(watch, progress)| WatchView {
            watch,
            held: self.holdings.held_by(watch, key),
            reached: progress.reached.as_ref(),
        })
    }

    fn has_watches(&self) -> bool {
        !self.watches.progress.is_empty()
    }

    /// The holding that this watch's records are judged against, and whose it is.
    fn holding(&self, watch: W, key: &ObjectKey) -> Option<(W, Identity<'_>)> {
        let mut holders = self.holdings.holders(key).iter();
        let (holder, state) = holders.find(|(holder, _)| *holder == watch || self.mode == Mode::Storeless)?;
        Some((*holder, state.identity()))
    }

    fn is_hidden(&self, watch: W, key: &ObjectKey, state: Identity<'_>) -> bool {
        self.holdings
            .floors
            .get(key)
            .is_some_and(|floor| floor.hides(watch, &self.watches.progress[&watch], state))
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
        let (holder, held) = self.holding(watch, &key).unzip();
        let observation = identity.judge(held, origin, trusts_versions);
        // A storeless user could not be given a hidden state later, so it is not held either.
        if !observation.is_news() || (self.mode == Mode::Storeless && self.is_hidden(watch, &key, identity)) {
            return Outcome::Dropped;
        }
        let twin = self.holdings.twin_of(&key, identity, trusts_versions).cloned();
        self.hold(watch, holder, &key, twin.unwrap_or_else(|| decode(object)), sink);
        Outcome::News(observation)
    }

    fn delete(&mut self, watch: W, object: &impl Incoming, sink: &mut impl Sink<V>) -> Outcome {
        let (key, identity) = (self.holdings.key(object.key()), object.identity());
        let holding = self.holding(watch, &key);
        // The same object may have left the selector and come back, which a quicker watch has seen.
        let has_returned = |holder: W, held| holder != watch && identity.order(held) == Some(Ordering::Less);
        let ends_it = holding.map(|(holder, held)| held.uid == identity.uid && !has_returned(holder, held));
        match (judge_delete(ends_it), holding) {
            (Deletion::Effective, Some((holder, _))) => {
                let version = identity.resource_version();
                self.lose(&key, Loss { witness: watch, holder, version, heard_at: self.watches.now }, sink);
                Outcome::Deleted
            }
            (Deletion::Repeated, _) if self.mode == Mode::Storeless => Outcome::Deleted,
            _ => Outcome::Dropped,
        }
    }

    /// Gives `watch` a state, in place of the one that `holder` has.
    fn hold(&mut self, watch: W, holder: Option<W>, key: &ObjectKey, state: V, sink: &mut impl Sink<V>) {
        if holder != Some(watch) {
            holder.into_iter().for_each(|holder| _ = self.watches.get_mut(holder).keys.remove(key));
            self.watches.get_mut(watch).keys.insert(key.clone());
        }
        if self.mode == Mode::Storeless {
            self.watches.spare(key);
        }
        let is_hidden = self.is_hidden(watch, key, state.identity());
        self.holdings.edit(key, sink, |holders, floors, _| {
            holders.retain(|(other, _)| Some(*other) != holder);
            holders.push((watch, state));
            if !is_hidden {
                floors.remove(key);
            }
        });
    }

    /// Takes a holding away, and sets a floor if a slower watch could now take the view back.
    fn lose(&mut self, key: &ObjectKey, loss: Loss<W>, sink: &mut impl Sink<V>) {
        let Loss { witness, holder, version, heard_at } = loss;
        if let Some(progress) = self.watches.progress.get_mut(&holder) {
            progress.keys.remove(key);
        }
        let mut lost_at = None;
        raise(
            &mut lost_at,
            self.holdings.held_by(holder, key).and_then(|held| held.identity().resource_version()),
        );
        raise(&mut lost_at, version);

        let watches = &self.watches;
        let binds_anyone = |floor: &Floor<W, V>| {
            watches.covering(key.as_key_ref().namespace).any(|(watch, progress)| floor.binds(watch, progress))
        };
        self.holdings.edit(key, sink, |holders, floors, shown| {
            holders.retain(|(other, _)| *other != holder);
            let hides_all = |floor: &Floor<W, V>| {
                holders
                    .iter()
                    .all(|(watch, state)| floor.hides(*watch, &watches.progress[watch], state.identity()))
            };
            let higher =
                lost_at.filter(|version| floors.get(key).is_none_or(|floor| floor.version < *version));
            match higher.map(|version| Floor { version, witness, heard_at, stand_in: shown.cloned() }) {
                Some(floor) if hides_all(&floor) && binds_anyone(&floor) => floors.set(key, floor),
                _ if floors.get(key).is_some_and(|floor| !binds_anyone(floor)) => floors.remove(key),
                _ => {}
            }
        });
        self.lift(&self.holdings.floors.surplus(), sink);
    }

    fn lift(&mut self, keys: &[ObjectKey], sink: &mut impl Sink<V>) {
        keys.iter().for_each(|key| self.holdings.edit(key, sink, |_, floors, _| floors.remove(key)));
    }
}

impl<W, V> fmt::Debug for Ledger<W, V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Ledger").field("watches", &self.watches.progress.len()).finish_non_exhaustive()
    }
}
