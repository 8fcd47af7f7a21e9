//! An object's key and identity, as the ledger sees them.

use kube::{Resource, core::ObjectMeta};
use kube_lockfree_core::{KeyRef, ResourceVersion, ledger::Identity, schedule::State, table::Term};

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
    Term::of((group, plural))
}

pub(crate) fn state_of(meta: &ObjectMeta) -> State {
    let identity = identity_in(meta);
    State {
        uid: Term::of(identity.uid),
        version: identity.resource_version(),
        has_finalizers: meta.finalizers.as_ref().is_some_and(|finalizers| !finalizers.is_empty()),
        is_terminating: meta.deletion_timestamp.is_some(),
    }
}

/// An object as `namespace/name@version`, which is all of it that is safe to print.
pub(crate) fn brief(object: &impl Resource) -> String {
    format!("{}@{}", key_of(object).unwrap_or_default(), identity_of(object).version)
}
