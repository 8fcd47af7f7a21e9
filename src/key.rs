//! An object's namespace and name.

use crate::Equivalent;
use std::{
    any::{Any, TypeId},
    cmp::Ordering,
    fmt,
    hash::{Hash, Hasher},
};
use triomphe::ThinArc;

/// A borrowed namespace and name, with which to look an [`ObjectKey`] up.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct KeyRef<'a> {
    /// Empty for a cluster-scoped object.
    pub namespace: &'a str,
    /// The object's name.
    pub name: &'a str,
}

impl<'a> KeyRef<'a> {
    /// `namespace` is empty for a cluster-scoped object.
    #[must_use]
    pub fn new(namespace: &'a str, name: &'a str) -> Self {
        Self { namespace, name }
    }

    /// Where to look when this key misses, in case the kind is cluster-scoped.
    #[inline]
    #[must_use]
    pub fn without_namespace(self) -> Option<Self> {
        (!self.namespace.is_empty()).then_some(Self { namespace: "", ..self })
    }

    /// This key, and then [the one without a namespace](Self::without_namespace).
    pub fn candidates(self) -> impl Iterator<Item = Self> {
        [self].into_iter().chain(self.without_namespace())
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

/// An object's namespace and name, cheap to clone. It sorts by namespace first, and displays as `NAMESPACE/NAME`.
// One thin pointer, as every table and index holds one for each object.
#[derive(Clone, derive_more::Debug, derive_more::Display, Eq)]
#[display("{}", self.as_key_ref())]
#[debug("{self}")]
pub struct ObjectKey(ThinArc<NamespaceLen, u8>);

type NamespaceLen = usize;

impl ObjectKey {
    /// `namespace` is empty for a cluster-scoped object.
    #[must_use]
    pub fn new(namespace: &str, name: &str) -> Self {
        KeyRef { namespace, name }.into()
    }

    /// The namespace and name.
    #[must_use]
    pub fn as_key_ref(&self) -> KeyRef<'_> {
        let (namespace, name) = self.bytes();
        let [namespace, name] = [namespace, name].map(|bytes| str::from_utf8(bytes).unwrap_or_default());
        KeyRef { namespace, name }
    }

    #[inline]
    fn bytes(&self) -> (&[u8], &[u8]) {
        self.0.slice.split_at(self.0.header.header)
    }
}

/// `key`, if it is an object's. Any other key may come from an object's contents, and so is never shown.
pub(crate) fn object_named_by(key: &impl Any) -> Option<&ObjectKey> {
    (key as &dyn Any).downcast_ref()
}

/// Empty unless `key` is that of a namespaced object.
pub(crate) fn namespace_of(key: &impl Any) -> &str {
    object_named_by(key).map_or("", |key| key.as_key_ref().namespace)
}

/// Calls `work` with the namespace of a borrowed key. Only an [`ObjectKey`] has one, and only that is cloned.
pub(crate) fn with_namespace_of<Q: ToOwned<Owned: Any> + ?Sized, R>(
    key: &Q,
    work: impl FnOnce(&str) -> R,
) -> R {
    let owned = (TypeId::of::<Q::Owned>() == TypeId::of::<ObjectKey>()).then(|| key.to_owned());
    work(owned.as_ref().map_or("", namespace_of))
}

impl From<KeyRef<'_>> for ObjectKey {
    fn from(key: KeyRef<'_>) -> Self {
        Self(ThinArc::from_header_and_slice(
            key.namespace.len(),
            [key.namespace, key.name].concat().as_bytes(),
        ))
    }
}

impl PartialEq for ObjectKey {
    #[inline]
    fn eq(&self, other: &Self) -> bool {
        self.0.as_ptr() == other.0.as_ptr() || self.bytes() == other.bytes()
    }
}

impl Ord for ObjectKey {
    #[inline]
    fn cmp(&self, other: &Self) -> Ordering {
        self.bytes().cmp(&other.bytes())
    }
}

impl PartialOrd for ObjectKey {
    #[inline]
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl Hash for ObjectKey {
    #[inline]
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
