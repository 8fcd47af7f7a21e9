//! A demand and its readers' dependencies, against a server that answers late, wrongly and in any order.

use fastrand::Rng;
use kube_lockfree_core::{
    Error, FeedEvent, KeyRef, ObjectKey,
    demand::{Answer, Demand, Host, Reply},
    dependency::{Dependencies, Lease},
    ledger::{Held, Identity},
    table::{Table, TableSubscription, Term, Update},
};
use std::{
    collections::{BTreeMap, VecDeque},
    mem,
    rc::{Rc, Weak},
    sync::{Arc, mpsc},
    time::Duration,
};

const NAMES: [&str; 4] = ["a", "b", "c", "d"];
const READERS: usize = 5;
const MOST_REQUESTS: usize = 4;
const SEEDS: u64 = 500;

fn key(name: &str) -> ObjectKey {
    KeyRef { namespace: "", name }.into()
}

fn failure() -> Error {
    Error::failed("no answer")
}

fn name_of(key: &ObjectKey) -> &'static str {
    NAMES.into_iter().find(|name| *name == key.as_key_ref().name).unwrap()
}

#[derive(Clone, Debug, PartialEq)]
struct State {
    /// Of one length, so that versions compare as text too.
    version: Arc<str>,
    contents: u64,
}

impl Held for State {
    fn identity(&self) -> Identity<'_> {
        Identity { uid: "", version: &self.version, fingerprint: Some(self.contents) }
    }

    fn ptr_eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.version, &other.version)
    }
}

/// A reader's number, and the watched state that it read. The reader drops it to leave.
type Question = (usize, State);

struct Model {
    watched: Table<&'static str, State>,
    now: Duration,
    /// What the server had when each request came.
    requests: BTreeMap<&'static str, Option<State>>,
    server: BTreeMap<&'static str, State>,
    releases: mpsc::Sender<ObjectKey>,
    voided: Vec<Term>,
    replies: Vec<(Weak<Question>, Reply<Self>)>,
}

impl Host for Model {
    type Watched = State;
    type Object = State;
    type Waiter = Weak<Question>;

    fn watched(&self, key: &ObjectKey) -> Option<State> {
        self.watched.get(&name_of(key))
    }

    fn now(&self) -> Duration {
        self.now
    }

    fn fetch(&mut self, key: &ObjectKey, _: u32) {
        assert!(self.watched(key).is_some(), "an absent name costs no request");
        let name = name_of(key);
        assert_eq!(self.requests.insert(name, self.server.get(name).cloned()), None, "requests are shared");
        assert!(self.requests.len() <= MOST_REQUESTS / 2, "one namespace has at most half");
    }

    fn cancel(&mut self, key: &ObjectKey) {
        self.requests.remove(name_of(key));
    }

    fn outdated(&self, _: &ObjectKey) -> Error {
        failure()
    }

    fn stalled(&self, _: &ObjectKey) -> Error {
        failure()
    }

    fn report(&mut self, _: &Error) {}

    fn lease(&self, key: &ObjectKey) -> Lease {
        let (releases, key) = (self.releases.clone(), key.clone());
        Lease::new(move || _ = releases.send(key.clone()))
    }

    fn wake(&mut self, lease: Term) {
        self.voided.push(lease);
    }

    fn reply(&mut self, waiter: Weak<Question>, reply: Reply<Self>) {
        self.replies.push((waiter, reply));
    }

    fn has_left(waiter: &Weak<Question>) -> bool {
        waiter.strong_count() == 0
    }
}

#[derive(Default)]
struct Reader {
    name: &'static str,
    question: Option<Rc<Question>>,
    saw: Option<Result<Option<State>, Error>>,
}

struct World {
    demand: Demand<Model>,
    dependencies: Dependencies<usize>,
    readers: [Reader; READERS],
    changes: TableSubscription<&'static str, State>,
    in_flight: VecDeque<(&'static str, Option<State>)>,
    releases: mpsc::Receiver<ObjectKey>,
    revision: u64,
}

impl World {
    fn new() -> Self {
        let (sender, releases) = mpsc::channel();
        let (watched, now, requests, server, voided, replies) = Default::default();
        let model = Model { watched, now, requests, server, releases: sender, voided, replies };
        let changes = model.watched.subscribe();
        let demand = Demand::new(model, MOST_REQUESTS, Duration::from_secs(3));
        let (dependencies, readers, in_flight) = Default::default();
        Self { demand, dependencies, readers, changes, in_flight, releases, revision: 100_000 }
    }

    fn write(&mut self, name: &'static str, exists: bool) {
        self.revision += 1;
        let state =
            exists.then(|| State { version: self.revision.to_string().into(), contents: self.revision });
        self.demand.host.server.remove(name);
        self.demand.host.server.extend(state.clone().map(|state| (name, state)));
        self.in_flight.push_back((name, state));
    }

    /// Other contents under the same version, which only a relist brings to light.
    fn alter(&mut self, name: &'static str) {
        self.revision += 1;
        self.demand.host.server.entry(name).and_modify(|state| state.contents = self.revision);
        self.demand.recheck(&key(name));
    }

    fn deliver_event(&mut self) {
        match self.in_flight.pop_front() {
            Some((name, Some(state))) => drop(self.demand.host.watched.insert(name, state)),
            Some((name, None)) => drop(self.demand.host.watched.remove(&name)),
            None => {}
        }
    }

