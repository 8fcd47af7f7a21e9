//! A scheduler on a bench: one cache, whose rows are versions, and a clock that the test moves.

mod backoff;
mod echoes;
mod lifetimes;
mod order;

use kube_lockfree_core::{
    FeedEvent, ObjectKey, ResourceVersion,
    queue::{Priority, Work},
    schedule::{Before, Cause, Effect, Ended, Ending, Run, Scheduler, State, Transition, Write},
    table::{Table, TableSubscription, Term},
};
use std::{sync::Arc, time::Duration};

pub const SUCCEEDED: Ending = Ending::Succeeded(None);

#[derive(Clone, Debug, PartialEq)]
pub enum Why {
    Request,
    Change(ObjectKey),
    Echo,
    Retry,
    Requeue,
}

impl Cause for Why {
    fn into_echo(self) -> Self {
        Self::Echo
    }
}

pub type Running = Arc<Run<Why>>;

pub fn key(name: &str) -> ObjectKey {
    ObjectKey::new("", name)
}

pub fn version(number: u64) -> ResourceVersion {
    ResourceVersion::new(&number.to_string())
}

pub fn state(number: u64) -> State {
    let uid = Term::of("uid");
    State { uid, version: Some(version(number)), has_finalizers: false, is_terminating: false }
}

/// Whether `delay` is `full` milliseconds, less a jitter of up to a quarter.
fn is_about(delay: Duration, full: u64) -> bool {
    (Duration::from_millis(full) * 3 / 4..=Duration::from_millis(full)).contains(&delay)
}

pub struct Bench {
    scheduler: Scheduler<Why>,
    cache: Table<ObjectKey, u64>,
    changes: TableSubscription<ObjectKey, u64>,
    now: Duration,
    last_version: u64,
}

impl Bench {
    pub fn new() -> Self {
        Self::with(Duration::ZERO, false)
    }

    /// The cache begins with the row "child".
    fn with(debounce: Duration, skips_echoes: bool) -> Self {
        let cache: Table<ObjectKey, u64> = Table::new();
        cache.insert(key("child"), 1);
        let scheduler: Scheduler<Why> = Scheduler::new(debounce, skips_echoes);
        Self { scheduler, changes: cache.subscribe(), cache, now: Duration::ZERO, last_version: 1 }
    }

    /// The readers are named by their numbers.
    pub fn with_readers_of(row: &str, readers: usize) -> Self {
        let mut bench: Self = Self::new();
        for reader in 0..readers {
            bench.request(&reader.to_string());
            bench.run(&[row], SUCCEEDED);
        }
        bench
    }

    /// Triggers an object by something that is no change in a cache.
    pub fn request(&mut self, object: &str) {
        self.scheduler.trigger(&[key(object)], Some(Priority::High), || None, || Why::Request);
    }

    /// Another writer changes a row, and the cache shows that at once.
    pub fn edit(&mut self, row: &str) {
        self.last_version += 1;
        self.show(row, Some(self.last_version));
    }

    /// The cache's watch delivers a state, and the scheduler hears of it.
    fn show(&mut self, row: &str, version: Option<u64>) {
        self.cache.apply([(key(row), version)]);
        while let Some(event) = self.changes.try_next() {
            if let FeedEvent::Change(change) = event {
                let transition = || transition(row, change.old_value().copied(), version);
                self.scheduler.wake(&change, || Some(transition()), || Why::Change(key(row)));
            }
        }
    }

    /// Announces a write of `row`, and returns its answer for the test to note.
    fn send(&mut self, run: &Running, row: &str, effect: Effect) -> Write {
        run.writes.announce();
        let held: Option<State> = self.cache.get(&key(row)).map(state);
        let newest: Option<ResourceVersion> = self.cache.snapshot().iter().map(|it| *it.1).max().map(version);
        let before: Before = Before { cache: self.cache.term_space(), newest, held };
        Write { resource: Term::of("rows"), key: key(row), effect, before: [before].into() }
    }

    /// Sends an update of "child" that is conditional on the cached version. Returns the new version too.
    fn send_update(&mut self, run: &Running) -> (Write, u64) {
        self.last_version += 1;
        let precondition: Option<ResourceVersion> = self.cache.get(&key("child")).map(version);
        let effect: Effect = Effect::Stored { state: state(self.last_version), precondition };
        (self.send(run, "child", effect), self.last_version)
    }

    /// As [`Self::send_update`], and notes the answer. The cache does not show it yet.
    fn update(&mut self, run: &Running) -> u64 {
        let (answer, version) = self.send_update(run);
        run.writes.note(answer);
        version
    }

    /// Begins the next run, which reads `rows`.
    #[track_caller]
    fn begin(&mut self, rows: &[&str]) -> Running {
        let work: Work<ObjectKey, Why> = self.scheduler.take().expect("an object is ready");
        let run: Running =
            self.scheduler.begin(work, |is_retry| if is_retry { Why::Retry } else { Why::Requeue });
        rows.iter().for_each(|row| _ = run.reads.get(&self.cache, &key(row)));
        run
    }

    /// Requests "app" and begins its run, which reads "child".
    fn begin_app(&mut self) -> Running {
        self.request("app");
        self.begin(&["child"])
    }

    fn end(&mut self, run: &Running, ending: Ending) -> Ended {
        self.scheduler.end(run.reads.reader(), ending)
    }

    /// The whole of the next run. Returns its object and its causes.
    #[track_caller]
    pub fn run(&mut self, rows: &[&str], ending: Ending) -> (String, Vec<Why>) {
        let run: Running = self.begin(rows);
        self.end(&run, ending);
        (run.reads.reader().to_string(), run.causes.named().to_vec())
    }

    /// Moves the clock until an object is ready, and returns by how much.
    #[track_caller]
    pub fn wait(&mut self) -> Duration {
        if self.scheduler.queue().depth() > 0 {
            return Duration::ZERO;
        }
        let delay: Duration = self.scheduler.queue().next_deadline().expect("an object is queued") - self.now;
        self.now += delay;
        self.scheduler.advance(self.now);
        delay
    }

    /// Whether no object is delayed, ready or running.
    pub fn is_at_rest(&mut self) -> bool {
        self.scheduler.queue().keys().next().is_none()
    }
}

fn transition(row: &str, old: Option<u64>, new: Option<u64>) -> Transition {
    let resource = Term::of("rows");
    Transition { resource, key: key(row), old: old.map(state), new: new.map(state) }
}
