//! Shares a limited number of requests among namespaces, so that one whose requests hang harms only itself.
//!
//! The namespace with the fewest requests under way goes next, and only while it has fewer than there is room for. So one
//! takes at most half, two at most three quarters, and so on. This is the dynamic threshold of a switch's shared buffer.

use crate::{
    ObjectKey,
    plain::{Map, Trim},
    queue::Priority,
};
use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

/// A namespace that has had only failures for this long is *stalled*.
const TIME_TO_STALL: Duration = Duration::from_secs(10);

/// The least goes first. The number is unique, and rises with each key that begins to wait.
type Place = (Reverse<Priority>, u64);

#[derive(Default)]
struct Namespace {
    under_way: usize,
    waiting: BTreeMap<Place, ObjectKey>,
    /// When its first request since the last that worked was sent.
    unanswered_since: Option<Duration>,
    is_stalled: bool,
}

#[derive(Default)]
pub(super) struct Turns {
    /// How many more requests may be under way.
    room: usize,
    /// Only those with a request that waits or is under way.
    namespaces: Map<Arc<str>, Namespace>,
    /// Each namespace that has a key waiting, by its requests under way and its first key's place.
    order: BTreeSet<(usize, Place, Arc<str>)>,
    places: Map<ObjectKey, Place>,
    tickets: u64,
}

impl Turns {
    pub(super) fn new(limit: usize) -> Self {
        Self { room: limit, ..Self::default() }
    }

    /// Says whether `key` has had a request under way, whether it has one now, and how urgently it wants one.
    pub(super) fn update(
        &mut self,
        key: &ObjectKey,
        [had, has]: [bool; 2],
        priority: Option<Priority>,
        now: Duration,
    ) {
        let old: Option<Place> = self.places.get(key).copied();
        if had == has && old.map(|(priority, _)| priority.0) == priority {
            return;
        }
        self.tickets += 1;
        let new: Option<Place> = priority.map(|priority| (Reverse(priority), self.tickets));
        match new {
            Some(place) => self.places.insert(key.clone(), place),
            None => self.places.remove(key),
        };
        self.room = self.room + usize::from(had) - usize::from(has);
        let name: &str = key.as_key_ref().namespace;
        let (name, mut namespace) =
            self.namespaces.remove_entry(name).unwrap_or_else(|| (name.into(), Namespace::default()));
        let rank = |it: &Namespace| Some((it.under_way, *it.waiting.first_key_value()?.0, Arc::clone(&name)));
        if let Some(rank) = rank(&namespace) {
            self.order.remove(&rank);
        }
        namespace.under_way = namespace.under_way + usize::from(has) - usize::from(had);
        namespace.unanswered_since = namespace.unanswered_since.or(has.then_some(now));
        if let Some(place) = old {
            namespace.waiting.remove(&place);
        }
        namespace.waiting.extend(new.map(|place| (place, key.clone())));
        self.order.extend(rank(&namespace));
        if namespace.under_way + namespace.waiting.len() > 0 {
            self.namespaces.insert(name, namespace);
        }
        self.namespaces.trim();
        self.places.trim();
    }

    /// The key whose request may be sent now.
    pub(super) fn next(&self) -> Option<ObjectKey> {
        let (_, place, name) = self.order.first().filter(|(under_way, ..)| *under_way < self.room)?;
        Some(self.namespaces[name].waiting[place].clone())
    }

    pub(super) fn on_answer(&mut self, key: &ObjectKey, has_failed: bool, now: Duration) {
        if let Some(namespace) = self.namespaces.get_mut(key.as_key_ref().namespace) {
            namespace.unanswered_since.take_if(|_| !has_failed);
            namespace.is_stalled =
                namespace.unanswered_since.is_some_and(|since| now - since >= TIME_TO_STALL);
        }
    }

    /// A key of the same namespace that has a reader waiting for its turn, if that namespace is stalled.
    pub(super) fn stalled_beside(&self, key: &ObjectKey) -> Option<ObjectKey> {
        let namespace = self.namespaces.get(key.as_key_ref().namespace).filter(|it| it.is_stalled)?;
        let ((Reverse(priority), _), key) = namespace.waiting.first_key_value()?;
        (*priority == Priority::High).then(|| key.clone())
    }
}
