//! The object cache cases: 100,000 ConfigMaps, a reader and a writer.

use crate::{
    Workload,
    harness::{Tickets, beside, paced, tail},
    keys,
    peers::Store,
    scaled,
};
use k8s_openapi::api::core::v1::ConfigMap;
use kube::{core::ObjectMeta, runtime::reflector::ObjectRef};
use std::{hint::black_box, time::Duration};

const OBJECTS: usize = scaled(100_000);
/// Every contender can keep this rate, so that none spares its readers by writing slowly.
const WRITE_PERIOD: Duration = Duration::from_micros(100);

/// Every object in turn, in a scattered order, again and again with later versions.
fn edits() -> impl FnMut() -> ConfigMap + Send {
    let mut version = 0;
    move || {
        version += 1;
        let number = version * 7919 % OBJECTS;
        let metadata = ObjectMeta {
            namespace: Some(keys::namespace(number)),
            name: Some(keys::name(number)),
            uid: Some(keys::uid(number)),
            resource_version: Some(version.to_string()),
            labels: Some([("tier".into(), "web".into())].into()),
            ..ObjectMeta::default()
        };
        ConfigMap {
            metadata,
            data: Some([("value".into(), format!("{version:064}"))].into()),
            ..ConfigMap::default()
        }
    }
}

fn loaded<S: Store>() -> (S, impl FnMut(ConfigMap) + Send, impl FnMut() -> ConfigMap + Send) {
    let ((store, mut write), mut next_edit) = (S::open(), edits());
    (0..OBJECTS).for_each(|_| write(next_edit()));
    assert_eq!(store.scan(), OBJECTS);
    (store, write, next_edit)
}

/// Built beforehand, as kube's `Store` would otherwise pay for two allocations in each lookup.
fn references() -> Vec<ObjectRef<ConfigMap>> {
    let reference = |number: usize| ObjectRef::new(&keys::name(number)).within(&keys::namespace(number));
    keys::shuffled(OBJECTS).into_iter().map(reference).collect()
}

pub(super) fn get<S: Store>() -> Workload {
    get_beside_a_writer::<S>(WRITE_PERIOD)
}

pub(super) fn get_in_a_flood<S: Store>() -> Workload {
    get_beside_a_writer::<S>(Duration::ZERO)
}

fn get_beside_a_writer<S: Store>(period: Duration) -> Workload {
    let ((store, mut write, mut next_edit), references, mut tickets) =
        (loaded::<S>(), references(), Tickets::default());
    Box::new(move |operations, threads| {
        let read = |ticket: usize| drop(black_box(store.get(&references[ticket % OBJECTS]).unwrap()));
        beside(paced(period, || write(next_edit())), || {
            tickets.run(threads - 1, operations, |batch| batch.for_each(read))
        })
    })
}

pub(super) fn write_tail<S: Store>() -> Workload {
    let (store, mut write, mut next_edit) = loaded::<S>();
    Box::new(move |samples, _| {
        beside(|| _ = black_box(store.scan()), || tail(samples, WRITE_PERIOD, |_| next_edit(), &mut write))
    })
}

pub(super) fn read_tail<S: Store>() -> Workload {
    let ((store, mut write, mut next_edit), references) = (loaded::<S>(), references());
    Box::new(move |samples, _| {
        let read = |reference| drop(black_box(store.get(reference)));
        beside(paced(WRITE_PERIOD, || write(next_edit())), || {
            tail(samples, Duration::ZERO, |sample| &references[sample % OBJECTS], read)
        })
    })
}
