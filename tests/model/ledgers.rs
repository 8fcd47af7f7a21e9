//! The ledgers, against the cluster whose history their watches deliver at speeds of their own.

use fastrand::Rng;
use futures::channel::oneshot;
use kube_lockfree_core::{
    KeyRef, ObjectKey, Observation, ResourceVersion, ResourceVersionMap, Scope, ledger::*,
};
use std::{
    collections::{BTreeMap, VecDeque},
    rc::Rc,
};

const NAMES: [(&str, &str); 4] = [("a", "0"), ("a", "1"), ("b", "2"), ("b", "3")];
const SEEDS: u64 = 3000;

#[derive(Clone, Debug, PartialEq)]
struct Object {
    number: usize,
    uid: String,
    version: String,
    tier: u8,
}

impl Object {
    fn revision(&self) -> u64 {
        self.version.parse().unwrap()
    }
}

impl Incoming for Object {
    fn key(&self) -> KeyRef<'_> {
        let (namespace, name) = NAMES[self.number];
        KeyRef { namespace, name }
    }

    fn identity(&self) -> Identity<'_> {
        Identity { uid: &self.uid, version: &self.version, fingerprint: Some(self.tier.into()) }
    }
}

#[derive(Clone)]
struct Decoded(Rc<Object>);

impl Held for Decoded {
    fn identity(&self) -> Identity<'_> {
        Incoming::identity(&*self.0)
    }

    fn ptr_eq(&self, other: &Self) -> bool {
        Rc::ptr_eq(&self.0, &other.0)
    }
}

type Objects = BTreeMap<usize, Object>;

struct Watch {
    namespace: Option<&'static str>,
    /// The tier that its selector leaves out, if it is one of the three.
    without: u8,
    in_flight: VecDeque<Record<Object>>,
    is_connected: bool,
}

impl Watch {
    fn selects(&self, object: &Object) -> bool {
        object.tier != self.without && self.namespace.is_none_or(|ours| ours == object.key().namespace)
    }

    fn disconnect(&mut self, why: Record<Object>) {
        self.in_flight = [why].into();
        self.is_connected = false;
    }
}

struct Cluster {
    rng: Rng,
    objects: Objects,
    revision: u64,
    backup: Option<(Objects, u64)>,
    watches: BTreeMap<u8, Watch>,
    next_watch: u8,
}

/// What the ledger under test must do about a step of the history.
enum Input {
    Add(u8, Option<&'static str>),
    Remove(u8),
    Record(u8, Record<Object>),
}

#[derive(Clone, Copy, PartialEq)]
enum Restores {
    Never,
    /// The revision goes back, and every watch notices.
    Detected,
    /// The revision goes on. Each watch delivers what it had received, and then merely relists.
    Bumped,
}

#[derive(Clone, Copy)]
struct Faults {
    selectors_differ: bool,
    restores: Restores,
    removals: bool,
}

impl Cluster {
    fn write(&mut self) {
        let number = self.rng.usize(..NAMES.len());
        self.revision += 1;
        let version = self.revision.to_string();
        let old = self.objects.remove(&number).map(|old| Object { version: version.clone(), ..old });
        let uid = old.as_ref().map_or_else(|| self.rng.u64(..).to_string(), |old| old.uid.clone());
        let new = (self.rng.u8(..3) > 0).then(|| Object { number, uid, version, tier: self.rng.u8(..3) });
        self.objects.extend(new.clone().map(|new| (number, new)));
        for watch in self.watches.values_mut().filter(|watch| watch.is_connected) {
            let [old, new] = [&old, &new].map(|side| side.clone().filter(|side| watch.selects(side)));
            watch.in_flight.extend(new.map(Record::Apply).or(old.map(Record::Delete)));
        }
    }

    /// A list is taken after its `Init` is delivered, as it is from a server.
    fn deliver(&mut self, id: u8) -> Option<Input> {
        let watch = self.watches.get_mut(&id)?;
        if watch.in_flight.is_empty() && !watch.is_connected {
            let listed = Vec::from_iter(self.objects.values().filter(|it| watch.selects(it)).cloned());
            watch.in_flight.extend(listed.into_iter().map(Record::InitApply).chain([Record::InitDone]));
            watch.is_connected = true;
            return Some(Input::Record(id, Record::Init));
        }
        Some(Input::Record(id, watch.in_flight.pop_front()?))
    }

