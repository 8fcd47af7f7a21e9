//! How our structures' costs grow with their size, on one thread.

use super::{index::Pool, map::Names};
use crate::{
    harness::Tickets,
    keys::{self, Joined, Key},
    peers::Table,
    scaled,
};
use kube_lockfree::{RefIndex, ResourceVersionMap, Scope, SnapshotMap};
use std::{hint::black_box, time::Instant};

/// The sizes measured.
pub const SIZES: [usize; 3] = [scaled(1_000), scaled(100_000), scaled(1_000_000)];

/// Fills a structure, and then reads and changes an entry of it. Its keys are made beforehand.
pub type Subject = fn(usize, &mut dyn FnMut(&mut dyn FnMut())) -> [f64; 2];

/// Each structure. An entry of the index is an owner with its three edges.
pub const SUBJECTS: [(&str, Subject); 3] =
    [("SnapshotMap", map), ("RefIndex", index), ("ResourceVersionMap", versions)];

/// Nanoseconds for each entry loaded, for a lookup, and for a changing write.
pub fn times(subject: Subject, size: usize) -> [f64; 3] {
    let mut load = 0.0;
    let [read, write] = subject(size, &mut |fill| {
        let started = Instant::now();
        fill();
        load = started.elapsed().as_nanos() as f64 / size as f64;
    });
    [load, read, write]
}

/// Calls `operation(entry, pass)` for scattered entries.
fn time<R>(size: usize, operation: impl Fn(usize, usize) -> R + Sync) -> f64 {
    let scattered = |ticket: usize| drop(black_box(operation(ticket * 7919 % size, ticket / size)));
    Tickets::default().run(1, scaled(200_000), |batch| batch.for_each(scattered))
}

fn map(size: usize, measure: &mut dyn FnMut(&mut dyn FnMut())) -> [f64; 2] {
    let (names, mut map) = (Names::new(size), SnapshotMap::<Joined, usize>::new());
    measure(&mut || map = names.fill(size));
    [time(size, |at, _| map.get(&names.at(at))), time(size, |at, pass| map.put(names.at(at), pass))]
}

fn index(size: usize, measure: &mut dyn FnMut(&mut dyn FnMut())) -> [f64; 2] {
    let (pool, mut index) = (Pool::new(size), RefIndex::<Key, Key>::new());
    measure(&mut || index = pool.load());
    [time(size, |at, _| pool.walk(&index, at)), time(size, |at, pass| pool.set(&index, at, pass % 2 == 0))]
}

fn versions(size: usize, measure: &mut dyn FnMut(&mut dyn FnMut())) -> [f64; 2] {
    let (versions, secrets) = (ResourceVersionMap::new(), Scope::new("", "Secret"));
    let objects = Vec::from_iter(
        (0..size).map(|number| [keys::namespace(number), keys::name(number), keys::uid(number)]),
    );
    let later = Vec::from_iter((2..1000).map(|version: usize| version.to_string()));
    let observe = |at: usize, version: &str| {
        let [namespace, name, uid] = &objects[at];
        versions.observe(secrets.key(namespace, name), uid, version)
    };
    measure(&mut || (0..size).for_each(|at| _ = observe(at, "1")));
    [time(size, |at, _| observe(at, "1")), time(size, |at, pass| observe(at, &later[pass]))]
}
