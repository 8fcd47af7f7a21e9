//! An object's key and identity, as the ledger sees them.

use kube::{Resource, core::ObjectMeta};
use kube_lockfree_core::{
    ResourceVersion,
    ledger::{Identity, KeyRef},
    schedule::State,
    table::{Term, TermSpace},
};
use std::fmt;

pub(super) fn key_in(meta: &ObjectMeta) -> Option<KeyRef<'_>> {
    let name = meta.name.as_deref().filter(|name| !name.is_empty())?;
    Some(KeyRef { namespace: meta.namespace.as_deref().unwrap_or_default(), name })
}

pub(super) fn identity_in(meta: &ObjectMeta) -> Identity<'_> {
    let [uid, version] = [&meta.uid, &meta.resource_version].map(|text| text.as_deref().unwrap_or_default());
    Identity { uid, version, fingerprint: None }
}

pub(crate) fn key_of(object: &impl Resource) -> Option<KeyRef<'_>> {
    key_in(object.meta())
}

pub(crate) fn identity_of(object: &impl Resource) -> Identity<'_> {
    identity_in(object.meta())
}

pub(crate) fn version_of(object: &impl Resource) -> Option<ResourceVersion> {
    identity_of(object).resource_version()
}

/// Stands for a resource under all of its API versions.
pub(crate) fn resource_term(group: &str, plural: &str) -> Term {
    TermSpace::BUILT_IN.term((group, plural))
}

pub(crate) fn uid_term(uid: &str) -> Term {
    TermSpace::BUILT_IN.term(uid)
}

pub(crate) fn state_of(meta: &ObjectMeta) -> State {
    let identity = identity_in(meta);
    State {
        uid: uid_term(identity.uid),
        version: identity.resource_version(),
        has_finalizers: meta.finalizers.as_ref().is_some_and(|finalizers| !finalizers.is_empty()),
        is_terminating: meta.deletion_timestamp.is_some(),
    }
}

/// Displays an object as `namespace/name@version`, which is all of it that is safe to print.
pub(crate) struct Brief<'a, K>(pub(crate) &'a K);

impl<K: Resource> fmt::Display for Brief<'_, K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}@{}", key_of(self.0).unwrap_or_default(), identity_of(self.0).version)
    }
}
