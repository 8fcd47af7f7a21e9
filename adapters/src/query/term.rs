//! Short stand-ins for "has this label", "is this object" and the like.

use crate::key::KeyRef;
use kube::core::ObjectMeta;
use std::{
    hash::{BuildHasher, Hash, RandomState},
    sync::{
        LazyLock,
        atomic::{AtomicU64, Ordering},
    },
};

/// A keyed 64-bit hash of a fact about an object.
///
/// Terms only find candidates. Results are checked against the objects, so a collision can cause a
/// needless reconcile but never a wrong answer or a missed one.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Term(u64);

#[derive(Hash)]
pub(crate) enum Fact<'a> {
    Namespace(&'a str),
    OwnedBy(&'a str),
    Label(&'a str, &'a str),
    // The rest are never stored with objects: only a tracker uses them.
    HasLabel(&'a str),
    Is(KeyRef<'a>),
    Exists,
    CoverageChanged,
    ListedBy(KeyRef<'a>),
}

fn hash(value: impl Hash) -> Term {
    static KEYS: LazyLock<RandomState> = LazyLock::new(RandomState::new);
    Term(KEYS.hash_one(value))
}

impl Fact<'_> {
    pub(crate) fn term(self) -> Term {
        hash(self)
    }
}

/// Tells one cache or index from every other.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Identity(u64);

impl Identity {
    pub(crate) fn new() -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        Self(NEXT.fetch_add(1, Ordering::Relaxed))
    }

    /// The term for `value` within this cache or index.
    pub(crate) fn term(self, value: impl Hash) -> Term {
        hash((u64::MAX, self, value))
    }
}

/// What the ready-made indexes hold for an object.
pub(crate) fn built_in_terms(meta: &ObjectMeta) -> impl Iterator<Item = Term> {
    let namespace = Fact::Namespace(meta.namespace.as_deref().unwrap_or_default());
    let labels = meta.labels.iter().flatten().map(|(key, value)| Fact::Label(key, value));
    let owners = meta.owner_references.iter().flatten().map(|owner| Fact::OwnedBy(&owner.uid));
    [namespace].into_iter().chain(labels).chain(owners).map(Fact::term)
}
