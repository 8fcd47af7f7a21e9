//! A controller's life, from its first poll to its end.

use super::{
    action::{Action, ReconcileError},
    builder::ControllerBuilder,
    task::Task,
    workers::{Event, Reconciler, Workers},
};
use crate::object::Watchable;
use futures::{
    FutureExt, StreamExt,
    future::{BoxFuture, pending, poll_immediate},
    stream::FuturesUnordered,
};
use kube_lockfree_core::{Error, ErrorKind, Reads, controller::Lifetime, schedule::Consumer};
use std::{
    fmt::Display,
    mem,
    pin::{Pin, pin},
    sync::Arc,
    task::{Context, Poll},
};
use tokio::runtime::Handle;
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};
use tracing::{Instrument, Span};

/// Enough to hide the server's latency, and too few to use up its patience or the process's files.
const DEFAULT_CONCURRENCY: usize = 16;

impl<K: Watchable> ControllerBuilder<K> {
    /// The controller, which calls `reconcile` for each object that is due. It does nothing until it is awaited.
    ///
    /// No object is reconciled twice at once. After an error, a panic or a timeout the object is retried in 50 ms,
    /// and then after twice as long each time, up to 5 minutes. A change by somebody else runs it at once.
    ///
    /// Errors are logged, unless there is an [error policy](Controller::error_policy), so keep secrets out of them.
    pub fn run<E, C, Fut>(
        self,
        reconcile: impl Fn(Arc<K>, Reads, Arc<C>) -> Fut + Send + Sync + 'static,
        context: Arc<C>,
    ) -> Controller<K, E, C>
    where
        E: Display + Send + 'static,
        C: Send + Sync + 'static,
        Fut: Future<Output = Result<Action, E>> + Send + 'static,
    {
        let reconcile = Box::new(move |object, reads, context| reconcile(object, reads, context).boxed());
        let reconciler = Reconciler { reconcile, context, error_policy: None, on_result: None };
        Controller { unstarted: Some(Box::new((self, reconciler))), started: pending().boxed() }
    }
}

/// A controller, from [`ControllerBuilder::run`]. Await it, or spawn it.
///
/// It ends with `Ok` after a shutdown. If one of its caches stops, it lets the reconciles under way finish, and ends
/// with an error of kind [`Stopped`](ErrorKind::Stopped). Other watch errors hold up no trigger.
///
/// Dropping it cancels its reconciles, each at its next `await`. To start again, make a new one from the same caches.
/// That begins by reconciling every object.
///
/// # Panics
/// If it is polled outside a Tokio runtime.
#[derive(derive_more::Debug)]
#[debug("Controller")]
#[must_use = "a controller does nothing until it is awaited"]
pub struct Controller<K: Watchable, E, C> {
    unstarted: Option<Box<Unstarted<K, E, C>>>,
    started: BoxFuture<'static, Result<(), Error>>,
}

type Unstarted<K, E, C> = (ControllerBuilder<K>, Reconciler<K, E, C>);

impl<K: Watchable, E, C> Controller<K, E, C> {
    /// Has `policy` say when to retry after an error, in place of the backoff and the log line. A panic and a timeout
    /// still get those. It has no effect once the controller has been polled.
    ///
    /// ```
    /// # use k8s_openapi::api::core::v1::Pod;
    /// # use kube_lockfree::{Action, Cache, Error, Reads};
    /// # use std::{sync::Arc, time::Duration};
    /// # async fn reconcile(_: Arc<Pod>, _: Reads, _: Arc<()>) -> Result<Action, Error> { Ok(Action::await_change()) }
    /// # async fn run(pods: Cache<Pod>) -> Result<(), Error> {
    /// let controller = pods.controller().run(reconcile, Arc::new(()));
    /// controller.error_policy(|_pod, _error, _context| Action::requeue(Duration::from_secs(5))).await
    /// # }
    /// ```
    pub fn error_policy(
        mut self,
        policy: impl Fn(Arc<K>, &E, Arc<C>) -> Action + Send + Sync + 'static,
    ) -> Self {
        if let Some(unstarted) = &mut self.unstarted {
            unstarted.1.error_policy = Some(Box::new(policy));
        }
        self
    }

