//! Which updates are worth a reconcile.

use super::update::Changed;
use crate::object::identity_of;
use kube::{Resource, ResourceExt};
use std::{cmp::Ordering, fmt, sync::Arc};

type Passes<K> = dyn Fn(&K, &K) -> bool + Send + Sync;

/// Decides which updates of an object count as changes, for [`Cache::filtered`](crate::Cache::filtered).
///
/// Additions, deletions and re-creations always count.
///
/// ```
/// # use k8s_openapi::api::apps::v1::Deployment;
/// use kube_lockfree::{Cache, ChangeFilter, ControllerBuilder};
///
/// fn ignoring_status(deployments: &Cache<Deployment>) -> ControllerBuilder<Deployment> {
///     deployments.filtered(ChangeFilter::generation().or(ChangeFilter::labels())).controller()
/// }
/// ```
#[must_use]
pub struct ChangeFilter<K>(Arc<Passes<K>>);

impl<K: Resource + 'static> ChangeFilter<K> {
    /// Passes the updates for which `passes(old, new)` holds.
    pub fn new(passes: impl Fn(&K, &K) -> bool + Send + Sync + 'static) -> Self {
        Self(Arc::new(passes))
    }

    /// Passes a new `metadata.generation`, and every update of a kind that has none, such as Secrets.
    ///
    /// It also passes changed finalizers and a new deletion timestamp, which kube's `finalizer` waits for.
    pub fn generation() -> Self {
        Self::new(|old, new| {
            new.meta().generation.is_none()
                || old.meta().generation != new.meta().generation
                || old.finalizers() != new.finalizers()
                || old.meta().deletion_timestamp != new.meta().deletion_timestamp
        })
    }

    /// Passes changed labels.
    pub fn labels() -> Self {
        Self::new(|old, new| old.labels() != new.labels())
    }

    /// Passes changed annotations.
    pub fn annotations() -> Self {
        Self::new(|old, new| old.annotations() != new.annotations())
    }

    /// Passes what either filter passes.
    pub fn or(self, other: Self) -> Self {
        Self::new(move |old, new| self.0(old, new) || other.0(old, new))
    }

    pub(super) fn and(self, other: Self) -> Self {
        Self::new(move |old, new| self.0(old, new) && other.0(old, new))
    }

    pub(super) fn passes(&self, changed: &Changed<K>) -> bool {
        match (changed.old_value(), changed.new_value()) {
            // After a rewind, an equal generation may stand for another spec.
            (Some(old), Some(new)) if !is_rewind::<K>(old, new) => self.0(old, new),
            _ => true,
        }
    }
}

fn is_rewind<K: Resource>(old: &K, new: &K) -> bool {
    identity_of(new).order(identity_of(old)).is_some_and(Ordering::is_le)
}

impl<K> Clone for ChangeFilter<K> {
    fn clone(&self) -> Self {
        Self(Arc::clone(&self.0))
    }
}

impl<K> fmt::Debug for ChangeFilter<K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ChangeFilter").finish_non_exhaustive()
    }
}
