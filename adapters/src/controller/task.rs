//! The controller's own task, which owns the scheduler and runs none of the reconciles.

use super::{
    dispatch::Dispatcher,
    faults::Faults,
    gate::Gate,
    workers::{Event, Finished, Job, Spawn},
};
use crate::{
    error::Error,
    object::Watchable,
    observe::{
        Cause, Health,
        export::{ControllerGauges, ControllerMetrics},
    },
    pace::pause,
    watch::Timer,
};
use kube_lockfree_core::{
    ObjectKey,
    schedule::{Consumer, Ended, Jobs, Run},
};
use std::{
    future::poll_fn,
    mem,
    sync::{Arc, Weak},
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

/// The most objects that are taken from the queue between two pauses.
const OBJECTS_IN_A_TURN: usize = 256;

pub(super) struct Task<K: Watchable> {
    dispatcher: Dispatcher<K>,
    name: Arc<str>,
    concurrency: usize,
    workers: Arc<dyn Spawn<K>>,
    events: Consumer<Event>,
    /// Empty between turns. It is kept for its room.
    collected: Vec<Event>,
    gate: Gate,
    faults: Faults,
    metrics: ControllerMetrics,
    quick_reconciles: usize,
    /// The jobs that share a task, and when they must have been taken.
    shared: Option<(Arc<Jobs<Job<K>>>, Duration)>,
    /// The runs whose `Reads` have outlived them, and so may still add dependencies.
    outlived: Vec<(ObjectKey, Weak<Run<Cause>>)>,
    started_at: Instant,
    next_tick: Duration,
    timer: Timer,
    /// Set once it must start no more reconciles.
    outcome: Option<Result<(), Error>>,
}

/// Why a turn has ended.
enum Turn {
    HasMore,
    Ended(Result<(), Error>),
}

impl<K: Watchable> Task<K> {
    pub(super) fn new(
        dispatcher: Dispatcher<K>,
        name: Arc<str>,
        concurrency: usize,
        workers: Arc<dyn Spawn<K>>,
        events: Consumer<Event>,
    ) -> Self {
        Self {
            faults: Faults::new(&name, dispatcher.handle.0.health.clone()),
            metrics: ControllerMetrics::new(&name),
            dispatcher,
            name,
            concurrency,
            workers,
            events,
            collected: Vec::new(),
            gate: Gate::default(),
            quick_reconciles: 0,
            shared: None,
            outlived: Vec::new(),
            started_at: Instant::now(),
            next_tick: TICK,
            timer: Timer::default(),
            outcome: None,
        }
    }

    pub(super) async fn run(mut self) -> Result<(), Error> {
        loop {
            match poll_fn(|cx| self.take_turn(cx)).await {
                Turn::HasMore => pause().await,
                Turn::Ended(outcome) => return outcome,
            }
        }
    }

    fn take_turn(&mut self, cx: &mut Context<'_>) -> Poll<Turn> {
        let now = self.started_at.elapsed();
        self.dispatcher.scheduler().advance(now);
        if now >= self.next_tick {
            self.tick(now);
        }
        // The updates come first, so that the echoes among them are known for what they are.
        let mut has_more = self.take_updates(cx);
        self.take_events(cx);
        self.gate.release(cx, self.dispatcher.scheduler(), &mut self.faults);
        if self.outcome.is_none() {
            has_more |= self.start_reconciles(now);
            // A new wait does nothing until it is polled.
            has_more |= self.gate.release(cx, self.dispatcher.scheduler(), &mut self.faults);
        }
        self.dispatcher.count_edges();
        self.faults.publish(self.concurrency.saturating_mul(2));
        if self.dispatcher.scheduler().running().len() == 0
            && let Some(outcome) = self.outcome.take()
        {
            return Poll::Ready(Turn::Ended(outcome));
        }
        let deadlines = [self.dispatcher.scheduler().queue().next_deadline(), self.share_out_if_late(now)];
        let deadline = deadlines.into_iter().flatten().fold(self.next_tick, Duration::min);
        if has_more || self.timer.has_reached(Some(self.started_at + deadline), cx) {
            return Poll::Ready(Turn::HasMore);
        }
        Poll::Pending
    }

    fn take_updates(&mut self, cx: &mut Context<'_>) -> bool {
        let has_more = self.dispatcher.take_updates(cx).unwrap_or_else(|error| {
            self.dispatcher.handle.0.health.set(Health::Stopped(error.clone()));
            self.outcome = Some(Err(error));
            false
        });
        for object in mem::take(&mut self.dispatcher.wakeups.deleted) {
            self.gate.forget(&object, self.dispatcher.scheduler());
            self.faults.forget(&object);
        }
        has_more
    }

    fn take_events(&mut self, cx: &mut Context<'_>) {
        self.events.register(cx.waker());
        let mut events = mem::take(&mut self.collected);
        self.events.take_all(&mut events);
        for event in events.drain(..) {
            match event {
                Event::Finished(finished) => self.on_finished(finished),
                Event::ShutDown => _ = self.outcome.get_or_insert(Ok(())),
            }
        }
        events.shrink_to(OBJECTS_IN_A_TURN);
        self.collected = events;
    }

    fn on_finished(&mut self, Finished { reads, ending, outcome, took, was_quick }: Finished) {
        self.quick_reconciles = if was_quick { self.quick_reconciles.saturating_add(1) } else { 0 };
        self.metrics.count_end(outcome, took);
        self.faults.on_end(reads.object(), outcome);
        match self.dispatcher.end(&reads, ending) {
            Ended::Normally => {}
            Ended::Deleted => self.faults.forget(reads.object()),
            Ended::InALoop => tracing::warn!(
                source = %self.name,
                object = reads.object().to_string(),
                causes = %reads.causes(),
                "the object's own writes keep triggering it, so it is slowed",
            ),
        }
        if Arc::strong_count(&reads.run) > 1 {
            self.outlived.push((reads.object().clone(), Arc::downgrade(&reads.run)));
        }
    }

    /// Says whether it has stopped only to let other tasks run.
    fn start_reconciles(&mut self, now: Duration) -> bool {
        // A hung reconcile gives up its slot, but there is a limit to that too.
        let slots = self.concurrency.saturating_add(self.faults.hung().min(self.concurrency));
        let (mut jobs, mut taken): (Vec<Job<K>>, usize) = (Vec::new(), 0);
        while taken < OBJECTS_IN_A_TURN
            && self.dispatcher.scheduler().running().len() < slots
            && let Some(work) = self.dispatcher.scheduler().take()
        {
            taken += 1;
            self.next_tick = self.next_tick.min(now + TICK);
            // The object is loaded after the check, so that it is as new as its writes.
            if let Some(work) = self.gate.admit(&mut self.dispatcher, work, now)
                && let Some(object) = self.dispatcher.load(&work.key)
            {
                self.metrics.count_begin(work.waited, work.causes.named());
                jobs.push(Job { object, reads: self.dispatcher.begin(work) });
            }
        }
        if !jobs.is_empty() {
            let is_alone = self.quick_reconciles >= QUICK_RECONCILES_TO_SHARE
                && self.shared.as_ref().is_none_or(|(earlier, _)| earlier.left() == 0);
            let jobs: Arc<Jobs<Job<K>>> = Arc::new(jobs.into_iter().collect());
            if is_alone && jobs.left() > 1 {
                self.shared = Some((Arc::clone(&jobs), now + LONGEST_SHARED_WAIT));
            }
            Arc::clone(&self.workers).spawn(&jobs, is_alone);
        }
        taken == OBJECTS_IN_A_TURN
    }

    /// Returns when to look again.
    fn share_out_if_late(&mut self, now: Duration) -> Option<Duration> {
        if let Some((jobs, _)) = self.shared.take_if(|(jobs, deadline)| jobs.left() == 0 || now >= *deadline)
        {
            Arc::clone(&self.workers).spawn(&jobs, false);
        }
        self.shared.as_ref().map(|(_, deadline)| *deadline)
    }

    fn tick(&mut self, now: Duration) {
        let is_idle = self.dispatcher.scheduler().running().len() + self.gate.held().len() == 0;
        self.next_tick = now + if is_idle { IDLE_TICK } else { TICK };
        self.dispatcher.look_for_vanished_children();
        self.outlived.retain(|(object, run)| {
            let is_still_held = run.strong_count() > 0;
            self.dispatcher.forget_if_gone(object);
            is_still_held
        });
        let edges = self.dispatcher.count_edges();
        let scheduler = self.dispatcher.scheduler();
        let depth = scheduler.queue().depth();
        self.faults.look_for_overdue(scheduler.running(), self.gate.held(), now);
        self.metrics.set(&ControllerGauges {
            edges,
            depth,
            active: scheduler.running().len(),
            awaiting_writes: self.gate.held().len(),
            longest_running: scheduler.running().map(|(_, since)| now - since).max().unwrap_or_default(),
        });
    }
}

impl<K: Watchable> Drop for Task<K> {
    /// Gauges keep their last value, so that must not speak of a controller which is gone.
    fn drop(&mut self) {
        self.metrics.set(&ControllerGauges::default());
    }
}
