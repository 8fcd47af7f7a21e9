//! A scheduler whose objects read and write the rows of a model server, through a cache that lags.
//!
//! No object may run twice at once. At rest each one's last run must have seen every change of what it read, or, if
//! echoes are skipped, every change that somebody else made.

use crate::properties::seeded;
use kube_lockfree_core::{
    FeedEvent, ObjectKey, ResourceVersion,
    schedule::{Before, Cause, Effect, Ending, Run, Scheduler, State, Transition, Write},
    table::{Table, TableSubscription, Term},
};
use proptest::{collection::vec, prelude::*, sample::select};
use std::{
    collections::{BTreeMap, VecDeque},
    sync::Arc,
    time::Duration,
};

const OBJECTS: u8 = 2;
const ROWS: u8 = 2;

#[derive(Clone, Copy, Debug)]
struct Request {
    row: u8,
    is_conditional: bool,
    changes_it: bool,
    is_answered: bool,
}

#[derive(Clone, Debug)]
enum Step {
    /// A writer outside the controller changes a row.
    Edit(u8),
    /// The cache takes so many events in. It shows only the last of each row, as after a relist.
    Show(usize),
    /// The scheduler hears of the cache's changes.
    Hear,
    Trigger(u8),
    Recreate(u8),
    Advance(u64),
    Begin,
    Read(u8, u8),
    Send(u8, Request),
    Answer(u8),
    End(u8, Ending),
}

fn steps() -> impl Strategy<Value = Vec<Step>> {
    let mostly = || prop::bool::weighted(0.8);
    let request =
        (0..ROWS, mostly(), mostly(), mostly()).prop_map(|(row, is_conditional, changes_it, is_answered)| {
            Request { row, is_conditional, changes_it, is_answered }
        });
    let (succeeded, abandoned) = (Ending::Succeeded(None), Ending::FailedWith(None));
    let ending = select(vec![succeeded, succeeded, succeeded, Ending::Failed, abandoned]);
    let step = prop_oneof![
        2 => (0..ROWS).prop_map(Step::Edit),
        5 => (1..3_usize).prop_map(Step::Show),
        5 => Just(Step::Hear),
        1 => (0..OBJECTS).prop_map(Step::Trigger),
        1 => (0..OBJECTS).prop_map(Step::Recreate),
        1 => (0..100_u64).prop_map(Step::Advance),
        6 => Just(Step::Begin),
        8 => (0..OBJECTS, 0..ROWS).prop_map(|(object, row)| Step::Read(object, row)),
        5 => (0..OBJECTS, request).prop_map(|(object, request)| Step::Send(object, request)),
        2 => (0..OBJECTS).prop_map(Step::Answer),
        3 => (0..OBJECTS, ending).prop_map(|(object, ending)| Step::End(object, ending)),
    ];
    vec(step, 0..60)
}

#[derive(Clone, PartialEq)]
struct Unexplained;

impl Cause for Unexplained {
    fn into_echo(self) -> Self {
        self
    }
}

fn key(number: u8) -> ObjectKey {
    ObjectKey::new("", &number.to_string())
}

fn state(version: u64) -> State {
    let version: Option<ResourceVersion> = Some(ResourceVersion::new(&version.to_string()));
    State { uid: Term::of("uid"), version, has_finalizers: false, is_terminating: false }
}

struct Running {
    run: Arc<Run<Unexplained>>,
    unanswered: Vec<Write>,
}

struct World {
    scheduler: Scheduler<Unexplained>,
    now: Duration,
    /// The row and the writing object of each change. A change's version is its position plus 2.
    server: Vec<(u8, Option<u8>)>,
    unshown: VecDeque<(u8, u64)>,
    cache: Table<u8, u64>,
    changes: TableSubscription<u8, u64>,
    running: BTreeMap<u8, Running>,
    /// The version that each object's last run first read of each row.
    seen: BTreeMap<u8, BTreeMap<u8, u64>>,
}

impl World {
    fn new(debounce: Duration, skips_echoes: bool) -> Self {
        let cache: Table<u8, u64> = Table::new();
        cache.apply((0..ROWS).map(|row| (row, Some(1))));
        let (now, server, unshown, running, seen) = Default::default();
        let scheduler: Scheduler<Unexplained> = Scheduler::new(debounce, skips_echoes);
        Self { scheduler, now, server, unshown, changes: cache.subscribe(), cache, running, seen }
    }

    /// The version of the last change of `row` that the object `except` did not make.
    fn last_change(&self, row: u8, except: Option<u8>) -> u64 {
        let counts = |change: &(u8, Option<u8>)| change.0 == row && (except.is_none() || change.1 != except);
        self.server.iter().rposition(counts).map_or(1, |at| at as u64 + 2)
    }

    fn change(&mut self, row: u8, writer: Option<u8>) {
        self.server.push((row, writer));
        self.unshown.push_back((row, self.last_change(row, None)));
    }

