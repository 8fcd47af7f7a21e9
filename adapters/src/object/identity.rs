//! An object as the ledger sees it.

use crate::error::Error;
use kube::Resource;
use kube_lockfree_core::{
    ResourceVersion,
    ledger::{Held, Identity, Incoming, KeyRef, Record},
};
use kube_runtime::watcher::Event;
use std::{fmt, sync::Arc};

pub(crate) fn key_of(object: &impl Resource) -> Option<KeyRef<'_>> {
    let meta = object.meta();
    let name = meta.name.as_deref().filter(|name| !name.is_empty())?;
    Some(KeyRef { namespace: meta.namespace.as_deref().unwrap_or_default(), name })
}

/// kube's watcher hands objects over decoded, so there are no bytes to take a fingerprint of.
pub(crate) fn identity_of(object: &impl Resource) -> Identity<'_> {
    let meta = object.meta();
    let [uid, version] = [&meta.uid, &meta.resource_version].map(|text| text.as_deref().unwrap_or_default());
    Identity { uid, version, fingerprint: None }
}

pub(crate) fn version_of(object: &impl Resource) -> Option<ResourceVersion> {
    identity_of(object).resource_version()
}

/// An object that has a name.
pub(crate) struct Named<K>(pub(crate) K);

impl<K: Resource> Incoming for Named<K> {
    fn key(&self) -> KeyRef<'_> {
        key_of(&self.0).unwrap_or_default()
    }

    fn identity(&self) -> Identity<'_> {
        identity_of(&self.0)
    }
}

pub(crate) fn record_of<K: Resource>(event: Event<K>, origin: &Arc<str>) -> Result<Record<Named<K>>, Error> {
    let named =
        |object: K| if key_of(&object).is_some() { Ok(Named(object)) } else { Err(Error::unnamed(origin)) };
    match event {
        Event::Init => Ok(Record::Init),
        Event::InitApply(object) => named(object).map(Record::InitApply),
        Event::InitDone => Ok(Record::InitDone),
        Event::Apply(object) => named(object).map(Record::Apply),
        Event::Delete(object) => named(object).map(Record::Delete),
    }
}

/// An object that a cache holds.
#[derive(Clone)]
pub(crate) struct Stored<K>(pub(crate) Arc<K>);

impl<K: Resource + Clone> Held for Stored<K> {
    fn identity(&self) -> Identity<'_> {
        identity_of(&*self.0)
    }

    fn ptr_eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl<K: Resource> Incoming for Stored<K> {
    fn key(&self) -> KeyRef<'_> {
        key_of(&*self.0).unwrap_or_default()
    }

    fn identity(&self) -> Identity<'_> {
        identity_of(&*self.0)
    }
}

/// Displays an object as `namespace/name@version`, which is all of it that is safe to print.
pub(crate) struct Brief<'a, K>(pub(crate) &'a K);

impl<K: Resource> fmt::Display for Brief<'_, K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}@{}", key_of(self.0).unwrap_or_default(), identity_of(self.0).version)
    }
}
