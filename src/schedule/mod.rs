//! Which object a controller reconciles next, and when.
//!
//! A scheduler has one owner, who does no more than pass changes in and start the runs:
//!
//! 1. It passes each change to [`Scheduler::wake`] or [`Scheduler::trigger`], which queue the objects concerned.
//! 2. When it has a free slot, it [takes](Scheduler::take) an object. If a cache does not yet show a write of that
//!    object's last run, it waits for that without the slot, and then [puts the object back](Scheduler::put_back).
//! 3. It [begins](Scheduler::begin) a run, and only then loads the object.
//! 4. The run reads by the protocol of [`Dependencies`], and announces each write before it sends that.
//! 5. It [ends](Scheduler::end) the run.
//!
//! # Echoes
//!
//! An *echo* is the change that an object's own write makes in a cache. It can come before the write's answer. So
//! while a run that writes goes on, the changes that concern its object stay undecided until step 5.
//!
//! # Invariants
//!
//! - An object is running in the queue from step 2 to step 5, even if it is deleted and made again meanwhile.
//! - A change takes a reader out of the waiting ones only if it makes that reader ready. After an echo, which may be
//!   delayed or skipped, the reader goes on waiting. So the next change by somebody else still finds it.
//! - An echo is skipped only if it is certain to hold nothing but the object's own write.

mod backoff;
mod echoes;
mod freshness;
mod jobs;
mod write;
mod writes;

pub use crate::mpsc::{Consumer, Producer};
pub use jobs::Jobs;
pub use write::{Before, Effect, State, Transition, Write};
pub use writes::WriteLog;

use crate::{
    ObjectKey,
    dependency::{Dependencies, Reads, priority_among},
    plain::{Map, Trim},
    queue::{Causes, Priority, Queue, Work},
    table::{RowChange, TermSpace},
};
use backoff::Attempt;
use echoes::{History, Objects, Running, Verdict};
use freshness::Freshness;
use std::{cell::LazyCell, hash::Hash, sync::Arc, time::Duration};
use write::Author;

/// Why an object runs. A scheduler makes some causes of its own.
pub trait Cause: PartialEq + Clone {
    /// The same change, as an echo.
    fn into_echo(self) -> Self;
}

/// What one run shares with its scheduler.
#[derive(Debug)]
pub struct Run<C> {
    /// What it reads through.
    pub reads: Reads<ObjectKey>,
    /// What it has written.
    pub writes: WriteLog,
    /// Why it runs.
    pub causes: Causes<C>,
    pub(crate) freshness: Freshness,
}

impl Cause for crate::Cause {
    fn into_echo(self) -> Self {
        Self { kind: crate::CauseKind::OwnWrite, ..self }
    }
}

/// How a run ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    /// It succeeded, and asks for another after this long, if at all.
    Succeeded(Option<Duration>),
    /// It failed, and is retried after the object's backoff.
    Failed,
    /// It failed, and the caller has chosen to retry it after this long, if at all.
    FailedWith(Option<Duration>),
}

/// What came of the end of a run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ended {
    /// Nothing out of the ordinary.
    Normally,
    /// The object keeps triggering itself, and is slowed. This is said once for each loop.
    InALoop,
    /// The object was deleted during the run, which leaves nothing behind.
    Deleted,
}

/// One controller's dependencies, queue, backoffs and writes.
pub struct Scheduler<C> {
    /// Where the wake-ups go that cannot be echoes.
    pub dependencies: Dependencies<ObjectKey, C>,
    objects: Objects<C>,
    debounce: Duration,
    skips_echoes: bool,
    now: Duration,
}

impl<C: Cause> Scheduler<C> {
    /// A scheduler with no objects.
    pub fn new(debounce: Duration, skips_echoes: bool) -> Self {
        let mut dependencies: Dependencies<ObjectKey, C> = Dependencies::default();
        dependencies.queue.set_debounce(debounce);
        Self {
            dependencies,
            objects: Objects { running: Map::default(), histories: Map::default() },
            debounce,
            skips_echoes,
            now: Duration::ZERO,
        }
    }

    /// Its queue.
    pub fn queue(&mut self) -> &mut Queue<ObjectKey, C> {
        &mut self.dependencies.queue
    }

    /// As [`Queue::advance`].
    pub fn advance(&mut self, now: Duration) {
        self.now = self.now.max(now);
        self.queue().advance(now);
    }

