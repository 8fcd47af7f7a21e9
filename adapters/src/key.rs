//! An object's namespace and name, and what tells one state of it from another.

use kube::{Resource, core::ObjectMeta};
use kube_lockfree_core::{Equivalent, ResourceVersion};
use std::{
    fmt,
    hash::{Hash, Hasher},
};
use triomphe::ThinArc;

/// A borrowed namespace and name. A cluster-scoped object's namespace is empty.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct KeyRef<'a> {
    pub(crate) namespace: &'a str,
    pub(crate) name: &'a str,
}

impl<'a> KeyRef<'a> {
    pub(crate) fn of(meta: &'a ObjectMeta) -> Option<Self> {
        let name = meta.name.as_deref().filter(|name| !name.is_empty())?;
        Some(Self { namespace: meta.namespace.as_deref().unwrap_or_default(), name })
    }

    /// Where to look when this key misses, in case the kind is cluster-scoped.
    pub(crate) fn without_namespace(self) -> Option<Self> {
        (!self.namespace.is_empty()).then_some(Self { namespace: "", ..self })
    }

    #[inline]
    fn bytes(self) -> (&'a [u8], &'a [u8]) {
        (self.namespace.as_bytes(), self.name.as_bytes())
    }
}

impl Hash for KeyRef<'_> {
    #[inline]
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.bytes().hash(state);
    }
}

impl fmt::Display for KeyRef<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let slash = if self.namespace.is_empty() { "" } else { "/" };
        write!(f, "{}{slash}{}", self.namespace, self.name)
    }
}

/// An owned [`KeyRef`] behind one thin pointer, as every table and index holds one for each object.
#[derive(Clone, PartialEq, Eq)]
pub(crate) struct ObjectKey(ThinArc<NamespaceLen, u8>);

type NamespaceLen = usize;

impl ObjectKey {
    pub(crate) fn as_ref(&self) -> KeyRef<'_> {
        let (namespace, name) = self.bytes();
        let [namespace, name] = [namespace, name].map(|bytes| str::from_utf8(bytes).unwrap_or_default());
        KeyRef { namespace, name }
    }

    #[inline]
    fn bytes(&self) -> (&[u8], &[u8]) {
        self.0.slice.split_at(self.0.header.header)
    }
}

impl From<KeyRef<'_>> for ObjectKey {
    fn from(key: KeyRef<'_>) -> Self {
        Self(ThinArc::from_header_and_slice(
            key.namespace.len(),
            [key.namespace, key.name].concat().as_bytes(),
        ))
    }
}

impl Hash for ObjectKey {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.bytes().hash(state);
    }
}

impl Equivalent<ObjectKey> for KeyRef<'_> {
    #[inline]
    fn equivalent(&self, key: &ObjectKey) -> bool {
        self.bytes() == key.bytes()
    }
}

pub(crate) fn version_of(object: &impl Resource) -> Option<ResourceVersion> {
    object.meta().resource_version.as_deref().filter(|version| !version.is_empty()).map(ResourceVersion::new)
}

pub(crate) fn is_same_object<K: Resource>(a: &K, b: &K) -> bool {
    a.meta().uid == b.meta().uid
}

/// Objects without a version are never known to be the same.
pub(crate) fn is_same_state<K: Resource>(a: &K, b: &K) -> bool {
    is_same_object(a, b) && version_of(a).is_some_and(|version| Some(version) == version_of(b))
}

pub(crate) fn is_older<K: Resource>(object: &K, than: &K) -> bool {
    version_of(object).zip(version_of(than)).is_some_and(|(ours, theirs)| ours < theirs)
}

/// Raises `newest` to `version`, if that is orderable and later.
pub(crate) fn raise(newest: &mut Option<ResourceVersion>, version: Option<ResourceVersion>) {
    if version.as_ref().is_some_and(ResourceVersion::is_orderable) && version > *newest {
        *newest = version;
    }
}

/// Displays an object as `namespace/name@version`, which is all of it that is safe to print.
pub(crate) struct Brief<'a, K>(pub(crate) &'a K);

impl<K: Resource> fmt::Display for Brief<'_, K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let meta = self.0.meta();
        write!(
            f,
            "{}@{}",
            KeyRef::of(meta).unwrap_or_default(),
            meta.resource_version.as_deref().unwrap_or_default()
        )
    }
}
