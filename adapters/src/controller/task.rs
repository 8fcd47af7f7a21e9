//! The controller's own task, which owns the scheduler and runs none of the reconciles.

use super::workers::{Event, Finished, Job, Spawn};
use crate::{
    cache::Cache, object::Watchable, observe::export::ControllerMetrics, runtime::Tokio, watch::Timer,
};
use kube_lockfree_core::{
    Error,
    controller::{Dispatcher, Gauges},
    monitor::Reporter,
    runtime::Runtime,
    schedule::{Consumer, Jobs},
};
use std::{
    future::poll_fn,
    sync::Arc,
    task::{Context, Poll},
    time::Duration,
};
use tokio::time::Instant;

/// How often it looks for what is overdue, and exports its gauges.
const TICK: Duration = Duration::from_secs(1);

/// As `TICK`, while nothing runs or waits.
const IDLE_TICK: Duration = Duration::from_secs(5);

/// After this many quick reconciles in a row, the next ones share a task.
const QUICK_RECONCILES_TO_SHARE: usize = 32;

/// Jobs that have waited this long for a task that they share get their own, as a reconcile may be blocking that one.
const LONGEST_SHARED_WAIT: Duration = Duration::from_millis(10);

/// The room for events that is kept between turns.
const KEPT_EVENTS: usize = 256;

pub(super) struct Task<K: Watchable> {
    dispatcher: Dispatcher<Cache<K>>,
    concurrency: usize,
    workers: Arc<dyn Spawn<K>>,
    events: Consumer<Event>,
    /// Empty between turns. It is kept for its room.
    collected: Vec<Event>,
    metrics: ControllerMetrics,
    reporter: Reporter,
    quick_reconciles: usize,
    /// The jobs that share a task, and when they must have been taken.
    shared: Option<(Arc<Jobs<Job<K>>>, Duration)>,
    started_at: Instant,
    next_tick: Duration,
    timer: Timer,
    /// Set once it must start no more reconciles.
    outcome: Option<Result<(), Error>>,
}

impl<K: Watchable> Task<K> {
    pub(super) fn new(
        dispatcher: Dispatcher<Cache<K>>,
        name: &Arc<str>,
        concurrency: usize,
        workers: Arc<dyn Spawn<K>>,
        events: Consumer<Event>,
        reporter: Reporter,
    ) -> Self {
        Self {
            metrics: ControllerMetrics::new(name),
            reporter,
            dispatcher,
            concurrency,
            workers,
            events,
            collected: Vec::new(),
            quick_reconciles: 0,
            shared: None,
            started_at: Instant::now(),
            next_tick: TICK,
            timer: Timer::default(),
            outcome: None,
        }
    }

    pub(super) async fn run(mut self) -> Result<(), Error> {
        loop {
            match poll_fn(|cx| self.take_turn(cx)).await {
                None => Tokio::pause().await,
                Some(outcome) => return outcome,
            }
        }
    }

    /// It gives the outcome once the controller has ended, and `None` to go on after a pause.
    fn take_turn(&mut self, cx: &mut Context<'_>) -> Poll<Option<Result<(), Error>>> {
        let now = self.started_at.elapsed();
        let mut has_more = self.dispatcher.take_updates(cx, now).unwrap_or_else(|error| {
            self.outcome = Some(Err(error));
            false
        });
        self.take_events(cx);
        if now >= self.next_tick {
            self.next_tick = now + IDLE_TICK;
            self.metrics.set(&self.dispatcher.tick());
            // It may have found objects to forget.
            has_more = true;
        }
        if self.outcome.is_none() && self.workers.may_start() {
            let (jobs, has_paused) = self.dispatcher.start(cx, self.concurrency);
            self.spawn(jobs, now);
            has_more |= has_paused;
        }
        self.dispatcher.publish(self.concurrency);
        if !self.dispatcher.is_idle() {
            self.next_tick = self.next_tick.min(now + TICK);
        }
        if self.dispatcher.running() == 0
            && let Some(outcome) = self.outcome.take()
        {
            return Poll::Ready(Some(outcome));
        }
        let deadlines = [self.dispatcher.next_deadline(), self.share_out_if_late(now)];
        let deadline = deadlines.into_iter().flatten().fold(self.next_tick, Duration::min);
        if has_more || self.timer.has_reached(Some(self.started_at + deadline), cx) {
            return Poll::Ready(None);
        }
        self.reporter.report(|| self.dispatcher.pending(!self.workers.may_start()));
        Poll::Pending
    }

    fn take_events(&mut self, cx: &mut Context<'_>) {
        self.events.register(cx.waker());
        self.events.take_all(&mut self.collected);
        for event in self.collected.drain(..) {
            match event {
                Event::Finished(Finished { reads, ending, outcome, took, was_quick }) => {
                    self.quick_reconciles =
                        if was_quick { self.quick_reconciles.saturating_add(1) } else { 0 };
                    self.metrics.count_end(outcome, took);
                    self.dispatcher.end(reads, ending, outcome);
                }
                Event::ShutDown => _ = self.outcome.get_or_insert(Ok(())),
            }
        }
        self.collected.shrink_to(KEPT_EVENTS);
    }

    fn spawn(&mut self, jobs: Vec<Job<K>>, now: Duration) {
        if jobs.is_empty() {
            return;
        }
        for job in &jobs {
            self.metrics.count_begin(job.waited, job.reads.causes().named());
        }
        let is_alone = self.quick_reconciles >= QUICK_RECONCILES_TO_SHARE
            && self.shared.as_ref().is_none_or(|(earlier, _)| earlier.left() == 0);
        let jobs: Arc<Jobs<Job<K>>> = Arc::new(jobs.into_iter().collect());
        if is_alone && jobs.left() > 1 {
            self.shared = Some((Arc::clone(&jobs), now + LONGEST_SHARED_WAIT));
        }
        Arc::clone(&self.workers).spawn(&jobs, is_alone);
    }

    /// Returns when to look again.
    fn share_out_if_late(&mut self, now: Duration) -> Option<Duration> {
        if let Some((jobs, _)) = self.shared.take_if(|(jobs, deadline)| jobs.left() == 0 || now >= *deadline)
        {
            Arc::clone(&self.workers).spawn(&jobs, false);
        }
        self.shared.as_ref().map(|(_, deadline)| *deadline)
    }
}

impl<K: Watchable> Drop for Task<K> {
    /// Gauges keep their last value, so that must not speak of a controller which is gone.
    fn drop(&mut self) {
        self.metrics.set(&Gauges::default());
    }
}