    /// Queues the readers of a change. `describe` and `cause` run only if they are needed.
    pub fn wake<K: Hash + 'static, V: 'static>(
        &mut self,
        change: &RowChange<K, V>,
        describe: impl FnOnce() -> Option<Transition>,
        cause: impl Fn() -> C,
    ) {
        let (transition, mut echoes) = (LazyCell::new(describe), Vec::new());
        self.dependencies.wake_unless(change, &cause, |reader, priority| {
            match self.objects.judge(reader, priority, || transition.as_ref(), &cause) {
                Verdict::Trigger => return false,
                Verdict::Undecided => {}
                Verdict::Echo(author) => echoes.push((reader.clone(), author)),
            }
            true
        });
        for (reader, author) in echoes {
            self.add_echo(reader, author, cause());
        }
    }

    /// Queues objects for a change, whatever they have read. Without a `priority`, their number decides it.
    pub fn trigger(
        &mut self,
        objects: &[ObjectKey],
        priority: Option<Priority>,
        describe: impl FnOnce() -> Option<Transition>,
        cause: impl Fn() -> C,
    ) {
        let (transition, priority) =
            (LazyCell::new(describe), priority.unwrap_or(priority_among(objects.len())));
        for object in objects {
            match self.objects.judge(object, priority, || transition.as_ref(), &cause) {
                Verdict::Trigger => self.queue().add_because(object.clone(), priority, None, Some(cause())),
                Verdict::Undecided => {}
                Verdict::Echo(author) => self.add_echo(object.clone(), author, cause()),
            }
        }
    }

    /// Queues each object whose last run has created something that `is_missing`, and each whose run is writing now.
    pub fn trigger_creators(&mut self, is_missing: impl Fn(&Write) -> bool, cause: &C) {
        let Objects { running, histories } = &self.objects;
        let writing =
            running.iter().filter(|(_, running)| running.run.writes.sent() > 0).map(|(object, _)| object);
        let has_lost_one = |history: &History| {
            history.writes.iter().flat_map(|it| it.creates_of_latest_run()).any(&is_missing)
        };
        let creators =
            histories.iter().filter(|(_, history)| has_lost_one(history)).map(|(object, _)| object);
        for object in writing.chain(creators) {
            self.dependencies.queue.add_because(object.clone(), Priority::Low, None, Some(cause.clone()));
        }
    }

    /// The next object that is ready. Pass it to [`Self::begin`], [`Self::put_back`] or [`Self::pass_over`].
    pub fn take(&mut self) -> Option<Work<ObjectKey, C>> {
        self.queue().take()
    }

    /// Whether `object` has kept any writes.
    pub fn has_written(&self, object: &ObjectKey) -> bool {
        self.objects.histories.get(object).is_some_and(|history| history.writes.is_some())
    }

    /// The writes of the object's last run that `input` is not known to show.
    pub fn awaited_by(&self, object: &ObjectKey, input: TermSpace) -> Vec<Arc<Write>> {
        let writes = self.objects.histories.get(object).and_then(|history| history.writes.as_ref());
        writes.map_or_else(Vec::new, |writes| writes.awaited_by(input).cloned().collect())
    }

    /// As [`WriteLog::mark_shown`], between two runs.
    pub fn mark_shown(&mut self, object: &ObjectKey, write: &Arc<Write>, input: TermSpace) {
        if let Some(History { writes: Some(writes), .. }) = self.objects.histories.get_mut(object) {
            writes.mark_shown(write, input);
        }
    }

    /// As [`Queue::put_back`].
    pub fn put_back(&mut self, work: Work<ObjectKey, C>) {
        self.queue().put_back(work);
    }

    /// Drops work that cannot be done. The object runs again when it is next triggered.
    pub fn pass_over(&mut self, object: &ObjectKey) {
        self.queue().done(object);
    }

    /// Begins a run. `timer` makes the cause of one that no change has asked for, and is told if that is a retry.
    pub fn begin(&mut self, work: Work<ObjectKey, C>, timer: impl FnOnce(bool) -> C) -> Arc<Run<C>> {
        let Work { key, priority, mut causes, .. } = work;
        let (attempt, earlier) = match self.objects.histories.get_mut(&key) {
            Some(history) => (history.backoff.begin(self.now), history.writes.take()),
            None => (Attempt::default(), None),
        };
        if attempt.is_retry || causes.named().is_empty() {
            causes.add(timer(attempt.is_retry));
        }
        self.dependencies.mark_unread(&key);
        let reads = self.dependencies.begin(key.clone());
        let run = Arc::new(Run {
            reads,
            writes: WriteLog::after(earlier),
            causes,
            freshness: Freshness::default(),
        });
        let running = Running {
            run: Arc::clone(&run),
            began_at: self.now,
            attempt,
            priority,
            undecided: Vec::new(),
            is_deleted: false,
        };
        self.objects.running.insert(key, running);
        run
    }

