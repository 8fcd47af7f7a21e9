//! Turns each watch's events into edits of the cache.

use super::{contents::Edit, holdings::Holdings, mirror::Mirror, transform::Preparation};
use crate::{
    WatchId, Watchable,
    key::{KeyRef, ObjectKey, is_older, is_same_object, is_same_state, raise, version_of},
};
use kube_lockfree_core::{DefaultHashBuilder, ResourceVersion};
use kube_runtime::watcher::Event;
use std::{collections::HashSet, sync::Arc};

type Keys = HashSet<ObjectKey, DefaultHashBuilder>;

type Handler<K> = fn(&mut Intake<K>, &mut Progress<K>, ObjectKey, K) -> Outcome;

/// How far one watch has come.
pub(super) struct Progress<K> {
    id: WatchId,
    keys: Keys,
    /// Every change up to this version has been taken in.
    pub(super) reached: Option<ResourceVersion>,
    listing: Option<Listing<K>>,
    /// After a rewind, an equal version may stand for other contents.
    trusts_versions: bool,
}

/// A list under way. Unchanged objects are dropped as they arrive, so it holds only the differences.
struct Listing<K> {
    keys: Keys,
    /// `None` for an object that the mirror has collected.
    differences: Vec<(ObjectKey, Option<Arc<K>>)>,
    newest: Option<ResourceVersion>,
}

impl<K> Progress<K> {
    pub(super) fn new(id: WatchId) -> Self {
        Self { id, keys: Keys::default(), reached: None, listing: None, trusts_versions: true }
    }

    pub(super) fn abandon_list(&mut self) {
        self.listing = None;
    }

    pub(super) fn rewind(&mut self) {
        (self.listing, self.reached, self.trusts_versions) = (None, None, false);
    }
}

pub(super) enum Outcome {
    Taken,
    Duplicate,
    Unnamed,
    Listed,
    /// The start of a list, or part of one that was abandoned.
    Nothing,
}

pub(super) struct Intake<K: Watchable> {
    pub(super) holdings: Holdings<K>,
    pub(super) mirror: Mirror<K>,
    preparation: Preparation<K>,
    /// In order and never merged: an object that came and went must still be reported.
    pub(super) edits: Vec<Edit<K>>,
}

impl<K: Watchable> Intake<K> {
    pub(super) fn new(mirror: Mirror<K>, preparation: Preparation<K>) -> Self {
        Self { holdings: Holdings::new(), mirror, preparation, edits: Vec::new() }
    }

    pub(super) fn take(&mut self, watch: &mut Progress<K>, event: Event<K>) -> Outcome {
        let (object, take): (K, Handler<K>) = match event {
            Event::Apply(object) => (object, Self::apply),
            Event::Delete(object) => (object, Self::delete),
            Event::InitApply(object) => (object, Self::stage),
            Event::Init => {
                if self.mirror.is_collecting(watch.id) {
                    self.mirror.discard_collected();
                }
                watch.listing =
                    Some(Listing { keys: Keys::default(), differences: Vec::new(), newest: None });
                return Outcome::Nothing;
            }
            Event::InitDone => return self.finish_list(watch),
        };
        match KeyRef::of(object.meta()).map(|key| self.holdings.key(key)) {
            Some(key) => take(self, watch, key, object),
            None => Outcome::Unnamed,
        }
    }

    pub(super) fn release(&mut self, watch: Progress<K>) {
        watch.keys.into_iter().for_each(|key| self.set(watch.id, key, None));
    }

    fn apply(&mut self, watch: &mut Progress<K>, key: ObjectKey, object: K) -> Outcome {
        raise(&mut watch.reached, version_of(&object));
        let held = self.holdings.held_by(watch.id, &key);
        if held.is_some_and(|held| is_same_state(&object, held) || is_older(&object, held)) {
            return Outcome::Duplicate;
        }
        if held.is_none() {
            watch.keys.insert(key.clone());
        }
        let object = self.shared_or_prepared(watch.trusts_versions, &key, object);
        self.set(watch.id, key, Some(object));
        Outcome::Taken
    }

