//! Passes the updates of a controller's sources to its scheduler, and begins and ends the runs.

use super::{
    attachment::{Attachment, Options},
    faults::{Faults, Outcome},
    gate::Gate,
    handle::ControllerHandle,
    lifetime::Lifetime,
    reads::Reads,
    triggers::{self, Triggers, Wakeups, resolve},
};
use crate::{
    Cause, CauseKind, Error, Health, ObjectKey,
    collection::{Collection, Node, Role},
    monitor::Pending,
    mpsc::Consumer,
    schedule::{Ended, Ending, Run, Scheduler},
    table::TermSpace,
};
use futures::Stream;
use std::{
    borrow::Borrow,
    collections::HashMap,
    iter, mem,
    sync::{Arc, PoisonError, Weak, atomic::Ordering::Relaxed},
    task::{Context, Poll},
    time::Duration,
};

/// The most updates that are taken from one source, and the most objects from the queue, before others have their turn.
const MOST_IN_A_TURN: usize = 256;

/// Decides which rows of the collection `C` to reconcile, and when. It has one owner, who calls these in turn:
///
/// 1. [`take_updates`](Self::take_updates). They come first, so that the echoes among them are known for what they are.
/// 2. [`end`](Self::end), for each reconcile that has ended.
/// 3. [`start`](Self::start), and then it runs the jobs.
/// 4. [`publish`](Self::publish), and now and then [`tick`](Self::tick).
///
/// It sleeps until its waker is called, a reconcile ends, or the [next deadline](Self::next_deadline).
pub struct Dispatcher<C> {
    owners: C,
    handle: ControllerHandle,
    wakeups: Wakeups,
    attachment: Arc<Attachment>,
    sources: Vec<Triggers>,
    /// The sources that reconciles have opened by reading.
    new_sources: Consumer<Triggers>,
    gate: Gate,
    faults: Faults,
    now: Duration,
    /// Objects whose deletion may have been missed.
    to_check: Vec<ObjectKey>,
    /// How many relists each mirror had had at the last look for vanished children.
    relists: HashMap<TermSpace, u64>,
    /// The runs whose `Reads` have outlived them, and so may still add dependencies.
    outlived: Vec<(ObjectKey, Weak<Run<Cause>>)>,
}

/// One reconcile to run. `Debug` does not show the object.
pub struct Job<Row> {
    /// What to reconcile.
    pub object: Row,
    /// What it reads through.
    pub reads: Reads,
    /// How long it waited for its slot.
    pub waited: Duration,
}

/// A controller's sizes at one moment.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Gauges {
    /// Its tracked dependencies.
    pub edges: usize,
    /// The objects that are ready, and wait for a slot.
    pub depth: usize,
    /// The reconciles under way.
    pub active: usize,
    /// The objects that wait for a cache to show their writes.
    pub awaiting_writes: usize,
    /// The age of the oldest reconcile under way.
    pub longest_running: Duration,
}

