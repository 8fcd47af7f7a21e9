//! The edits that keep the two directions mirror images, whether in a copy or in place. Either direction can lead.

use crate::{
    multimap::{Group, Link, relink},
    trie::{Edit, Editor, Route, Routes, Trie, distinct, routes},
};
use smallvec::SmallVec;
use std::{
    hash::{BuildHasher, Hash},
    mem,
};

/// A key, and what happens to its values.
pub(super) struct Write<K, V>(pub(super) K, pub(super) Values<V>);

pub(super) enum Values<V> {
    Replace(SmallVec<[V; 3]>),
    Insert(V),
    Remove(V),
}

impl<K, V> Write<K, V> {
    pub(super) fn clearing(key: K) -> Self {
        Self(key, Values::Replace(SmallVec::new()))
    }
}

pub(super) struct Outcome<V> {
    pub(super) has_changed: bool,
    /// What the last `Replace` that changed anything has replaced.
    pub(super) replaced: Trie<V>,
}

/// The key and the value with their routes, and whether the edge is gained.
type Edge<K, V> = ((Route, K), (Route, V), bool);

/// Edits each key's values in one descent, and then their mirror images in another.
#[inline]
pub(super) fn write_all<K: Hash + Eq + Clone, V: Hash + Eq + Clone>(
    leading: &mut impl Edit<Group<K, V>>,
    mirrored: &mut impl Edit<Group<V, K>>,
    writes: &[Write<K, V>],
    hasher: &impl BuildHasher,
) -> Outcome<V> {
    let rehash = |value: &V| hasher.hash_one(value);
    let by_key = routes(writes.iter().map(|write| hasher.hash_one(&write.0)));
    let by_key = Routes::from_iter(by_key.iter().map(|&(route, at)| (route, (route, at))));
    let mut edges: SmallVec<[Edge<K, V>; 4]> = SmallVec::new();
    let mut replaced: Trie<V> = Trie::EMPTY;
    // Edges take the keys that are held already, so that equal keys share what they point to.
    let mut apply = |route: Route, edit: &Values<V>, Group { key, values: held }: &mut Group<K, V>| {
        let mut note = |hash: u64, value: &V, is_gained: bool| {
            edges.push(((route, key.clone()), (Route::of(hash), value.clone()), is_gained));
        };
        match edit {
            Values::Replace(values) => {
                let (mut values, mut kept) = (distinct(values, hasher), 0);
                for (hash, value) in &mut values {
                    match held.find(*hash, |it| it == *value) {
                        Some(same) => (*value, kept) = (same, kept + 1),
                        None => note(*hash, value, true),
                    }
                }
                if kept < values.len().max(held.len()) {
                    let new = Trie::from_distinct(values.into_iter().map(|(hash, it)| (hash, it.clone())));
                    let old = held.iter().map(|value| (rehash(value), value));
                    let lost = old.filter(|(hash, value)| new.find(*hash, |it| it == *value).is_none());
                    lost.take(held.len() - kept).for_each(|(hash, value)| note(hash, value, false));
                    replaced = mem::replace(held, new);
                }
            }
            Values::Insert(value) | Values::Remove(value) => {
                let (hash, is_gained) = (rehash(value), matches!(edit, Values::Insert(_)));
                match (held.find(hash, |it| it == value).is_some(), is_gained) {
                    (false, true) => held.whole().add(hash, value.clone(), &rehash),
                    (true, false) => held.whole().replace(hash, |it| it == value, None),
                    _ => return,
                }
                note(hash, value, is_gained);
            }
        }
    };
    let editor = Editor {
        rehash: |group: &Group<K, V>| hasher.hash_one(&group.key),
        prefetch: Group::prefetch,
        is_for: |&(_, at): &(Route, usize), group: &Group<K, V>| writes[at].0 == group.key,
        apply: |&(route, at): &(Route, usize), group: Option<Group<K, V>>| {
            let Write(key, edit) = &writes[at];
            let mut group = group.unwrap_or_else(|| Group { key: K::clone(key), values: Trie::EMPTY });
            apply(route, edit, &mut group);
            (!group.values.is_empty()).then_some(group)
        },
    };
    leading.edit_all(&by_key, editor);

    let links = edges.iter().map(|(key, value, is_gained)| Link {
        key: (value.0, &value.1),
        value: (key.0, &key.1),
        is_gained: *is_gained,
    });
    relink(mirrored, links, hasher);
    Outcome { has_changed: !edges.is_empty(), replaced }
}