    fn delete(&mut self, watch: &mut Progress<K>, key: ObjectKey, object: K) -> Outcome {
        raise(&mut watch.reached, version_of(&object));
        if !self.holdings.held_by(watch.id, &key).is_some_and(|held| is_same_object(&object, held)) {
            return Outcome::Duplicate;
        }
        watch.keys.remove(&key);
        self.set(watch.id, key, None);
        Outcome::Taken
    }

    fn stage(&mut self, watch: &mut Progress<K>, key: ObjectKey, object: K) -> Outcome {
        let Some(listing) = &mut watch.listing else { return Outcome::Nothing };
        raise(&mut listing.newest, version_of(&object));
        let is_first_mention = listing.keys.insert(key.clone());
        let held = self.holdings.held_by(watch.id, &key);
        if is_first_mention && watch.trusts_versions && held.is_some_and(|held| is_same_state(&object, held))
        {
            return Outcome::Duplicate;
        }
        if self.mirror.is_collecting(watch.id) {
            self.mirror.collect(self.preparation.prepare(object));
            listing.differences.push((key, None));
        } else {
            let object = self.shared_or_prepared(watch.trusts_versions, &key, object);
            listing.differences.push((key, Some(object)));
        }
        Outcome::Taken
    }

    fn finish_list(&mut self, watch: &mut Progress<K>) -> Outcome {
        let Some(listing) = watch.listing.take() else { return Outcome::Nothing };
        if self.mirror.is_collecting(watch.id) {
            self.mirror.activate();
        }
        for key in watch.keys.difference(&listing.keys) {
            self.set(watch.id, key.clone(), None);
        }
        for (key, object) in listing.differences {
            let Some(object) = object.or_else(|| self.mirror.get(key.as_ref())) else { continue };
            // Another watch may have brought the same state since this one was staged.
            let twin = self.holdings.twin_of(&key, &object).filter(|_| watch.trusts_versions).cloned();
            self.set(watch.id, key, Some(twin.unwrap_or(object)));
        }
        (watch.keys, watch.reached, watch.trusts_versions) = (listing.keys, listing.newest, true);
        Outcome::Listed
    }

    fn shared_or_prepared(&self, trusts_versions: bool, key: &ObjectKey, object: K) -> Arc<K> {
        match self.holdings.twin_of(key, &object) {
            Some(twin) if trusts_versions => Arc::clone(twin),
            // Decoding leaves spare capacity in every `Vec`, and a clone has none.
            _ => Arc::new(self.preparation.prepare(object).clone()),
        }
    }

    fn set(&mut self, watch: WatchId, key: ObjectKey, object: Option<Arc<K>>) {
        let before = self.holdings.shown(&key).cloned();
        let Some((key, mut shown)) = self.holdings.set(watch, key, object) else { return };
        if self.mirror.is_active() {
            match (before, &shown) {
                (Some(gone), None) => self.mirror.remove(&gone),
                _ => shown = self.share_with_mirror(&key),
            }
        }
        self.edits.push((key, shown));
    }

    /// Makes the mirror ready, taking back any part of a list that it has collected.
    pub(super) fn activate_mirror<'a>(&mut self, mut watches: impl Iterator<Item = &'a mut Progress<K>>) {
        if self.mirror.is_active() {
            return;
        }
        let listing = watches
            .find(|watch| self.mirror.is_collecting(watch.id))
            .and_then(|watch| watch.listing.as_mut());
        if listing.is_none() {
            self.mirror.discard_collected();
        }
        self.mirror.activate();
        let staged = listing.into_iter().flat_map(|listing| &mut listing.differences);
        for (key, object) in staged.filter(|(_, object)| object.is_none()) {
            *object = self.mirror.get(key.as_ref()).inspect(|object| self.mirror.remove(object));
        }
    }

    /// Moves the shown object into the mirror, and returns it at its new address.
    pub(super) fn share_with_mirror(&mut self, key: &ObjectKey) -> Option<Arc<K>> {
        let ours = Arc::clone(self.holdings.shown(key)?);
        let shared = self.mirror.share(key.as_ref(), &ours).unwrap_or_else(|| Arc::clone(&ours));
        self.holdings.relocate(key, &ours, &shared);
        Some(shared)
    }
}
