//! Runs reconciles on Tokio's tasks.
//!
//! A task costs more than a reconcile that finds nothing to do. So while reconciles are *quick*, which is to end in
//! their first poll and soon, one task works through all the jobs that have a slot. As soon as one is not, each job
//! that is left gets a task of its own, and so do all later ones until they are quick again. That spreads reconciles
//! which burn CPU over the cores. A reconcile stays on the task that began it.

use super::action::{Action, ReconcileError};
use crate::{
    election::Election,
    object::{Watchable, key_of},
};
use futures::{FutureExt, future::BoxFuture};
use kube_lockfree_core::{
    Reads,
    controller::{self, Outcome},
    monitor::{self, MonitorSlot},
    schedule::{Ending, Jobs, Producer},
};
use std::{
    fmt::{self, Display},
    future::poll_fn,
    mem,
    panic::{AssertUnwindSafe, catch_unwind},
    pin::pin,
    sync::Arc,
    task::Poll,
    time::Duration,
};
use tokio::time::{Instant, timeout};
use tokio_util::sync::CancellationToken;
use tracing::{Instrument, Span};

const LONGEST_QUICK_RECONCILE: Duration = Duration::from_micros(100);

type Reconcile<K, E, C> =
    dyn Fn(Arc<K>, Reads, Arc<C>) -> BoxFuture<'static, Result<Action, E>> + Send + Sync;
type ErrorPolicy<K, E, C> = dyn Fn(Arc<K>, &E, Arc<C>) -> Action + Send + Sync;
type OnResult<K, E> = dyn Fn(&Arc<K>, &Result<Action, ReconcileError<E>>) + Send + Sync;

/// The caller's functions.
pub(super) struct Reconciler<K, E, C> {
    pub(super) reconcile: Box<Reconcile<K, E, C>>,
    pub(super) context: Arc<C>,
    pub(super) error_policy: Option<Box<ErrorPolicy<K, E, C>>>,
    pub(super) on_result: Option<Box<OnResult<K, E>>>,
}

pub(super) type Job<K> = controller::Job<Arc<K>>;

pub(super) struct Finished {
    pub(super) reads: Reads,
    pub(super) ending: Ending,
    pub(super) outcome: Outcome,
    pub(super) took: Duration,
    pub(super) was_quick: bool,
}

/// What the controller's task is told.
pub(super) enum Event {
    Finished(Finished),
    ShutDown,
}

/// [`Workers`], without the types of the caller's functions.
pub(super) trait Spawn<K>: Send + Sync {
    /// Starts a task for each job that is left, or with `is_alone` one for them all.
    fn spawn(self: Arc<Self>, jobs: &Arc<Jobs<Job<K>>>, is_alone: bool);

    /// False while another replica may lead.
    fn may_start(&self) -> bool;
}

pub(super) struct Workers<K, E, C> {
    pub(super) reconciler: Reconciler<K, E, C>,
    pub(super) name: Arc<str>,
    pub(super) timeout: Option<Duration>,
    pub(super) election: Option<Election>,
    /// The parent of each reconcile's span.
    pub(super) span: Span,
    pub(super) events: Producer<Event>,
    pub(super) cancellation: CancellationToken,
    pub(super) monitor: MonitorSlot,
}

impl<K: Watchable, E: Display + Send + 'static, C: Send + Sync + 'static> Spawn<K> for Workers<K, E, C> {
    fn spawn(self: Arc<Self>, jobs: &Arc<Jobs<Job<K>>>, is_alone: bool) {
        for _ in 0..if is_alone { 1 } else { jobs.left() } {
            tokio::spawn(Arc::clone(&self).work(Arc::clone(jobs), is_alone));
        }
    }

    fn may_start(&self) -> bool {
        self.election.as_ref().is_none_or(Election::is_leader)
    }
}

impl<K: Watchable, E: Display + Send + 'static, C: Send + Sync + 'static> Workers<K, E, C> {
    async fn work(self: Arc<Self>, jobs: Arc<Jobs<Job<K>>>, mut is_alone: bool) {
        while let Some(job) = jobs.take().filter(|_| !self.cancellation.is_cancelled()) {
            let began_at = Instant::now();
            let (ending, outcome, was_quick) = {
                let mut reconcile = pin!(self.reconcile(&job));
                match poll_fn(|cx| Poll::Ready(reconcile.as_mut().poll(cx))).await {
                    Poll::Ready((ending, outcome)) => (ending, outcome, true),
                    Poll::Pending => {
                        self.share_out(&jobs, &mut is_alone);
                        tokio::select! {
                            biased;
                            () = self.cancellation.cancelled() => return,
                            (ending, outcome) = reconcile => (ending, outcome, false),
                        }
                    }
                }
            };
            let took = began_at.elapsed();
            let was_quick = was_quick && took <= LONGEST_QUICK_RECONCILE;
            // The controller is woken only after the last job, as Tokio would keep it behind this task meanwhile.
            self.events.push_quietly(Event::Finished(Finished {
                reads: job.reads,
                ending,
                outcome,
                took,
                was_quick,
            }));
            if !was_quick || !is_alone {
                self.share_out(&jobs, &mut is_alone);
                return;
            }
        }
        self.events.wake();
    }

