//! The ref index cases: owners with three targets each, out of as many targets as there are owners.

use crate::{
    Workload,
    harness::{Tickets, beside},
    keys::{self, Key},
    peers::Index,
    scaled,
};
use fastrand::Rng;
use std::{
    hint::black_box,
    sync::atomic::{AtomicBool, Ordering::Relaxed},
};

const OWNERS: usize = scaled(10_000);
const OWNER: &[u8; 3] = b"App";
const TARGET: &[u8; 3] = b"Pod";

/// Flipping changes the third target.
fn targets_of(owner: usize, is_flipped: bool) -> [usize; 3] {
    [owner, owner * 7 + 1, owner * 13 + 3 + 2 * usize::from(is_flipped)]
}

/// Builds its keys anew, as a reconcile does.
fn set(index: &impl Index, owner: usize, targets: [usize; 3]) -> bool {
    let key = |kind: &[u8; 3], number: usize| keys::with_key(kind, number % OWNERS, |key| Key::from(key));
    index.set(key(OWNER, owner), targets.map(|target| key(TARGET, target)))
}

fn walk(index: &impl Index, target: usize) -> usize {
    keys::with_key(TARGET, target, |key| index.walk_owners(key))
}

/// Keys made beforehand and shared, so that their text is not counted as an index's memory.
#[derive(Debug)]
pub struct Pool {
    owners: Vec<Key>,
    targets: Vec<Key>,
}

impl Pool {
    /// The keys of `owners` owners and as many targets.
    pub fn new(owners: usize) -> Self {
        let pool =
            |kind| (0..owners).map(|number| keys::with_key(kind, number, |key| Key::from(key))).collect();
        Self { owners: pool(OWNER), targets: pool(TARGET) }
    }

    /// An index of them all.
    pub fn load<I: Index>(&self) -> I {
        let index = I::default();
        (0..self.owners.len()).for_each(|owner| assert!(self.set(&index, owner, false)));
        index
    }

    fn edges(&self, owner: usize, is_flipped: bool) -> (Key, [Key; 3]) {
        let targets =
            targets_of(owner, is_flipped).map(|at| Key::clone(&self.targets[at % self.targets.len()]));
        (Key::clone(&self.owners[owner]), targets)
    }

    pub(super) fn set(&self, index: &impl Index, owner: usize, is_flipped: bool) -> bool {
        let (owner, targets) = self.edges(owner, is_flipped);
        index.set(owner, targets)
    }

    pub(super) fn walk(&self, index: &impl Index, target: usize) -> usize {
        index.walk_owners(&self.targets[target])
    }
}

fn mixing<I: Index>(percent_lookups: u8, percent_changing: u8) -> Workload {
    let (index, mut tickets): (I, _) = (Pool::new(OWNERS).load(), Tickets::default());
    let flipped = Vec::from_iter((0..OWNERS).map(|_| AtomicBool::new(false)));
    Box::new(move |operations, threads| {
        tickets.run(threads, operations, |batch| {
            let mut rng = Rng::with_seed(batch.start as u64);
            for _ in batch {
                let (at, dice) = (rng.usize(..OWNERS), rng.u8(..100));
                if dice < percent_lookups {
                    black_box(walk(&index, at));
                } else if dice < percent_lookups + percent_changing {
                    black_box(set(&index, at, targets_of(at, !flipped[at].fetch_not(Relaxed))));
                } else {
                    black_box(set(&index, at, targets_of(at, flipped[at].load(Relaxed))));
                }
            }
        })
    })
}

pub(super) fn mix<I: Index>() -> Workload {
    mixing::<I>(50, 1)
}

pub(super) fn write<I: Index>() -> Workload {
    mixing::<I>(0, 100)
}

/// Each operation changes a target of a hundredth of 100,000 owners, in one step.
pub(super) fn batch<I: Index>() -> Workload {
    const MANY: usize = 10 * OWNERS;
    const BATCH: usize = MANY / 100;
    let (pool, mut tickets) = (Pool::new(MANY), Tickets::default());
    let index: I = pool.load();
    Box::new(move |operations, threads| {
        let edges = |at: usize| pool.edges(at * 7919 % MANY, (at / MANY).is_multiple_of(2));
        let write = |ticket: usize| index.set_all((ticket * BATCH..).take(BATCH).map(edges));
        tickets.run(threads, operations, |batch| batch.for_each(write))
    })
}

/// Every owner refers to target 0, and the writer keeps taking one off it and putting it back.
pub(super) fn hot<I: Index>() -> Workload {
    let (index, mut tickets) = (I::default(), Tickets::default());
    let point = |index: &I, owner: usize, first: usize| _ = set(index, owner, [first, owner, owner * 7 + 1]);
    (0..OWNERS).for_each(|owner| point(&index, owner, 0));
    Box::new(move |operations, threads| {
        let mut rng = Rng::with_seed(1);
        let write = || {
            let owner = rng.usize(..OWNERS);
            [owner, 0].into_iter().for_each(|first| point(&index, owner, first));
        };
        beside(write, || {
            tickets.run(threads - 1, operations, |batch| batch.for_each(|_| _ = black_box(walk(&index, 0))))
        })
    })
}