    fn step(&mut self, faults: Faults) -> Option<Input> {
        let id = self.rng.choice(Vec::from_iter(self.watches.keys().copied()));
        match (self.rng.u8(..100), id) {
            (0..3, _) | (_, None) if self.watches.len() < 4 => {
                let namespace = [None, None, Some("a"), Some("b")][self.rng.usize(..4)];
                let without = if faults.selectors_differ { self.rng.u8(..4) } else { 0 };
                self.next_watch += 1;
                let watch = Watch { namespace, without, in_flight: VecDeque::new(), is_connected: false };
                self.watches.insert(self.next_watch, watch);
                return Some(Input::Add(self.next_watch, namespace));
            }
            (3, Some(id)) if faults.removals => return self.watches.remove(&id).map(|_| Input::Remove(id)),
            (4, _) if faults.restores != Restores::Never => match self.backup.take() {
                Some(backup) if faults.restores == Restores::Detected => {
                    (self.objects, self.revision) = backup;
                    self.watches.values_mut().for_each(|watch| watch.disconnect(Record::Rewound));
                }
                Some((objects, _)) => {
                    self.objects = objects;
                    for watch in self.watches.values_mut() {
                        watch.in_flight.push_back(Record::Interrupted);
                        watch.is_connected = false;
                    }
                }
                None => self.backup = Some((self.objects.clone(), self.revision)),
            },
            (5..7, Some(id)) => {
                let watch = self.watches.get_mut(&id)?;
                if !matches!(watch.in_flight.front(), Some(Record::Rewound)) {
                    watch.disconnect(Record::Interrupted);
                }
            }
            (7..30, _) => self.write(),
            // The first watch is the quickest.
            (30..60, _) => return self.deliver(*self.watches.keys().next()?),
            (_, id) => return self.deliver(id?),
        }
        None
    }
}

/// Plays a random history until every watch has caught up, and returns what they cover. `take` returns the
/// watches that must relist.
fn play(seed: u64, faults: Faults, mut take: impl FnMut(Input) -> Vec<u8>) -> Objects {
    let (rng, objects, watches) = (Rng::with_seed(seed), Objects::new(), BTreeMap::new());
    let mut cluster = Cluster { rng, objects, revision: 0, backup: None, watches, next_watch: 0 };
    for _ in 0..20 + seed % 300 {
        for id in cluster.step(faults).map(&mut take).unwrap_or_default() {
            cluster.watches.get_mut(&id).unwrap().is_connected = false;
        }
    }
    for id in Vec::from_iter(cluster.watches.keys().copied()) {
        std::iter::from_fn(|| cluster.deliver(id)).for_each(|input| _ = take(input));
    }
    cluster.objects.retain(|_, object| cluster.watches.values().any(|watch| watch.selects(object)));
    cluster.objects
}

/// Rebuilds a ledger's view from its differences.
#[derive(Default)]
struct View {
    objects: Objects,
    newest: BTreeMap<usize, u64>,
    steps_back: usize,
}

impl Sink<Decoded> for View {
    fn show(&mut self, _: &ObjectKey, state: &Decoded, observation: Observation) {
        let expected = match self.objects.insert(state.0.number, Object::clone(&state.0)) {
            None => Observation::New,
            Some(old) if old.uid == state.0.uid => Observation::Changed,
            Some(_) => Observation::Recreated,
        };
        assert_eq!(observation, expected);
        let newest = self.newest.entry(state.0.number).or_default();
        self.steps_back += usize::from(state.0.revision() < *newest);
        *newest = state.0.revision().max(*newest);
    }

