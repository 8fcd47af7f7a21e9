//! One state of an object, as a cache's ledger holds it.

use super::{arrival::Undecodable, identity::identity_in};
use kube::Resource;
use kube_lockfree_core::ledger::{Held, Identity, Incoming};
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

impl<K: Resource + Clone> Held for Stored<K> {
    fn identity(&self) -> Identity<'_> {
        let meta = self.object.as_ref().map_or_else(|undecodable| &undecodable.meta, |object| object.meta());
        Identity { fingerprint: self.fingerprint.0.map(u64::from), ..identity_in(meta) }
    }

    fn ptr_eq(&self, other: &Self) -> bool {
        match (&self.object, &other.object) {
            (Ok(ours), Ok(theirs)) => Arc::ptr_eq(ours, theirs),
            (Err(ours), Err(theirs)) => Arc::ptr_eq(ours, theirs),
            _ => false,
        }
    }
}