    /// Leaves the jobs that nobody has taken to other tasks, and has the controller look at those that have finished.
    fn share_out(self: &Arc<Self>, jobs: &Arc<Jobs<Job<K>>>, is_alone: &mut bool) {
        if mem::take(is_alone) {
            Arc::clone(self).spawn(jobs, false);
        }
        self.events.wake();
    }

    async fn reconcile(&self, Job { object, reads, .. }: &Job<K>) -> (Ending, Outcome) {
        // With its feature `log`, tracing evaluates the fields of a span that nobody wants, so these do no work yet.
        let key = fmt::from_fn(|f| write!(f, "{:?}", reads.object().to_string()));
        let (source, causes) = (&self.name, fmt::from_fn(|f| reads.causes().fmt(f)));
        tracing::debug!(target: "kube_lockfree::causes", %source, object = %key, %causes, "triggered");
        let span = tracing::info_span!(
            parent: &self.span,
            "reconciling object",
            %source,
            object.r#ref = %key,
            object.reason = %causes,
        );
        let Reconciler { reconcile, context, .. } = &self.reconciler;
        let call = async {
            let reconcile = reconcile(Arc::clone(object), reads.clone(), Arc::clone(context));
            let result = match self.timeout {
                Some(limit) => timeout(limit, reconcile).await.map_err(|_| ReconcileError::TimedOut)?,
                None => reconcile.await,
            };
            result.map_err(ReconcileError::Failed)
        };
        let call = match &self.election {
            Some(election) => {
                let call =
                    election.while_leading(call).map(|it| it.unwrap_or(Err(ReconcileError::TermEnded)));
                Box::pin(call).left_future()
            }
            None => call.right_future(),
        };
        let run = async {
            let result = AssertUnwindSafe(reads.scope(call)).catch_unwind().await;
            let result = result.unwrap_or(Err(ReconcileError::Panicked));
            let conclude = || {
                self.tell_monitor(reads, &result);
                self.conclude(object, &result)
            };
            catch_unwind(AssertUnwindSafe(conclude)).unwrap_or((Ending::Failed, Outcome::Panic))
        };
        run.instrument(span).await
    }

    fn tell_monitor(&self, reads: &Reads, result: &Result<Action, ReconcileError<E>>) {
        let Some(monitor) = self.monitor.get() else { return };
        monitor.on_reconcile(monitor::Reconcile {
            controller: Arc::clone(&self.name),
            object: reads.object().clone(),
            causes: reads.causes().clone(),
            error: result.as_ref().err().map(|error| match error {
                ReconcileError::Failed(error) => format!("{error:#}"),
                other => other.to_string(),
            }),
        });
    }

    /// Calls the caller's other functions, whose panics are the object's failures too.
    fn conclude(&self, object: &Arc<K>, result: &Result<Action, ReconcileError<E>>) -> (Ending, Outcome) {
        let Reconciler { context, error_policy, on_result, .. } = &self.reconciler;
        if let Some(on_result) = on_result {
            on_result(object, result);
        }
        match result {
            Ok(Action { requeue_after: None }) => (Ending::Succeeded(None), Outcome::Success),
            Ok(Action { requeue_after }) => (Ending::Succeeded(*requeue_after), Outcome::Requeue),
            Err(ReconcileError::Panicked) => (Ending::Failed, Outcome::Panic),
            Err(ReconcileError::TimedOut) => (Ending::Failed, Outcome::Timeout),
            Err(ReconcileError::TermEnded) => (Ending::Failed, Outcome::Error),
            Err(ReconcileError::Failed(error)) => {
                let Some(policy) = error_policy else {
                    let name = key_of(&**object).unwrap_or_default().to_string();
                    tracing::warn!(
                        source = %self.name,
                        object = name,
                        error = format!("{error:#}"),
                        "reconcile failed"
                    );
                    return (Ending::Failed, Outcome::Error);
                };
                let action = policy(Arc::clone(object), error, Arc::clone(context));
                (Ending::FailedWith(action.requeue_after), Outcome::Error)
            }
        }
    }
}