    /// Calls `observe` with the result of each reconcile, on that reconcile's task and in its span. It has no effect
    /// once the controller has been polled.
    pub fn on_result(
        mut self,
        observe: impl Fn(&Arc<K>, &Result<Action, ReconcileError<E>>) + Send + Sync + 'static,
    ) -> Self {
        if let Some(unstarted) = &mut self.unstarted {
            unstarted.1.on_result = Some(Box::new(observe));
        }
        self
    }
}

impl<K: Watchable, E: Display + Send + 'static, C: Send + Sync + 'static> Future for Controller<K, E, C> {
    type Output = Result<(), Error>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        if let Some(unstarted) = self.unstarted.take() {
            let (builder, reconciler) = *unstarted;
            self.started = run(builder, reconciler).boxed();
        }
        self.started.poll_unpin(cx)
    }
}

async fn any(triggers: Vec<BoxFuture<'static, ()>>) {
    if FuturesUnordered::from_iter(triggers).next().await.is_none() {
        pending().await
    }
}

async fn run<K: Watchable, E: Display + Send + 'static, C: Send + Sync + 'static>(
    mut builder: ControllerBuilder<K>,
    reconciler: Reconciler<K, E, C>,
) -> Result<(), Error> {
    let (lifetime, cancellation) = (builder.begin(), CancellationToken::new());
    let _cancels_when_dropped = cancellation.clone().drop_guard();
    let outcome = tokio::select! {
        biased;
        () = any(mem::take(&mut builder.forced_shutdowns)) => Ok(()),
        outcome = run_until_shutdown(builder, reconciler, &lifetime, cancellation) => outcome,
    };
    outcome.inspect_err(|error| lifetime.fail(error))
}

async fn run_until_shutdown<K: Watchable, E: Display + Send + 'static, C: Send + Sync + 'static>(
    mut builder: ControllerBuilder<K>,
    reconciler: Reconciler<K, E, C>,
    lifetime: &Lifetime,
    cancellation: CancellationToken,
) -> Result<(), Error> {
    let concurrency = match builder.concurrency {
        None => DEFAULT_CONCURRENCY.max(Handle::current().metrics().num_workers()),
        Some(0) => usize::MAX,
        Some(limit) => limit.into(),
    };
    let (events, name): (Consumer<Event>, Arc<str>) = (Consumer::default(), Arc::clone(&builder.name));
    let monitor = builder.cache.status().monitor.clone();
    let reporter = monitor.reporter();
    let workers = Arc::new(Workers {
        reconciler,
        name: Arc::clone(&name),
        timeout: builder.timeout,
        election: builder.election.clone(),
        span: Span::current(),
        events: events.producer(),
        cancellation,
        monitor,
    });
    let mut shutdown = pin!(any(mem::take(&mut builder.graceful_shutdowns)));
    let open = async {
        let mut open = pin!(builder.open(lifetime));
        // Only a controller that must wait counts as starting, or each restart could fail a probe.
        if let Some(outcome) = poll_immediate(&mut open).await {
            return outcome;
        }
        lifetime.announce();
        open.await
    };
    let dispatcher = tokio::select! {
        biased;
        () = &mut shutdown => return Ok(()),
        dispatcher = open => dispatcher?,
    };

    // On a task of its own, as a future in `main` is on no worker thread and would have to wake one for each job.
    let to_task = events.producer();
    let task = Task::new(dispatcher, &name, concurrency, workers, events, reporter);
    let mut task = AbortOnDropHandle::new(tokio::spawn(task.run().in_current_span()));
    let joined = tokio::select! {
        biased;
        joined = &mut task => joined,
        () = shutdown => {
            to_task.push(Event::ShutDown);
            task.await
        }
    };
    joined.unwrap_or_else(|cause| {
        let reason = if cause.is_panic() { "a source of triggers panicked" } else { "its runtime shut down" };
        Err(Error::new(ErrorKind::Stopped, &name, format!("the controller stopped: {reason}")))
    })
}
