//! Histories recorded on real threads, checked by porcupine.

use crate::{
    subjects::{Answer, Masked, Op, Subject, Unread},
    tables::Indexed,
};
use kube_lockfree_core::{RefIndex, ResourceVersionMap, SnapshotMap, SnapshotSet};
use porcupine_rs::{Model, Operation, check_operations};
use std::{
    collections::BTreeSet,
    marker::PhantomData,
    sync::atomic::{AtomicI64, AtomicU64, Ordering::SeqCst},
    thread,
    time::{Duration, Instant},
};

const THREADS: u64 = 3;
const OPS_PER_THREAD: usize = 60;
const HISTORIES: usize = 300;

struct Sequential<S>(PhantomData<S>);

impl<S> Clone for Sequential<S> {
    fn clone(&self) -> Self {
        Self(PhantomData)
    }
}

impl<S: Subject> Model for Sequential<S> {
    type State = S::Model;
    type Op = (Op, Answer);
    type Metadata = ();

    fn init() -> S::Model {
        S::Model::default()
    }

    fn step(state: &S::Model, (op, answer): &(Op, Answer)) -> (bool, S::Model) {
        let mut next = state.clone();
        (S::model(&mut next, op) == *answer, next)
    }
}

/// How many keys there are, the most that one operation names, and the bits that their hashes keep. A structure with few
/// keys is replaced whole. One with more is written in place, and hashes with few bits give it deep branches to merge.
const SHAPES: [(u8, u8, u64); 4] = [(3, 4, u64::MAX), (16, 6, u64::MAX), (24, 12, 0x111), (200, 60, 0x1c)];

fn record<S: Subject>(seed: u64) -> Vec<Operation<Sequential<S>>> {
    let (keys, most, mask) = SHAPES[seed as usize % SHAPES.len()];
    let (subject, clock, arrived) = (S::with(Masked(mask)), AtomicI64::new(0), AtomicU64::new(0));
    let client = |number: u64| {
        let mut rng = fastrand::Rng::with_seed(seed * THREADS + number);
        let perform = |_| {
            let many = (0..rng.u8(..most)).map(|_| rng.u8(..keys)).collect();
            let op = Op { which: rng.u8(..), a: rng.u8(..keys), b: rng.u8(..keys), many };
            let call_time = clock.fetch_add(1, SeqCst);
            // A snapshot is read when the history is over, and must still show the instant of its call.
            let answer: Unread = subject.snapshot_for(&op).unwrap_or_else(|| {
                let answer = subject.real(&op);
                Box::new(|| answer)
            });
            (op, answer, call_time, clock.fetch_add(1, SeqCst))
        };
        // A barrier would wake the threads so far apart that they seldom overlap.
        arrived.fetch_add(1, SeqCst);
        while arrived.load(SeqCst) < THREADS {
            thread::yield_now();
        }
        Vec::from_iter((0..OPS_PER_THREAD).map(perform))
    };
    thread::scope(|scope| {
        let clients = Vec::from_iter((0..THREADS).map(|number| scope.spawn(move || client(number))));
        let calls = Vec::from_iter(clients.into_iter().flat_map(|client| client.join().unwrap()));
        let operation = |(op, answer, call_time, return_time): (Op, Unread, i64, i64)| Operation {
            client_id: None,
            call_time,
            return_time,
            op: (op, answer()),
            metadata: None,
        };
        calls.into_iter().map(operation).collect()
    })
}

/// Checks histories until enough of them had operations that overlapped, and gives the first bad seed.
fn first_violation<S: Subject>() -> Option<u64> {
    let deadline = Instant::now() + Duration::from_secs(20);
    let histories = (0..).take_while(|_| Instant::now() < deadline).map(|seed| (seed, record::<S>(seed)));
    let overlapping =
        histories.filter(|(_, history)| history.iter().any(|op| op.return_time > op.call_time + 1));
    let mut overlapping = overlapping.take(HISTORIES).peekable();
    assert!(overlapping.peek().is_some(), "no operations overlapped");
    overlapping.find(|(_, history)| !check_operations(history)).map(|(seed, _)| seed)
}

#[test]
fn the_map_is_linearizable() {
    assert_eq!(first_violation::<SnapshotMap<u8, u8, Masked>>(), None);
}

#[test]
fn the_set_is_linearizable() {
    assert_eq!(first_violation::<SnapshotSet<u8, Masked>>(), None);
}

#[test]
fn the_index_is_linearizable() {
    assert_eq!(first_violation::<RefIndex<u8, u8, Masked>>(), None);
}

#[test]
fn the_table_is_linearizable() {
    assert_eq!(first_violation::<Indexed>(), None);
}

#[test]
fn the_version_map_is_linearizable() {
    assert_eq!(first_violation::<ResourceVersionMap<Masked>>(), None);
}

/// Checks, and then inserts, with a gap in between.
struct Racy(SnapshotSet<u8, Masked>);

impl Subject for Racy {
    type Model = BTreeSet<u8>;

    fn with(hasher: Masked) -> Self {
        Self(SnapshotSet::with_hasher(hasher))
    }

    fn real(&self, op: &Op) -> Answer {
        if !op.which.is_multiple_of(7) {
            return self.0.real(op);
        }
        let is_new = !self.0.contains(&op.a);
        thread::yield_now();
        self.0.insert(op.a);
        vec![is_new.into()]
    }

    fn model(model: &mut Self::Model, op: &Op) -> Answer {
        SnapshotSet::model(model, op)
    }
}

#[test]
fn the_checker_catches_a_set_that_is_not_linearizable() {
    assert!(first_violation::<Racy>().is_some());
}