    fn send(&mut self, object: u8, Request { row, is_conditional, changes_it, is_answered }: Request) {
        let held: Option<State> = self.cache.get(&row).map(state);
        let newest: Option<u64> = self.cache.snapshot().iter().map(|(_, version)| *version).max();
        let before: Before =
            Before { cache: self.cache.term_space(), newest: newest.and_then(|it| state(it).version), held };
        let precondition = state(self.last_change(row, None)).version.filter(|_| is_conditional);
        if changes_it {
            self.change(row, Some(object));
        }
        let stored: Effect = Effect::Stored { state: state(self.last_change(row, None)), precondition };
        let effect: Effect = if is_answered { stored } else { Effect::Unknown };
        let Running { run, unanswered } = self.running.get_mut(&object).unwrap();
        run.writes.announce();
        let resource = Term::of("rows");
        unanswered.push(Write { resource, key: key(row), effect, before: [before].into() });
    }

    fn hear(&mut self) {
        while let Some(event) = self.changes.try_next() {
            let FeedEvent::Change(change) = event else { continue };
            let [old, new] = [change.old_value(), change.new_value()].map(|it| it.copied().map(state));
            let transition: Transition =
                Transition { resource: Term::of("rows"), key: key(*change.key()), old, new };
            self.scheduler.wake(&change, || Some(transition), || Unexplained);
        }
    }

    fn begin(&mut self) -> Option<u8> {
        let work = self.scheduler.take()?;
        let object: u8 = work.key.to_string().parse().unwrap();
        let running: Running =
            Running { run: self.scheduler.begin(work, |_| Unexplained), unanswered: Vec::new() };
        assert!(self.running.insert(object, running).is_none(), "{object} runs twice at once");
        self.seen.insert(object, BTreeMap::new());
        Some(object)
    }

    fn perform(&mut self, step: Step) {
        match step {
            Step::Edit(row) => self.change(row, None),
            Step::Show(count) => {
                let last: BTreeMap<u8, u64> = self.unshown.drain(..count.min(self.unshown.len())).collect();
                self.cache.apply(last.into_iter().map(|(row, version)| (row, Some(version))));
            }
            Step::Hear => self.hear(),
            Step::Trigger(object) => self.scheduler.trigger(&[key(object)], None, || None, || Unexplained),
            Step::Recreate(object) => {
                self.scheduler.forget(&key(object));
                self.seen.remove(&object);
                self.perform(Step::Trigger(object));
            }
            Step::Advance(milliseconds) => {
                self.now += Duration::from_millis(milliseconds);
                self.scheduler.advance(self.now);
            }
            Step::Begin => _ = self.begin(),
            Step::Read(object, _) | Step::Send(object, _) | Step::Answer(object) | Step::End(object, _)
                if !self.running.contains_key(&object) => {}
            Step::Read(object, row) => {
                let version: u64 = self.running[&object].run.reads.get(&self.cache, &row).unwrap();
                self.seen.entry(object).and_modify(|seen| _ = seen.entry(row).or_insert(version));
            }
            Step::Send(object, request) => self.send(object, request),
            Step::Answer(object) => {
                let Running { run, unanswered } = self.running.get_mut(&object).unwrap();
                unanswered.drain(..).for_each(|write| run.writes.note(write));
            }
            Step::End(object, ending) => {
                self.perform(Step::Answer(object));
                self.running.remove(&object);
                self.scheduler.end(&key(object), ending);
            }
        }
    }

    /// Lets the cache catch up and every timer pass. The runs from here on read every row and write nothing.
    fn settle(&mut self) {
        (0..OBJECTS).for_each(|object| self.perform(Step::End(object, Ending::Succeeded(None))));
        (0..self.unshown.len()).for_each(|_| self.perform(Step::Show(1)));
        self.hear();
        self.perform(Step::Advance(1_000_000));
        while let Some(object) = self.begin() {
            (0..ROWS).for_each(|row| self.perform(Step::Read(object, row)));
            self.perform(Step::End(object, Ending::Succeeded(None)));
        }
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 1500, ..seeded() })]

    #[test]
    fn at_rest_each_last_run_saw_the_last_change_by_another_writer(
        debounce in select(vec![0, 0, 0, 10]),
        skips_echoes in prop::bool::weighted(0.7),
        steps in steps(),
    ) {
        let mut world: World = World::new(Duration::from_millis(debounce), skips_echoes);
        (0..OBJECTS).map(Step::Trigger).chain(steps).for_each(|step| world.perform(step));
        world.settle();
        prop_assert_eq!(world.scheduler.queue().keys().count(), 0);
        prop_assert_eq!(world.seen.len(), usize::from(OBJECTS), "an object never ran");
        for (object, seen) in &world.seen {
            for (row, version) in seen {
                let needed: u64 = world.last_change(*row, skips_echoes.then_some(*object));
                prop_assert!(*version >= needed, "{object} saw {version} of {row}, and not {needed}");
            }
        }
        (0..OBJECTS).for_each(|object| world.scheduler.forget(&key(object)));
        prop_assert_eq!(world.scheduler.objects(), []);
    }
}