impl<C: Collection<Key = ObjectKey> + Clone + 'static> Dispatcher<C> {
    /// Subscribes to `owners`, and makes all of them due. The controller counts as healthy from now on.
    pub fn new(owners: C, lifetime: &Lifetime, options: Options) -> Self {
        lifetime.handle.set_health(Health::Healthy);
        lifetime.announce();
        let (new_sources, table) = (Consumer::default(), Arc::clone(owners.as_collection().table));
        let everybody =
            move || iter::once(Arc::clone(&table)).flat_map(|table| table.snapshot()).map(|(key, _)| key);
        let wakeups = Wakeups {
            scheduler: Scheduler::new(options.debounce, options.skips_own_writes),
            everybody: Box::new(move || Box::new(everybody())),
            deleted: Vec::new(),
            has_missed_deletes: false,
        };
        Self {
            sources: vec![triggers::of_owners(owners.clone())],
            owners,
            handle: lifetime.handle.clone(),
            wakeups,
            attachment: Arc::new(Attachment::new(&lifetime.node, options, new_sources.producer())),
            new_sources,
            gate: Gate::default(),
            faults: Faults::new(lifetime.node.name()),
            now: Duration::ZERO,
            to_check: Vec::new(),
            relists: HashMap::new(),
            outlived: Vec::new(),
        }
    }

    /// From now on, triggers the objects that `mapper` names for each side of each change of `input`. If it panics, that
    /// is logged, and every object is triggered.
    pub fn watch<I: Collection + 'static>(
        &mut self,
        input: I,
        mapper: impl Fn(&I::Key, &I::Value) -> Vec<ObjectKey> + Send + 'static,
    ) {
        let node = input.as_collection().node();
        self.attachment.node.inputs.insert(node.id, node);
        self.sources.push(triggers::of_mapped(self.owners.clone(), input, mapper));
    }

    /// Triggers the object that each of `requests` names, or for `None` every object. `name` is that of their cause.
    pub fn trigger_on(
        &mut self,
        name: Arc<str>,
        requests: impl Stream<Item = Option<ObjectKey>> + Send + 'static,
    ) {
        let owners = self.owners.clone();
        self.sources.push(triggers::of_stream(requests, move |wakeups, request| {
            let Some(key) = request else { return wakeups.wake_all(&name, CauseKind::Source) };
            let (object, cause) =
                (resolve(&owners, key.as_key_ref()), || Cause::new(CauseKind::Source, &name));
            wakeups.scheduler.trigger(object.as_slice(), None, || None, cause);
        }));
    }

    /// Has the health of something that the controller relies on count as that of its inputs does.
    pub fn add_health(&mut self, name: &Arc<str>, health: impl Fn() -> Health + Send + Sync + 'static) {
        let node = Node::new(TermSpace::unique(), name, Role::Controller(Box::new(health)));
        self.attachment.node.inputs.insert(node.id, Arc::new(node));
    }

    /// Moves the clock on to `now`, gives each source a turn, and says whether any may have more.
    ///
    /// # Errors
    /// A collection has stopped, so that the controller could only go on with stale data.
    pub fn take_updates(&mut self, cx: &mut Context<'_>, now: Duration) -> Result<bool, Error> {
        self.now = now;
        self.wakeups.scheduler.advance(now);
        self.new_sources.register(cx.waker());
        self.new_sources.take_all(&mut self.sources);
        let (mut has_more, mut stopped) = (false, None);
        self.sources.retain_mut(|source| {
            for _ in 0..MOST_IN_A_TURN {
                match source(cx, &mut self.wakeups) {
                    Poll::Ready(Some(Ok(()))) => {}
                    Poll::Ready(Some(Err(error))) => stopped = Some(error),
                    Poll::Ready(None) => return false,
                    Poll::Pending => return true,
                }
            }
            has_more = true;
            true
        });
        self.look_for_missed_deletes();
        for object in mem::take(&mut self.wakeups.deleted) {
            self.gate.forget(&object, &mut self.wakeups.scheduler);
            self.faults.forget(&object);
            if let Some(graph) = self.handle.0.graph.get() {
                graph.remove_owner(&object);
            }
        }
        if let Some(error) = stopped {
            self.handle.set_health(Health::Stopped(error.clone()));
            return Err(error);
        }
        Ok(has_more | self.wakeups.scheduler.queue().collect() | !self.to_check.is_empty())
    }

    /// Begins a run for each object that is ready and has a slot. It also says whether it has stopped only to let other
    /// tasks run.
    pub fn start(&mut self, cx: &mut Context<'_>, concurrency: usize) -> (Vec<Job<C::Row>>, bool) {
        self.gate.release(cx, &mut self.wakeups.scheduler, &mut self.faults);
        // A hung reconcile gives up its slot, but there is a limit to that too.
        let slots = concurrency.saturating_add(self.faults.hung().min(concurrency));
        let (mut jobs, mut taken): (Vec<Job<C::Row>>, usize) = (Vec::new(), 0);
        while taken < MOST_IN_A_TURN
            && self.running() < slots
            && let Some(work) = self.wakeups.scheduler.take()
        {
            taken += 1;
            // The object is loaded after the check, so that it is as new as its writes.
            if let Some(work) =
                self.gate.admit(&mut self.wakeups.scheduler, &self.attachment.node, work, self.now)
                && let Some(object) = self.load(&work.key)
            {
                let (name, waited) = (&self.handle.0.collection, work.waited);
                let timer =
                    |is_retry| Cause::new(if is_retry { CauseKind::Retry } else { CauseKind::Requeue }, name);
                let run = self.wakeups.scheduler.begin(work, timer);
                jobs.push(Job { reads: self.reads(run, object.borrow()), object, waited });
            }
        }
        // A new wait does nothing until it is polled.
        let has_released = self.gate.release(cx, &mut self.wakeups.scheduler, &mut self.faults);
        (jobs, has_released || taken == MOST_IN_A_TURN)
    }

    /// Ends the run that was given `reads`.
    pub fn end(&mut self, reads: Reads, ending: Ending, outcome: Outcome) {
        let object = reads.object();
        self.faults.on_end(object, outcome);
        let ended = self.wakeups.scheduler.end(object, ending);
        if ended == Ended::Deleted {
            self.faults.forget(object);
        } else {
            self.put_in_graph(&reads);
        }
        if ended == Ended::InALoop {
            let (source, object, causes) = (self.attachment.node.name(), object.to_string(), reads.causes());
            tracing::warn!(%source, object, %causes, "the object's own writes keep triggering it, so it is slowed");
        }
        if Arc::strong_count(&reads.run) > 1 {
            self.outlived.push((object.clone(), Arc::downgrade(&reads.run)));
        }
    }

    /// Brings the handle up to date.
    pub fn publish(&mut self, concurrency: usize) {
        self.handle.0.edges.store(self.wakeups.scheduler.dependencies.edges(), Relaxed);
        if let Some(health) = self.faults.new_health(concurrency.saturating_mul(2)) {
            self.handle.set_health(health);
        }
    }

    /// Looks for what no event announces, such as a reconcile that hangs. Call it every few seconds.
    pub fn tick(&mut self) -> Gauges {
        self.look_for_vanished_children();
        for (object, run) in mem::take(&mut self.outlived) {
            let is_still_held = run.strong_count() > 0;
            self.forget_if_gone(&object);
            self.outlived.extend(is_still_held.then_some((object, run)));
        }
        let scheduler = &mut self.wakeups.scheduler;
        self.faults.look_for_overdue(scheduler.running(), self.gate.held(), self.now);
        Gauges {
            edges: scheduler.dependencies.edges(),
            depth: scheduler.queue().depth(),
            active: scheduler.running().len(),
            awaiting_writes: self.gate.held().len(),
            longest_running: scheduler.running().map(|(_, since)| self.now - since).max().unwrap_or_default(),
        }
    }

    /// How many runs have begun and not ended.
    pub fn running(&self) -> usize {
        self.wakeups.scheduler.running().len()
    }

    /// Whether no object runs or waits for its writes.
    pub fn is_idle(&self) -> bool {
        self.running() + self.gate.held().len() == 0
    }

    /// One object that it has work for, unless all of that is requeues. This may look at every object in the queue.
    pub fn pending(&self, is_standby: bool) -> Option<Pending> {
        let (name, scheduler) = (self.attachment.node.name(), &self.wakeups.scheduler);
        let about = |object: &ObjectKey, state: &str| {
            format!("{} {} {state}", name.escape_debug(), object.to_string().escape_debug())
        };
        let running = scheduler
            .running()
            .next()
            .map(|(object, _)| Pending::Running(about(object, "is being reconciled")));
        let is_held = |object: &ObjectKey| self.gate.holds(object);
        let queued = || scheduler.triggered().find(|object| !is_held(object));
        let held = || self.gate.held().next().map(|(object, _)| object);
        running
            .or_else(|| match is_standby {
                true => Some(Pending::Standby(about(queued()?, "waits for its replica to lead"))),
                false => Some(Pending::Queued(about(queued()?, "waits for its next reconcile"))),
            })
            .or_else(|| Some(Pending::AwaitingWrites(about(held()?, "waits for a cache to show its writes"))))
    }

    /// When the next delayed object falls due.
    pub fn next_deadline(&mut self) -> Option<Duration> {
        self.wakeups.scheduler.queue().next_deadline()
    }

    /// Replaces the edges of the run's object with what it has read.
    fn put_in_graph(&self, reads: &Reads) {
        if let Some((graph, labels)) = self.handle.0.graph.get().zip(reads.labels.as_ref()) {
            graph.replace(
                reads.object().clone(),
                labels.lock().unwrap_or_else(PoisonError::into_inner).clone(),
            );
        }
    }

    fn reads(&self, run: Arc<Run<Cause>>, object: &C::Value) -> Reads {
        Reads {
            run,
            attachment: Arc::clone(&self.attachment),
            uid: self.owners.as_collection().state_of.map(|state_of| state_of(object).uid),
            labels: self.handle.0.graph.get().map(|_| Arc::default()),
        }
    }

    /// The object to reconcile. One that is absent or has an error is passed over, and triggers itself later.
    fn load(&mut self, key: &ObjectKey) -> Option<C::Row> {
        let object = self
            .owners
            .as_collection()
            .table
            .read(|it| it.get(key).filter(|_| it.error(key).is_none()).cloned());
        if object.is_none() {
            self.wakeups.scheduler.pass_over(key);
        }
        object
    }

    fn look_for_missed_deletes(&mut self) {
        if mem::take(&mut self.wakeups.has_missed_deletes) {
            self.to_check = self.wakeups.scheduler.objects();
        }
        if !self.to_check.is_empty() {
            for object in self.to_check.split_off(self.to_check.len().saturating_sub(MOST_IN_A_TURN)) {
                self.forget_if_gone(&object);
            }
            if self.to_check.is_empty() {
                self.to_check = Vec::new();
            }
        }
    }

    /// Wakes those who have created an object that a relist has not brought. If it was deleted during the disconnect,
    /// no event will say so.
    fn look_for_vanished_children(&mut self) {
        let earlier = mem::take(&mut self.relists);
        for (id, input) in self.attachment.node.inputs.snapshot() {
            let relists = input.mirror().map_or(0, |mirror| mirror.relists());
            self.relists.insert(id, relists);
            if relists > earlier.get(&id).copied().unwrap_or(0) {
                let cause = Cause::new(CauseKind::Recovery, input.name());
                self.wakeups.scheduler.trigger_creators(|write| !input.shows(write), &cause);
            }
        }
    }

    fn forget_if_gone(&mut self, object: &ObjectKey) {
        if self.owners.as_collection().table.read(|owners| owners.get(object).is_none()) {
            self.wakeups.forget(object);
        }
    }
}

opaque_debug!(Job<Row>, object: |it| it.reads.object());

opaque_debug!(Dispatcher<C>, name: |it| it.attachment.node.name());
