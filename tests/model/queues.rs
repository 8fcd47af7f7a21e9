//! The work queue, against a reference that keeps every addition and scans them.

use crate::properties::seeded;
use kube_lockfree_core::queue::{Priority, Queue, Work};
use proptest::{collection::vec, option, prelude::*, sample::select};
use std::{
    collections::{BTreeMap, BTreeSet},
    mem,
    time::Duration,
};

const KEYS: u8 = 5;

#[derive(Clone, Debug)]
enum Step {
    Add(u8, Priority, Option<u64>, u8),
    AddThroughAdder(u8, Priority, Option<u64>),
    Advance(u64),
    Collect,
    Take,
    Done(u8),
    PutBack(u8),
    Forget(u8),
}

fn steps() -> impl Strategy<Value = Vec<Step>> {
    let priority = select(vec![Priority::Low, Priority::Normal, Priority::High]);
    let addition = (0..KEYS, priority, option::weighted(0.3, 0..12_u64));
    let step = prop_oneof![
        6 => (addition.clone(), 0..4_u8).prop_map(|(it, cause)| Step::Add(it.0, it.1, it.2, cause)),
        3 => addition.prop_map(|(key, priority, delay)| Step::AddThroughAdder(key, priority, delay)),
        4 => (1..3_u64).prop_map(Step::Advance),
        1 => Just(Step::Collect),
        4 => Just(Step::Take),
        5 => (0..KEYS).prop_map(Step::Done),
        1 => (0..KEYS).prop_map(Step::PutBack),
        1 => (0..KEYS).prop_map(Step::Forget),
    ];
    vec(step, 0..200)
}

struct Addition {
    at: u64,
    priority: Priority,
    delay: Option<u64>,
    causes: Vec<u8>,
}

/// Times are in seconds.
#[derive(Default)]
struct Reference {
    now: u64,
    debounce: u64,
    additions: BTreeMap<u8, Vec<Addition>>,
    uncollected: Vec<(u8, Priority, Option<u64>)>,
    /// Each with the time since when it is.
    ready: BTreeMap<u8, u64>,
    running: BTreeMap<u8, Work<u8, u8>>,
}

impl Reference {
    fn add(&mut self, key: u8, priority: Priority, delay: Option<u64>, causes: Vec<u8>) {
        self.additions.entry(key).or_default().push(Addition { at: self.now, priority, delay, causes });
        self.make_ready(self.now);
    }

    fn collect(&mut self) {
        for (key, priority, delay) in mem::take(&mut self.uncollected) {
            self.add(key, priority, delay, Vec::new());
        }
    }

    /// Each key that is neither ready nor running, with its time.
    fn delayed(&self) -> Vec<(u8, u64)> {
        let time = |additions: &[Addition]| {
            let latest = additions.iter().map(|it| it.at + it.delay.unwrap_or(5 * self.debounce));
            let quiet = additions.iter().rfind(|it| it.delay.is_none()).map(|it| it.at + self.debounce);
            latest.chain(quiet).min().unwrap()
        };
        let is_delayed = |key: &u8| !self.ready.contains_key(key) && !self.running.contains_key(key);
        self.additions.iter().filter(|it| is_delayed(it.0)).map(|(key, all)| (*key, time(all))).collect()
    }

    fn make_ready(&mut self, not_before: u64) {
        for (key, time) in self.delayed().into_iter().filter(|(_, time)| *time <= self.now) {
            self.ready.insert(key, time.max(not_before));
        }
    }

    /// Any ready key may be taken. The behaviour tests cover the order.
    fn take(&mut self, work: Work<u8, u8>) {
        let since: u64 = self.ready.remove(&work.key).expect("the key is ready");
        let additions: Vec<Addition> = self.additions.remove(&work.key).unwrap();
        let mut seen: BTreeSet<u8> = BTreeSet::new();
        let causes = additions.iter().flat_map(|it| &it.causes).filter(|cause| seen.insert(**cause));
        assert_eq!(Vec::from_iter(work.causes.named()), Vec::from_iter(causes));
        assert_eq!(Some(work.priority), additions.iter().map(|it| it.priority).max());
        assert_eq!(work.waited, Duration::from_secs(self.now - since));
        self.running.insert(work.key, work);
    }
}

fn perform(step: Step, queue: &mut Queue<u8, u8>, reference: &mut Reference) {
    match step {
        Step::Add(key, priority, delay, cause) => {
            queue.add_because(key, priority, delay.map(Duration::from_secs), Some(cause));
            reference.add(key, priority, delay, vec![cause]);
        }
        Step::AddThroughAdder(key, priority, delay) => {
            match delay {
                Some(delay) => queue.adder().add_after(key, priority, Duration::from_secs(delay)),
                None => queue.adder().add(key, priority),
            }
            reference.uncollected.push((key, priority, delay));
        }
        Step::Advance(seconds) => {
            reference.now += seconds;
            reference.make_ready(0);
            queue.advance(Duration::from_secs(reference.now));
        }
        Step::Collect => {
            queue.collect();
            reference.collect();
        }
        Step::Take => {
            reference.collect();
            match queue.take() {
                Some(work) => reference.take(work),
                None => assert!(reference.ready.is_empty(), "a ready key was not taken"),
            }
        }
        Step::Done(key) => {
            queue.done(&key);
            reference.running.remove(&key);
            reference.make_ready(reference.now);
        }
        Step::PutBack(key) => {
            let Some(work) = reference.running.remove(&key) else { return };
            let (at, causes): (u64, Vec<u8>) = (reference.now, work.causes.named().to_vec());
            let first: Addition = Addition { at, priority: work.priority, delay: Some(0), causes };
            reference.additions.entry(key).or_default().insert(0, first);
            reference.make_ready(at);
            queue.put_back(work);
        }
        Step::Forget(key) => {
            queue.forget(&key);
            reference.collect();
            reference.additions.remove(&key);
            reference.ready.remove(&key);
        }
    }
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn a_queue_holds_and_hands_out_what_the_reference_does(debounce in 0..3_u64, steps in steps()) {
        let mut queue: Queue<u8, u8> = Queue::default();
        queue.set_debounce(Duration::from_secs(debounce));
        let mut reference: Reference = Reference { debounce, ..Reference::default() };
        for step in steps {
            perform(step, &mut queue, &mut reference);
            let deadline: Option<u64> = reference.delayed().into_iter().map(|(_, time)| time).min();
            let keys: BTreeSet<&u8> = reference.additions.keys().chain(reference.running.keys()).collect();
            prop_assert_eq!(queue.next_deadline(), deadline.map(Duration::from_secs));
            prop_assert_eq!(queue.depth(), reference.ready.len());
            prop_assert_eq!(BTreeSet::from_iter(queue.keys()), keys);
        }
    }
}
