//! Leader election by a Lease.

mod campaign;

use crate::watch::now;
use campaign::Campaign;
use futures::{FutureExt, Stream, StreamExt};
use k8s_openapi::api::coordination::v1::Lease;
use kube::Api;
use kube_lockfree_core::{
    Error, Feed, Health,
    election::{Candidate, Term},
};
use std::{
    future::poll_fn,
    pin::pin,
    sync::Arc,
    task::Poll,
    time::{Duration, Instant},
};
use tokio_util::sync::{CancellationToken, DropGuard};

/// Campaigns for a Lease, so that of several replicas only one reconciles. Give it to each controller with
/// [`leader_election`](crate::ControllerBuilder::leader_election).
///
/// It needs the rights to `get`, `create` and `update` the Lease. It follows the rules of client-go, and
/// [compares no clocks](kube_lockfree_core::election). Where there is no Lease, nobody new leads for the first 15 s, as it
/// may have been deleted under a leader. Clones are handles to the same election. It resigns when the last is dropped.
///
/// ```
/// # use k8s_openapi::api::core::v1::Pod;
/// # use kube::Api;
/// # use kube_lockfree::{Action, Caches, Election, Error, Reads};
/// # use std::sync::Arc;
/// # async fn reconcile(_: Arc<Pod>, _: Reads, _: Arc<()>) -> Result<Action, Error> { Ok(Action::await_change()) }
/// async fn run(caches: Caches, pod_name: &str) -> Result<(), Error> {
///     let pods = caches.get::<Pod>();
///     pods.ready().await?;
///     let election = Election::start(Api::default_namespaced(caches.client()), "my-operator", pod_name);
///     let controller = pods.controller().leader_election(&election).shutdown_on_signal();
///     let outcome = controller.run(reconcile, Arc::new(())).await;
///     election.resign().await;
///     outcome
/// }
/// ```
#[derive(Clone, derive_more::Debug, derive_more::Display)]
#[display("{}", self.0.name)]
#[debug("Election({self})")]
pub struct Election(Arc<Handle>);

struct Handle {
    name: Arc<str>,
    status: Arc<Feed<Status, ()>>,
    stop: DropGuard,
    has_stopped: CancellationToken,
}

#[derive(Clone, Default)]
struct Status {
    term: Option<Term>,
    /// It is cancelled at the end of that term.
    ended: CancellationToken,
    /// The latest error, and when the failure will have lasted as long as a Lease does.
    failure: Option<(Error, Instant)>,
}

impl Election {
    /// Starts to campaign for the Lease named `lease`. `replica`, such as the Pod's name, is shown as its holder, with a
    /// random suffix.
    ///
    /// The leader renews it every 2 s, and stops leading 10 s after the last renewal that worked. Another takes over 15 s
    /// after that renewal.
    ///
    /// # Panics
    /// Outside a Tokio runtime.
    #[must_use = "dropping the election ends it"]
    pub fn start(leases: Api<Lease>, lease: &str, replica: &str) -> Self {
        Self::with_duration(leases, lease, replica, 15)
    }

    /// As [`Self::start`], with so many `seconds` (at least 2) in place of 15. The other times are in proportion. Give all
    /// replicas the same.
    ///
    /// # Panics
    /// Outside a Tokio runtime.
    #[must_use = "dropping the election ends it"]
    pub fn with_duration(leases: Api<Lease>, lease: &str, replica: &str, seconds: u16) -> Self {
        let (name, seconds): (Arc<str>, u16) = (format!("Lease {lease:?}").into(), seconds.max(2));
        let (stop, has_stopped) = (CancellationToken::new(), CancellationToken::new());
        let campaign = Campaign {
            leases,
            lease: lease.into(),
            name: Arc::clone(&name),
            identity: format!("{replica}_{:016x}", fastrand::u64(..)),
            seconds,
            candidate: Candidate::new(Duration::from_secs(seconds.into())),
            status: Arc::default(),
        };
        let (status, stops) = (Arc::clone(&campaign.status), has_stopped.clone().drop_guard());
        tokio::spawn(campaign.run(stop.clone()).map(|()| drop(stops)));
        Self(Arc::new(Handle { name, status, stop: stop.drop_guard(), has_stopped }))
    }

    /// Whether this replica leads at this instant.
    #[must_use]
    pub fn is_leader(&self) -> bool {
        self.0.status.read(|status| status.term.is_some_and(|term| now() < term.until))
    }

    /// `Degraded` while the Lease cannot be read or written, and `Stale` once that has lasted for its duration. A standby
    /// is healthy.
    #[must_use]
    pub fn health(&self) -> Health {
        match self.0.status.read(|status| status.failure.clone()) {
            None => Health::Healthy,
            Some((error, stale_at)) if now() < stale_at => Health::Degraded(vec![error]),
            Some((error, _)) => Health::Stale(vec![error]),
        }
    }

    /// Ends the term and the campaign for good, and releases the Lease, so that another replica takes over within seconds.
    /// It waits for the server, for at most a third of the duration. Call it once the controllers have ended.
    pub async fn resign(&self) {
        self.0.stop.token().cancel();
        self.0.has_stopped.cancelled().await;
    }

    /// Yields when a term begins.
    pub(crate) fn terms(&self) -> impl Stream<Item = ()> + Send + use<> {
        self.0.status.subscribe().skip(1).map(drop)
    }

    /// Runs `work` until the term ends. It looks at the clock before each poll, as the process may have been frozen.
    pub(crate) async fn while_leading<T>(&self, work: impl Future<Output = T>) -> Option<T> {
        let (ended, mut work) = (self.0.status.read(|status| status.ended.clone()), pin!(work));
        let guarded = poll_fn(|cx| match self.is_leader() && !ended.is_cancelled() {
            true => work.poll_unpin(cx).map(Some),
            false => Poll::Ready(None),
        });
        ended.run_until_cancelled(guarded).await.flatten()
    }
}