    fn hide(&mut self, _: &ObjectKey, state: &Decoded) {
        assert_eq!(self.objects.remove(&state.0.number).as_ref(), Some(&*state.0));
    }
}

fn cache(seed: u64, faults: Faults) -> (Ledger<u8, Decoded>, View, Objects) {
    let (mut ledger, mut view) = (Ledger::caching(), View::default());
    let truth = play(seed, faults, |input| {
        match input {
            Input::Add(watch, namespace) => ledger.add_watch(watch, namespace),
            Input::Remove(watch) => ledger.remove_watch(watch, &mut view),
            Input::Record(watch, record) => {
                let mut was_decoded = false;
                let decode = |object: Object| {
                    was_decoded = true;
                    Decoded(Rc::new(object))
                };
                let outcome = ledger.record(watch, record, decode, &mut view);
                assert!(
                    !was_decoded || matches!(outcome, Outcome::News(_)),
                    "seed {seed} decoded for {outcome:?}"
                );
            }
        }
        Vec::new()
    });
    (ledger, view, truth)
}

#[test]
fn a_cache_never_goes_back_and_ends_with_what_its_watches_cover() {
    for seed in 0..SEEDS {
        let (_, view, truth) =
            cache(seed, Faults { selectors_differ: true, restores: Restores::Never, removals: true });
        assert_eq!(view.steps_back, 0, "seed {seed}");
        assert_eq!(view.objects, truth, "seed {seed}");
    }
}

#[test]
fn a_write_that_a_cache_has_caught_up_with_is_not_shown_in_an_earlier_state() {
    let mut answers = [0; 2];
    for seed in 0..SEEDS / 10 {
        let (mut ledger, mut view, mut writes) = (Ledger::caching(), View::default(), Vec::new());
        play(seed, Faults { selectors_differ: true, restores: Restores::Never, removals: false }, |input| {
            match input {
                Input::Add(watch, namespace) => ledger.add_watch(watch, namespace),
                Input::Remove(_) => unreachable!(),
                Input::Record(watch, record) => {
                    writes.extend(record.clone().into_object());
                    ledger.record(watch, record, |object| Decoded(Rc::new(object)), &mut view);
                }
            }
            for written in &writes {
                let (key, version) = (written.key().into(), written.identity().resource_version());
                let has_caught_up =
                    ledger.has_caught_up(&Write { key, version, answers: Vec::new() }, |_| false);
                let shown = view.objects.get(&written.number).filter(|_| has_caught_up);
                assert!(shown.is_none_or(|shown| shown.revision() >= written.revision()), "seed {seed}");
                answers[usize::from(has_caught_up)] += 1;
            }
            Vec::new()
        });
    }
    assert!(!answers.contains(&0), "too tame: {answers:?}");
}

#[test]
fn a_waiter_is_released_exactly_when_asking_after_each_would_release_it() {
    let mut released_later = 0;
    for seed in 0..SEEDS / 10 {
        let (mut ledger, mut view, mut waiters) = (Ledger::caching(), View::default(), Waiters::default());
        let (mut waiting, mut namespaces) =
            (Vec::<(Write<u8>, oneshot::Receiver<()>)>::new(), BTreeMap::new());
        play(
            seed,
            Faults { selectors_differ: true, restores: Restores::Detected, removals: true },
            |input| {
                let mut new = None;
                match input {
                    Input::Add(watch, namespace) => {
                        namespaces.insert(watch, namespace);
                        ledger.add_watch(watch, namespace);
                    }
                    Input::Remove(watch) => {
                        waiters.on_changeover(namespaces[&watch]);
                        ledger.remove_watch(watch, &mut view);
                    }
                    Input::Record(watch, record) => {
                        match &record {
                            Record::Apply(object) | Record::Delete(object) => {
                                waiters.on_event(watch, object.key());
                                let (namespace, name) = NAMES[(object.number + seed as usize) % NAMES.len()];
                                let version =
                                    Some(ResourceVersion::new(&(object.revision() + seed % 5).to_string()));
                                new = Some(Write {
                                    key: KeyRef { namespace, name }.into(),
                                    version,
                                    answers: Vec::new(),
                                });
                            }
                            Record::InitDone => waiters.on_changeover(namespaces[&watch]),
                            _ => {}
                        }
                        ledger.record(watch, record, |object| Decoded(Rc::new(object)), &mut view);
                    }
                }
                released_later +=
                    waiting.iter().filter(|(write, _)| ledger.has_caught_up(write, |_| false)).count();
                if let Some(write) = new {
                    let (done, is_done) = oneshot::channel();
                    waiters.add(Waiter { write: write.clone(), is_too_early: Box::new(|_| false), done });
                    waiting.push((write, is_done));
                }
                waiters.release(&ledger);
                waiting.retain_mut(|(write, is_done)| {
                    let is_released = is_done.try_recv().unwrap().is_some();
                    assert_eq!(is_released, ledger.has_caught_up(write, |_| false), "seed {seed}");
                    !is_released
                });
                Vec::new()
            },
        );
    }
    assert!(released_later > 1000, "too tame: {released_later} had to wait");
}

#[test]
fn a_cache_follows_restores() {
    let mut steps_back = 0;
    for seed in 0..SEEDS {
        let (_, view, truth) =
            cache(seed, Faults { selectors_differ: true, restores: Restores::Detected, removals: true });
        assert_eq!(view.objects, truth, "seed {seed}");
        steps_back += view.steps_back;
    }
    assert!(steps_back > 100, "too tame: {steps_back} steps back");
}

#[test]
fn age_lifts_the_floors_that_an_unnoticed_restore_leaves() {
    let mut held_back = 0;
    for seed in 0..SEEDS {
        let faults = Faults { selectors_differ: true, restores: Restores::Bumped, removals: true };
        let (mut ledger, mut view, truth) = cache(seed, faults);
        held_back += usize::from(view.objects != truth);
        (0..2).for_each(|_| ledger.age_floors(&mut view));
        assert_eq!(view.objects, truth, "seed {seed}");
    }
    assert!(held_back > 0, "too tame: no floor needed lifting");
}

/// Keeps the last news of each object, as a storeless user would.
fn note(
    known: &mut Objects,
    record: Record<Object>,
    (outcome, vanished): (Outcome, Vec<kube_lockfree_core::Vanished>),
) {
    match (outcome, record.into_object()) {
        (Outcome::News(_), Some(object)) => _ = known.insert(object.number, object),
        (Outcome::Deleted, Some(object)) => _ = known.remove(&object.number),
        _ => vanished.iter().for_each(|gone| _ = known.remove(&gone.name.parse().unwrap())),
    }
}

fn scope(namespace: Option<&str>) -> Scope {
    namespace.into_iter().fold(Scope::new("", "Pod"), Scope::in_namespace)
}

#[test]
fn the_last_news_of_storeless_watches_is_the_truth() {
    for seed in 0..SEEDS {
        let faults = Faults {
            selectors_differ: false,
            restores: [Restores::Never, Restores::Detected][seed as usize % 2],
            removals: true,
        };
        let (mut ledger, mut known, mut scopes) =
            (StorelessLedger::default(), Objects::new(), BTreeMap::new());
        let truth = play(seed, faults, |input| {
            match input {
                Input::Add(watch, namespace) => {
                    ledger.add_watch(watch, &scope(namespace));
                    scopes.insert(watch, scope(namespace));
                }
                Input::Remove(watch) => {
                    scopes.remove(&watch);
                    known.retain(|_, it| {
                        scopes.values().any(|scope| scope.contains(scope.key(it.key().namespace, "")))
                    });
                    return ledger.remove_watch(watch);
                }
                Input::Record(watch, record) => {
                    let recorded = ledger.record(watch, &record);
                    note(&mut known, record, recorded);
                }
            }
            Vec::new()
        });
        assert_eq!(known, truth, "seed {seed}");
        assert_eq!(ledger.objects(), truth.len(), "seed {seed}");
    }
}

#[test]
fn the_last_news_of_streams_that_share_a_version_map_is_the_truth() {
    for seed in 0..SEEDS {
        let faults = Faults { selectors_differ: false, restores: Restores::Never, removals: false };
        let (versions, mut known, mut streams) = (ResourceVersionMap::new(), Objects::new(), BTreeMap::new());
        let truth = play(seed, faults, |input| {
            match input {
                Input::Add(watch, namespace) => {
                    _ = streams.insert(watch, SharedLedger::new(versions.clone(), scope(namespace)))
                }
                Input::Remove(_) => unreachable!(),
                Input::Record(watch, record) => {
                    let recorded = streams.get_mut(&watch).unwrap().record(&record);
                    note(&mut known, record, recorded);
                }
            }
            Vec::new()
        });
        assert_eq!(known, truth, "seed {seed}");
        assert_eq!(versions.len(), truth.len(), "seed {seed}");
    }
}
