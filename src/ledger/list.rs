//! A list, as its differences from what is held.

use super::{
    Ledger, Mode, ObjectKey,
    identity::{Identity, raise},
    progress::List,
    record::{Held, Incoming, Outcome, Sink},
};
use crate::{Observation, plain::Map, version::rules::Origin};
use std::hash::Hash;

impl<W: Copy + Hash + Eq, V: Held> Ledger<W, V> {
    pub(super) fn begin_list(&mut self, watch: W) {
        let progress = &self.watches.progress[&watch];
        let unlisted = match self.mode {
            Mode::Caching => progress.keys.clone(),
            Mode::Storeless => self.watches.keys_within(progress.namespace.as_deref()),
        };
        let listed_at = if progress.has_listed { self.watches.tick() } else { progress.listed_at };
        let progress = self.watches.get_mut(watch);
        progress.list =
            Some(List { unlisted, staged: Vec::new(), positions: Map::default(), newest: None, listed_at });
        if self.mode == Mode::Storeless {
            progress.listed_at = listed_at;
        }
    }

    /// Abandons a list under way, and leaves it to the caller to free what that has brought.
    pub fn abandon_list(&mut self, watch: W) -> Vec<(ObjectKey, V)> {
        let list = self.watches.progress.get_mut(&watch).and_then(|progress| progress.list.take());
        list.map(|list| list.staged).unwrap_or_default()
    }

    pub(super) fn list_one<O: Incoming>(
        &mut self,
        watch: W,
        object: O,
        decode: impl FnOnce(O) -> V,
        sink: &mut impl Sink<V>,
    ) -> Outcome {
        let progress = self.watches.get_mut(watch);
        let trusts_versions = progress.trusts_versions;
        let was_unlisted = progress.list.as_mut().map(|list| {
            raise(&mut list.newest, object.identity().resource_version());
            list.unlisted.remove(&object.key())
        });
        if self.mode == Mode::Storeless {
            // A key that was spared has had news since this list began, which may well be later.
            let origin =
                if was_unlisted == Some(true) || !trusts_versions { Origin::List } else { Origin::Event };
            return self.apply(watch, object, origin, decode, sink);
        }
        let Some(was_unlisted) = was_unlisted else { return Outcome::Nothing };
        let (key, identity) = (self.holdings.key(object.key()), object.identity());
        // A second mention must be staged even if it equals what is held, to override the first.
        let held = self.holding(watch, &key).filter(|_| was_unlisted).map(|(_, held)| held);
        let observation = identity.judge(held, Origin::List, trusts_versions);
        if observation != Observation::Duplicate {
            let twin = self.twin_of(&key, identity, trusts_versions);
            let twin = twin.or_else(|| self.staged_twin_of(&key, identity, trusts_versions));
            let overlaps = self.watches.covering(object.key().namespace).nth(1).is_some();
            let state = twin.unwrap_or_else(|| decode(object));
            if let Some(list) = &mut self.watches.get_mut(watch).list {
                list.positions.extend(overlaps.then(|| (key.clone(), list.staged.len())));
                list.staged.push((key, state));
            }
        }
        observation.into()
    }

    /// As [`Self::twin_of`], among the states that lists under way have brought.
    fn staged_twin_of(&self, key: &ObjectKey, identity: Identity<'_>, trusts_versions: bool) -> Option<V> {
        self.watches.covering(key.as_key_ref().namespace).find_map(|(_, progress)| {
            let list = progress.list.as_ref()?;
            let (_, state) = &list.staged[*list.positions.get(key)?];
            identity
                .is_twin_of(state.identity(), trusts_versions && progress.trusts_versions)
                .then(|| state.clone())
        })
    }
}