    fn pass_news_on(&mut self) {
        while let Some(event) = self.changes.try_next() {
            if let FeedEvent::Change(change) = event {
                self.dependencies.wake(&change);
                self.demand.review(&key(change.key()));
            }
        }
        for lease in mem::take(&mut self.demand.host.voided) {
            self.dependencies.wake_for(Table::<(), ()>::new().term_space(), &Update::<(), ()>::Voided(lease));
        }
        self.releases.try_iter().for_each(|key| self.demand.review(&key));
    }

    fn answer(&mut self, name: &'static str, fault: u8) {
        let Some(state) = self.demand.host.requests.remove(name) else { return };
        let ancient = State { version: "1".into(), contents: 1 };
        let answer = match (fault, &state) {
            (1, _) => Answer::Failed(failure()),
            (2, _) => Answer::Found(ancient.identity(), Ok(ancient.clone())),
            (3, _) | (_, None) => Answer::Missing(failure()),
            (_, Some(state)) => Answer::Found(state.identity(), Ok(state.clone())),
        };
        self.demand.answer(&key(name), answer);
    }

    fn pass(&mut self, time: Duration) {
        self.demand.host.now += time;
        while self.demand.on_time() {}
    }

    /// Begins a run, which cancels the reader's last one.
    fn run_next_reader(&mut self) {
        let Some(number) = self.dependencies.next_due() else { return };
        let name = self.readers[number].name;
        self.readers[number] = Reader { name, ..Reader::default() };
        let Some(watched) = self.dependencies.recorder().begin(number).get(&self.demand.host.watched, &name)
        else {
            return self.finish(number, Ok(None));
        };
        let held = self.demand.fetched().get(key(name).as_key_ref(), &watched);
        self.take(Rc::new((number, watched)), held);
    }

    fn take(&mut self, question: Rc<Question>, held: Reply<Model>) {
        let (number, watched) = &*question;
        match held.filter(|(_, lease)| self.dependencies.recorder().begin(*number).keep(lease)) {
            Some((outcome, _)) => {
                let is_fresh = |state: &State| state.version.len() > 1 && state.version >= watched.version;
                assert!(outcome.iter().all(is_fresh), "{outcome:?} is older than {watched:?}");
                self.finish(*number, outcome.map(Some));
            }
            None => {
                let reader = &mut self.readers[*number];
                self.demand.ask(&key(reader.name), Rc::downgrade(&question));
                reader.question = Some(question);
            }
        }
    }

    fn finish(&mut self, number: usize, outcome: Result<Option<State>, Error>) {
        (self.readers[number].question, self.readers[number].saw) = (None, Some(outcome));
        self.dependencies.recorder().begin(number).finish();
    }

    fn deliver_replies(&mut self) {
        for (waiter, reply) in mem::take(&mut self.demand.host.replies) {
            match waiter.upgrade() {
                Some(question) if reply.is_some() => self.take(question, reply),
                Some(question) => self.finish(question.0, Ok(None)),
                None => {}
            }
        }
    }

    fn step(&mut self, rng: &mut Rng) {
        let (name, reader) = (NAMES[rng.usize(..NAMES.len())], rng.usize(..READERS));
        match rng.u8(..20) {
            0 | 1 => self.write(name, rng.u8(..4) > 0),
            2 => self.alter(name),
            3 | 4 => self.deliver_event(),
            5 | 6 => self.pass_news_on(),
            7..12 => self.answer(name, rng.u8(..8)),
            12 | 13 => self.pass(Duration::from_millis(rng.u64(..2000))),
            14..17 => self.run_next_reader(),
            17 | 18 => self.deliver_replies(),
            _ => {
                self.readers[reader] = Reader { name, ..Reader::default() };
                self.dependencies.request([reader]);
            }
        }
    }

    fn come_to_rest(&mut self) {
        for _ in 0..60 + self.in_flight.len() {
            self.deliver_event();
            self.pass_news_on();
            self.run_next_reader();
            NAMES.iter().for_each(|name| self.answer(name, 0));
            self.deliver_replies();
            self.pass(Duration::from_secs(1));
        }
    }
}

#[test]
fn readers_end_on_the_current_state_and_only_what_they_read_is_held() {
    for seed in 0..SEEDS {
        let (mut world, mut rng) = (World::new(), Rng::with_seed(seed));
        (0..rng.usize(..400)).for_each(|_| world.step(&mut rng));
        world.come_to_rest();
        let server = &world.demand.host.server;
        for reader in world.readers.iter().filter(|reader| !reader.name.is_empty()) {
            assert_eq!(reader.saw, Some(Ok(server.get(reader.name).cloned())), "seed {seed}");
        }
        let read = server.keys().filter(|name| world.readers.iter().any(|reader| reader.name == **name));
        assert_eq!(world.demand.fetched().held(), read.count(), "seed {seed}");
        assert_eq!(world.demand.next_deadline(), None, "seed {seed}: nothing is polled at rest");

        (0..READERS).for_each(|reader| world.dependencies.forget(&reader));
        world.come_to_rest();
        assert_eq!((world.demand.fetched().held(), world.demand.keys().count()), (0, 0), "seed {seed}");
    }
}
