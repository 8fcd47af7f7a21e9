//! Which updates are worth a reconcile.

use crate::object::identity_of;
use derive_where::derive_where;
use kube::{Resource, ResourceExt};
use kube_lockfree_core::collection::UpdateFilter;
use std::{cmp::Ordering, sync::Arc};

/// Decides which updates of an object count as changes, for [`Cache::filtered`](crate::Cache::filtered).
///
/// Additions, deletions and re-creations always count, and so does an update on which the filter panics.
///
/// ```
/// # use k8s_openapi::api::apps::v1::Deployment;
/// use kube_lockfree::{Cache, ChangeFilter, ControllerBuilder};
///
/// fn ignoring_status(deployments: &Cache<Deployment>) -> ControllerBuilder<Deployment> {
///     deployments.filtered(ChangeFilter::generation().or(ChangeFilter::labels())).controller()
/// }
/// ```
#[derive_where(Clone, Debug)]
#[derive_where(skip_inner(Debug))]
#[must_use]
pub struct ChangeFilter<K>(pub(super) Arc<UpdateFilter<K>>);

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

    /// This filter as a cache applies it, after any `earlier` one.
    pub(super) fn after(self, earlier: Option<Self>) -> Self {
        // After a rewind, an equal generation may stand for another spec.
        Self::new(move |old, new| {
            is_rewind(old, new) || earlier.iter().chain([&self]).all(|it| it.0(old, new))
        })
    }
}

fn is_rewind<K: Resource>(old: &K, new: &K) -> bool {
    identity_of(new).order(identity_of(old)).is_some_and(Ordering::is_le)
}
