//! What one watch covers, and the keys inside it.

use std::{
    fmt,
    hash::{Hash, Hasher},
    sync::Arc,
};

/// The objects that one watch covers: a group and kind, perhaps narrowed to a namespace or a selector.
///
/// Scopes that differ only in namespace share their entries in a
/// [`ResourceVersionMap`](crate::ResourceVersionMap). Scopes with different selectors do not, because
/// an object that leaves one selector may still be in the other.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Scope {
    /// `kind`, `group` and `selector`, joined by a separator that no kind or group contains.
    family: Arc<str>,
    namespace: Option<Arc<str>>,
}

const SEPARATOR: char = '/';

impl Scope {
    /// Every object of a kind. The core group is `""`.
    #[must_use]
    pub fn new(group: &str, kind: &str) -> Self {
        Self { family: format!("{kind}{SEPARATOR}{group}{SEPARATOR}").into(), namespace: None }
    }

    /// Narrows the scope to one namespace.
    #[must_use]
    pub fn in_namespace(self, namespace: &str) -> Self {
        Self { namespace: Some(namespace.into()), ..self }
    }

    /// Narrows the scope to a label or field selector. The text is compared, never parsed.
    #[must_use]
    pub fn with_selector(self, selector: &str) -> Self {
        let comma = if self.selector().is_empty() || selector.is_empty() { "" } else { "," };
        Self { family: format!("{}{comma}{selector}", self.family).into(), ..self }
    }

    /// The API group.
    #[must_use]
    pub fn group(&self) -> &str {
        self.part(1)
    }

    /// The kind.
    #[must_use]
    pub fn kind(&self) -> &str {
        self.part(0)
    }

    /// The key of an object in this scope. A cluster-scoped object's namespace is `""`.
    #[inline]
    #[must_use]
    pub fn key<'a>(&'a self, namespace: &'a str, name: &'a str) -> VersionKey<'a> {
        VersionKey { family: self.family.as_bytes(), namespace: namespace.as_bytes(), name: name.as_bytes() }
    }

    /// Whether `key` falls inside this scope.
    #[must_use]
    pub fn contains(&self, key: VersionKey<'_>) -> bool {
        key.family == self.family.as_bytes()
            && self.namespace.as_ref().is_none_or(|namespace| namespace.as_bytes() == key.namespace)
    }

    /// What scopes that differ only in namespace have in common.
    pub(crate) fn family(&self) -> &Arc<str> {
        &self.family
    }

    pub(crate) fn namespace(&self) -> Option<&str> {
        self.namespace.as_deref()
    }

    fn selector(&self) -> &str {
        self.part(2)
    }

    fn part(&self, index: usize) -> &str {
        self.family.splitn(3, SEPARATOR).nth(index).unwrap_or_default()
    }
}

impl fmt::Display for Scope {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.kind())?;
        let namespace = self.namespace.as_deref().unwrap_or_default();
        let qualifiers =
            [(".", self.group()), (" in namespace ", namespace), (" matching ", self.selector())];
        qualifiers
            .iter()
            .filter(|(_, text)| !text.is_empty())
            .try_for_each(|(lead, text)| write!(f, "{lead}{text}"))
    }
}

/// A borrowed key of a [`ResourceVersionMap`](crate::ResourceVersionMap), made by [`Scope::key`].
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct VersionKey<'a> {
    pub(super) family: &'a [u8],
    pub(super) namespace: &'a [u8],
    pub(super) name: &'a [u8],
}

impl Hash for VersionKey<'_> {
    #[inline]
    fn hash<H: Hasher>(&self, state: &mut H) {
        state.write_usize(self.family.len() << 16 ^ self.namespace.len() << 8 ^ self.name.len());
        state.write(self.family);
        state.write(self.namespace);
        state.write(self.name);
    }
}

impl fmt::Debug for VersionKey<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let parts = [self.family, self.namespace, self.name].map(String::from_utf8_lossy);
        f.debug_tuple("VersionKey").field(&parts).finish()
    }
}