    /// Each object that waits to run for a change or a retry, and not just for a requeue.
    pub fn triggered(&self) -> impl Iterator<Item = &ObjectKey> {
        let has_retry =
            |object: &ObjectKey| self.objects.histories.get(object).is_some_and(|it| it.backoff.has_retry);
        let waiting = self.dependencies.queue.waiting();
        waiting
            .filter(move |(object, causes)| !causes.is_empty() || has_retry(object))
            .map(|(object, _)| object)
    }

    /// Each object that has a run now, and when that began.
    pub fn running(&self) -> impl ExactSizeIterator<Item = (&ObjectKey, Duration)> {
        self.objects.running.iter().map(|(object, running)| (object, running.began_at))
    }

    /// Ends the run of `object`.
    pub fn end(&mut self, object: &ObjectKey, ending: Ending) -> Ended {
        let ended = match self.objects.running.remove(object) {
            Some(running) if !running.is_deleted => self.end_run(object, running, ending),
            _ => {
                // Any new object of that name has its own addition in the queue, or still to come.
                self.dependencies.forget(object);
                Ended::Deleted
            }
        };
        self.objects.running.trim();
        self.queue().done(object);
        ended
    }

    /// Drops all that is known of an object that is gone. A run that it has goes on until it is ended.
    pub fn forget(&mut self, object: &ObjectKey) {
        if let Some(running) = self.objects.running.get_mut(object) {
            running.is_deleted = true;
        }
        self.objects.histories.remove(object);
        self.objects.histories.trim();
        self.dependencies.forget(object);
        self.queue().forget(object);
    }

    /// Every object that anything is known of. One may come several times.
    pub fn objects(&mut self) -> Vec<ObjectKey> {
        let mut objects = Vec::from_iter(self.dependencies.readers().cloned());
        objects.extend(self.dependencies.queue.keys().chain(self.objects.histories.keys()).cloned());
        objects
    }

    fn end_run(&mut self, object: &ObjectKey, running: Running<C>, ending: Ending) -> Ended {
        let Running { run, attempt, priority, undecided, .. } = running;
        // Before the log drops the writes of the run before, whose echoes may be among these.
        let authors = Vec::from_iter(undecided.iter().map(|(change, ..)| run.writes.author_of(change)));
        let mut history = self.objects.histories.remove(object).unwrap_or_default();
        (history.writes, history.priority) = (run.writes.close(), priority);

        let mut ended = Ended::Normally;
        let requeue = match ending {
            Ending::Succeeded(requeue) => {
                self.dependencies.finish(object);
                let has_written =
                    history.writes.as_ref().is_some_and(|it| it.latest_run_may_have_changed_something());
                if history.backoff.succeed(attempt, has_written, self.now) {
                    ended = Ended::InALoop;
                }
                requeue
            }
            Ending::Failed => Some(history.backoff.fail(attempt, None, self.now)),
            Ending::FailedWith(chosen) => {
                history.backoff.fail(attempt, chosen, self.now);
                history.backoff.has_retry = chosen.is_some();
                chosen
            }
        };
        if let Some(delay) = requeue {
            self.queue().add_after(object.clone(), Priority::Low, delay);
        }
        if history.writes.is_some() || !history.backoff.is_clear() {
            self.objects.histories.insert(object.clone(), history);
        }
        self.objects.histories.trim();

        for (author, (_, priority, cause)) in authors.into_iter().zip(undecided) {
            if author == Author::Other {
                self.queue().add_because(object.clone(), priority, None, Some(cause));
            } else {
                self.add_echo(object.clone(), author, cause);
            }
        }
        ended
    }

    fn add_echo(&mut self, object: ObjectKey, author: Author, cause: C) {
        if self.skips_echoes && author == Author::CertainlySelf {
            return;
        }
        let History { backoff, priority, .. } = self.objects.histories.entry(object.clone()).or_default();
        backoff.has_echo = true;
        let delay = backoff.until.saturating_sub(self.now).max(self.debounce);
        self.dependencies.queue.add_because(object, *priority, Some(delay), Some(cause.into_echo()));
    }
}

opaque_debug!(Scheduler<C>, running: |it| it.objects.running.len());
