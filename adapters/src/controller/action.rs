//! What a reconcile comes to.

use kube::{Api, Resource};
use kube_runtime::{
    controller,
    finalizer::{self, Event},
};
use serde::{Serialize, de::DeserializeOwned};
use std::{error::Error, fmt::Debug, sync::Arc, time::Duration};

/// When to reconcile an object again, if nothing triggers it sooner.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Action {
    pub(super) requeue_after: Option<Duration>,
}

impl Action {
    /// Reconcile it again after `delay`. Any reconcile that comes sooner takes the place of that one.
    #[must_use]
    pub const fn requeue(delay: Duration) -> Self {
        Self { requeue_after: Some(delay) }
    }

    /// Reconcile it only when it is triggered.
    #[must_use]
    pub const fn await_change() -> Self {
        Self { requeue_after: None }
    }
}

/// Why a reconcile did not succeed, for [`Controller::on_result`](super::Controller::on_result).
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum ReconcileError<E> {
    /// It returned this error.
    #[error("{0}")]
    Failed(E),
    /// It panicked.
    #[error("the reconcile panicked")]
    Panicked,
    /// It passed its [timeout](super::ControllerBuilder::timeout), and was cancelled.
    #[error("the reconcile timed out")]
    TimedOut,
    /// It was cancelled, as the replica no longer [leads](super::ControllerBuilder::leader_election).
    #[error("the reconcile was cancelled at the end of the leader's term")]
    TermEnded,
}

/// kube's [`finalizer`](kube_runtime::finalizer::finalizer()), for a reconcile that returns this crate's [`Action`].
///
/// After it has added the finalizer, it asks for the next reconcile, so it also works for a controller that
/// [skips its own writes](super::ControllerBuilder::skip_own_writes).
///
/// ```
/// # use k8s_openapi::api::core::v1::ConfigMap;
/// # use kube::{Api, ResourceExt, runtime::finalizer::{Error, Event}};
/// # use kube_lockfree::{Action, Caches, Reads, finalizer};
/// # use std::{io, sync::Arc};
/// async fn reconcile(map: Arc<ConfigMap>, _: Reads, caches: Arc<Caches>) -> Result<Action, Error<io::Error>> {
///     let api: Api<ConfigMap> = Api::namespaced(caches.client(), &map.namespace().unwrap_or_default());
///     finalizer(&api, "example.com/export", map, async |event| {
///         match event {
///             Event::Apply(map) => println!("exporting {}", map.name_any()),
///             Event::Cleanup(map) => println!("withdrawing {}", map.name_any()),
///         }
///         Ok(Action::await_change())
///     })
///     .await
/// }
/// ```
///
/// # Errors
/// As for kube's.
pub async fn finalizer<K, E, Fut>(
    api: &Api<K>,
    finalizer_name: &str,
    object: Arc<K>,
    reconcile: impl FnOnce(Event<K>) -> Fut,
) -> Result<Action, finalizer::Error<E>>
where
    K: Resource + Clone + DeserializeOwned + Serialize + Debug,
    E: Error + 'static,
    Fut: Future<Output = Result<Action, E>>,
{
    let is_terminating = object.meta().deletion_timestamp.is_some();
    // kube calls `reconcile` unless it has just added the finalizer, or there is nothing left to do.
    let mut action = Action { requeue_after: (!is_terminating).then_some(Duration::ZERO) };
    let chosen = &mut action;
    let reconcile = |event: Event<K>| async move {
        *chosen = reconcile(event).await?;
        Ok(controller::Action::await_change())
    };
    finalizer::finalizer(api, finalizer_name, object, reconcile).await?;
    Ok(action)
}
