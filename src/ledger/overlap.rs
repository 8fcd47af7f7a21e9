//! Gaining and losing a key that other watches may hold too.

use super::{
    Ledger, Mode, ObjectKey,
    floors::Floor,
    identity::{Identity, raise},
    progress::Moment,
    record::{Held, Sink},
};
use crate::{DefaultHashBuilder, ResourceVersion};
use hashbrown::HashSet;
use std::hash::Hash;

/// How a key was lost.
pub(super) struct Loss<W> {
    pub(super) witness: W,
    /// The version of the delete, if there was one.
    pub(super) version: Option<ResourceVersion>,
    pub(super) heard_at: Moment,
}

impl<W: Copy + Hash + Eq, V: Held> Ledger<W, V> {
    /// The state that this watch's records are judged against, and a watch that holds it.
    pub(super) fn holding(&self, watch: W, key: &ObjectKey) -> Option<(W, Identity<'_>)> {
        let mut holders = self.holdings.holders(key).iter();
        let (holder, state) = holders.find(|(holder, _)| self.mode.speaks_for(watch, *holder))?;
        Some((*holder, state.identity()))
    }

    /// A held state that is known to equal `identity`, so that one copy can serve both.
    pub(super) fn twin_of(
        &self,
        key: &ObjectKey,
        identity: Identity<'_>,
        trusts_versions: bool,
    ) -> Option<V> {
        let is_twin = |(holder, held): &&(W, V)| {
            let both_trust = trusts_versions && self.watches.progress[holder].trusts_versions;
            identity.is_twin_of(held.identity(), both_trust)
        };
        self.holdings.holders(key).iter().rfind(is_twin).map(|(_, held)| held.clone())
    }

    pub(super) fn is_hidden(&self, watch: W, key: &ObjectKey, state: Identity<'_>) -> bool {
        self.holdings
            .floors
            .get(key)
            .is_some_and(|floor| floor.hides(watch, &self.watches.progress[&watch], state))
    }

    /// Leaves what a storeless watch holds to the others that cover it, and returns those that must relist.
    ///
    /// An heir that has not seen a state may have listed after its delete, which nobody would then report.
    pub(super) fn bequeath(&mut self, watch: W, sink: &mut impl Sink<V>) -> HashSet<W, DefaultHashBuilder> {
        let mut must_relist = HashSet::default();
        for key in self.watches.remove(watch).into_iter().flat_map(|progress| progress.keys) {
            let is_sole_holder = self.holdings.holders(&key).len() == 1;
            let heir = self.watches.covering(key.as_key_ref().namespace).next().filter(|_| is_sole_holder);
            if let Some((heir, has_begun)) = heir.map(|(heir, it)| (heir, it.has_listed || it.list.is_some()))
            {
                self.share(heir, &key);
                must_relist.extend(has_begun.then_some(heir));
            }
            self.holdings.edit(&key, sink, |holders, _, _| holders.retain(|(holder, _)| *holder != watch));
        }
        self.lift_witnessed_by(watch, sink);
        must_relist
    }

    /// Makes a storeless watch one more holder of a key's state.
    pub(super) fn share(&mut self, watch: W, key: &ObjectKey) {
        if self.watches.get_mut(watch).keys.insert(key.clone()) {
            self.holdings.share(key, watch);
        }
    }

    /// Gives `watch` a state, in place of any that it speaks for.
    pub(super) fn hold(&mut self, watch: W, key: &ObjectKey, state: V, sink: &mut impl Sink<V>) {
        let is_hidden = self.is_hidden(watch, key, state.identity());
        let (mode, watches) = (self.mode, &mut self.watches);
        if mode == Mode::Storeless {
            watches.spare(key);
        }
        self.holdings.edit(key, sink, |holders, floors, _| {
            if !holders.iter().any(|(holder, _)| *holder == watch) {
                watches.get_mut(watch).keys.insert(key.clone());
            }
            for (holder, _) in
                holders.iter().filter(|(holder, _)| *holder != watch && mode.speaks_for(watch, *holder))
            {
                watches.release(*holder, key);
            }
            holders.retain(|(holder, _)| !mode.speaks_for(watch, *holder));
            holders.push((watch, state));
            if !is_hidden {
                floors.remove(key);
            }
        });
    }

    /// Takes away what the witness speaks for, and sets a floor if a slower watch could now take the view back.
    pub(super) fn lose(&mut self, key: &ObjectKey, loss: Loss<W>, sink: &mut impl Sink<V>) {
        let (Loss { witness, version, heard_at }, mode) = (loss, self.mode);
        let mut lost_at = None;
        raise(&mut lost_at, version);
        for (holder, state) in
            self.holdings.holders(key).iter().filter(|(holder, _)| mode.speaks_for(witness, *holder))
        {
            raise(&mut lost_at, state.identity().resource_version());
            self.watches.release(*holder, key);
        }

        let watches = &self.watches;
        let binds_anyone = |floor: &Floor<W, V>| {
            watches.covering(key.as_key_ref().namespace).any(|(watch, progress)| floor.binds(watch, progress))
        };
        self.holdings.edit(key, sink, |holders, floors, shown| {
            holders.retain(|(holder, _)| !mode.speaks_for(witness, *holder));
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

    pub(super) fn lift_witnessed_by(&mut self, watch: W, sink: &mut impl Sink<V>) {
        self.lift(&self.holdings.floors.keys_where(|_, floor| floor.witness == watch), sink);
    }

    pub(super) fn lift(&mut self, keys: &[ObjectKey], sink: &mut impl Sink<V>) {
        keys.iter().for_each(|key| self.holdings.edit(key, sink, |_, floors, _| floors.remove(key)));
    }
}
