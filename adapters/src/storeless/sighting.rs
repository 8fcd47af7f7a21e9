//! News of one object.

use crate::object::key_of;
use kube::Resource;
use kube_lockfree_core::{KeyRef, Observation, Scope, Vanished, ledger::Outcome};
use std::fmt;

/// What a [`Sighting`] says of its object. Ignoring a variant would lose changes, so the enum is closed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum News {
    /// The object was not known. A watch's first list reports every object this way.
    Added,
    /// The object has another version.
    Changed,
    /// The object took the name of another, whose deletion was missed.
    Recreated,
    /// The object was deleted, or left the selector. Overlapping watches each report this, unless the name is
    /// known to have been taken again since.
    Deleted,
    /// The object went while the watch was disconnected, or its last state does not deserialize. So only its
    /// identity is known.
    Vanished,
}

impl News {
    pub(super) fn of(outcome: Outcome) -> Option<Self> {
        match outcome {
            Outcome::News(Observation::New) => Some(Self::Added),
            Outcome::News(Observation::Recreated) => Some(Self::Recreated),
            Outcome::News(_) => Some(Self::Changed),
            Outcome::Deleted => Some(Self::Deleted),
            Outcome::Dropped | Outcome::Listed { .. } | Outcome::Nothing => None,
        }
    }
}

/// News of one object, from a watch that stores none.
///
/// It displays as `added Secret prod/db-password`. Neither that nor `Debug` shows the contents.
#[derive(Clone)]
pub struct Sighting<K>(Subject<K>);

#[derive(Clone)]
enum Subject<K> {
    Present(News, Scope, K),
    Vanished(Vanished),
}

impl<K: Resource> Sighting<K> {
    pub(super) fn of(news: News, scope: &Scope, object: K) -> Self {
        Self(Subject::Present(news, scope.clone(), object))
    }

    pub(super) fn vanished(object: Vanished) -> Self {
        Self(Subject::Vanished(object))
    }

    /// What happened.
    #[must_use]
    pub fn news(&self) -> News {
        match self.0 {
            Subject::Present(news, ..) => news,
            Subject::Vanished(_) => News::Vanished,
        }
    }

    /// What the reporting watch covers, which gives the object's group and kind.
    #[must_use]
    pub fn scope(&self) -> &Scope {
        let (Subject::Present(_, scope, _) | Subject::Vanished(Vanished { scope, .. })) = &self.0;
        scope
    }

    /// The object's namespace; empty if it is cluster-scoped.
    #[must_use]
    pub fn namespace(&self) -> &str {
        self.key().namespace
    }

    /// The object's name.
    #[must_use]
    pub fn name(&self) -> &str {
        self.key().name
    }

    /// The object's UID.
    #[must_use]
    pub fn uid(&self) -> &str {
        match &self.0 {
            Subject::Present(.., object) => object.meta().uid.as_deref().unwrap_or_default(),
            Subject::Vanished(gone) => &gone.uid,
        }
    }

    /// The object as the server sent it, unless it [vanished](News::Vanished).
    #[must_use]
    pub fn into_object(self) -> Option<K> {
        match self.0 {
            Subject::Present(.., object) => Some(object),
            Subject::Vanished(_) => None,
        }
    }

    /// Borrows what [`Sighting::into_object`] returns.
    #[must_use]
    pub fn object(&self) -> Option<&K> {
        match &self.0 {
            Subject::Present(.., object) => Some(object),
            Subject::Vanished(_) => None,
        }
    }

    fn key(&self) -> KeyRef<'_> {
        match &self.0 {
            Subject::Present(.., object) => key_of(object).unwrap_or_default(),
            Subject::Vanished(gone) => KeyRef { namespace: &gone.namespace, name: &gone.name },
        }
    }
}

impl<K: Resource> fmt::Display for Sighting<K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let news = match self.news() {
            News::Added => "added",
            News::Changed => "changed",
            News::Recreated => "recreated",
            News::Deleted => "deleted",
            News::Vanished => "vanished",
        };
        write!(f, "{news} {} {}", self.scope().kind(), self.key())
    }
}

impl<K: Resource> fmt::Debug for Sighting<K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}({})", self.news(), self.key())
    }
}
