use futures::channel::oneshot;
use kube_lockfree_core::{KeyRef, ObjectKey, Observation::*, ResourceVersion, ledger::*};
use std::{
    collections::BTreeMap,
    rc::Rc,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
};

/// A name, a version and a fingerprint.
#[derive(Clone)]
struct Object(Rc<(String, String, Option<u64>)>);

fn object(name: impl ToString, version: u64, fingerprint: Option<u64>) -> Object {
    Object(Rc::new((name.to_string(), version.to_string(), fingerprint)))
}

impl Incoming for Object {
    fn key(&self) -> KeyRef<'_> {
        KeyRef { namespace: "ns", name: &self.0.0 }
    }

    fn identity(&self) -> Identity<'_> {
        Identity { uid: "uid", version: &self.0.1, fingerprint: self.0.2 }
    }
}

impl Held for Object {
    fn identity(&self) -> Identity<'_> {
        Incoming::identity(self)
    }

    fn ptr_eq(&self, other: &Self) -> bool {
        Rc::ptr_eq(&self.0, &other.0)
    }
}

#[derive(Default)]
struct Shown(BTreeMap<String, Object>);

impl Sink<Object> for Shown {
    fn show(&mut self, _: &ObjectKey, state: &Object, _: kube_lockfree_core::Observation) {
        self.0.insert(state.0.0.clone(), state.clone());
    }

    fn hide(&mut self, _: &ObjectKey, state: &Object) {
        self.0.remove(&state.0.0);
    }
}

struct Harness {
    ledger: Ledger<u8, Object>,
    shown: Shown,
    decoded: usize,
}

impl Harness {
    /// Watches 0 and 1, which have listed nothing.
    fn new() -> Self {
        let mut harness = Self { ledger: Ledger::caching(), shown: Shown::default(), decoded: 0 };
        for watch in 0..2 {
            harness.ledger.add_watch(watch, None);
            harness.list(watch, []);
        }
        harness
    }

    fn record(&mut self, watch: u8, record: Record<Object>) -> Outcome {
        let decode = |object: Object| {
            self.decoded += 1;
            object
        };
        self.ledger.record(watch, record, decode, &mut self.shown)
    }

    fn list<const N: usize>(&mut self, watch: u8, objects: [Object; N]) -> [Outcome; N] {
        self.record(watch, Record::Init);
        let outcomes = objects.map(|object| self.record(watch, Record::InitApply(object)));
        self.record(watch, Record::InitDone);
        outcomes
    }

    fn version(&self, name: &str) -> Option<&str> {
        self.shown.0.get(name).map(|object| object.0.1.as_str())
    }
}

#[test]
fn only_a_state_that_no_watch_holds_is_decoded() {
    let mut harness = Harness::new();
    for watch in [0, 0, 1] {
        harness.list(watch, [object("a", 5, Some(1))]);
        harness.record(watch, Record::Apply(object("a", 4, Some(0))));
    }
    assert_eq!(harness.decoded, 1);
}

#[test]
fn other_bytes_under_the_same_version_are_a_change() {
    let mut harness = Harness::new();
    let outcomes = [Some(1), Some(1), Some(2), None].map(|bytes| harness.list(0, [object("a", 5, bytes)])[0]);
    assert_eq!(outcomes, [Outcome::News(New), Outcome::Dropped, Outcome::News(Changed), Outcome::Dropped]);
}

#[test]
fn from_a_rewind_to_the_next_complete_list_only_equal_bytes_are_a_duplicate() {
    let mut harness = Harness::new();
    let objects = || [object("hashed", 5, Some(1)), object("decoded", 6, None)];
    harness.list(0, objects());
    for record in [Record::Rewound, Record::Init, Record::Interrupted, Record::InitDone] {
        assert_eq!(harness.record(0, record), Outcome::Nothing);
    }
    assert_eq!(harness.list(0, objects()), [Outcome::Dropped, Outcome::News(Changed)]);
    assert_eq!(harness.list(0, objects()), [Outcome::Dropped; 2]);
}

#[test]
fn a_state_from_before_a_rewind_is_no_twin_of_one_from_after_it() {
    let mut harness = Harness::new();
    harness.list(0, [object("a", 5, None)]);
    (0..2).for_each(|watch| _ = harness.record(watch, Record::Rewound));
    harness.list(1, []);
    let reused = object("a", 5, None);
    harness.record(1, Record::Apply(reused.clone()));
    harness.list(0, []);
    assert!(harness.shown.0["a"].ptr_eq(&reused));
}

#[test]
fn the_last_mention_in_a_list_wins() {
    let mut harness = Harness::new();
    harness.list(0, [object("a", 5, None)]);
    harness.list(0, [object("a", 6, None), object("a", 5, None)]);
    assert_eq!(harness.version("a"), Some("5"));
}

#[test]
fn a_floor_outlives_one_ageing_and_not_two() {
    let mut harness = Harness::new();
    harness.record(0, Record::Apply(object("a", 11, None)));
    harness.record(0, Record::Delete(object("a", 12, None)));
    harness.record(1, Record::Apply(object("a", 10, None)));
    harness.ledger.age_floors(&mut harness.shown);
    assert_eq!(harness.version("a"), None);
    harness.ledger.age_floors(&mut harness.shown);
    assert_eq!(harness.version("a"), Some("10"));
}

#[test]
fn past_the_limit_the_oldest_floor_goes() {
    let mut harness = Harness::new();
    for name in 0..=MOST_FLOORS {
        harness.record(0, Record::Apply(object(name, 11, None)));
        harness.record(0, Record::Delete(object(name, 12, None)));
    }
    (0..2).for_each(|name| _ = harness.record(1, Record::Apply(object(name, 10, None))));
    assert_eq!([harness.version("0"), harness.version("1")], [Some("10"), None]);
}

#[test]
fn an_event_looks_at_none_of_ten_thousand_who_wait_for_other_writes() {
    let (mut harness, mut waiters) = (Harness::new(), Waiters::default());
    // Each is held up by the state of its object, so that a look at it is a call of `is_too_early`.
    let (looks, mut waiting): (Arc<AtomicUsize>, Vec<oneshot::Receiver<()>>) = (Arc::default(), Vec::new());
    for name in 0..10_000 {
        let held = object(name, 1, None);
        let write =
            Write { key: held.key().into(), version: Some(ResourceVersion::new("1")), answers: Vec::new() };
        harness.record(0, Record::Apply(held));
        let ((done, is_done), looks) = (oneshot::channel(), Arc::clone(&looks));
        let is_too_early = Box::new(move |held: &Object| {
            looks.fetch_add(1, Relaxed);
            Held::identity(held).version == "1"
        });
        waiters.add(Waiter { write, is_too_early, done });
        waiting.push(is_done);
    }
    let mut record = |event: Object| {
        waiters.on_event(0, event.key());
        harness.record(0, Record::Apply(event));
        waiters.release(&harness.ledger);
    };
    record(object("other", 1, None));
    assert_eq!(looks.swap(0, Relaxed), 10_000);
    for version in 2..100 {
        record(object("other", version, None));
    }
    assert_eq!(looks.load(Relaxed), 0);
    record(object(7, 500, None));
    let released = (0..waiting.len()).filter(|at| waiting[*at].try_recv() == Ok(Some(())));
    assert_eq!((Vec::from_iter(released), looks.load(Relaxed)), (vec![7], 1));
}
