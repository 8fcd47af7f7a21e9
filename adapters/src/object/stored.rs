//! One state of an object, as a cache's ledger holds it.

use super::{
    arrival::Undecodable,
    identity::{identity_in, key_in},
};
use kube::{Resource, core::ObjectMeta};
use kube_lockfree_core::ledger::{Held, Identity, Incoming, KeyRef};
use std::{num::NonZeroU64, sync::Arc};

#[derive(Clone)]
pub(crate) struct Stored<K> {
    pub(crate) object: Result<Arc<K>, Arc<Undecodable>>,
    pub(crate) fingerprint: Fingerprint,
}

/// In one word, as there is one for each object.
#[derive(Clone, Copy)]
pub(crate) struct Fingerprint(Option<NonZeroU64>);

impl Fingerprint {
    pub(crate) fn of(object: &impl Incoming) -> Self {
        Self(object.identity().fingerprint.and_then(NonZeroU64::new))
    }
}

impl<K: Resource> Stored<K> {
    fn meta(&self) -> &ObjectMeta {
        self.object.as_ref().map_or_else(|undecodable| &undecodable.meta, |object| object.meta())
    }
}

impl<K: Resource + Clone> Held for Stored<K> {
    fn identity(&self) -> Identity<'_> {
        Incoming::identity(self)
    }

    fn ptr_eq(&self, other: &Self) -> bool {
        match (&self.object, &other.object) {
            (Ok(ours), Ok(theirs)) => Arc::ptr_eq(ours, theirs),
            (Err(ours), Err(theirs)) => Arc::ptr_eq(ours, theirs),
            _ => false,
        }
    }
}

impl<K: Resource> Incoming for Stored<K> {
    fn key(&self) -> KeyRef<'_> {
        key_in(self.meta()).unwrap_or_default()
    }

    fn identity(&self) -> Identity<'_> {
        Identity { fingerprint: self.fingerprint.0.map(u64::from), ..identity_in(self.meta()) }
    }
}
