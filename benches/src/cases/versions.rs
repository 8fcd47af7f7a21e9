//! `versions-observe`: 100,000 keys, 90% duplicates, with a UID check.

use crate::{
    Workload,
    harness::Tickets,
    keys::{self, Parts},
    peers::Table,
    scaled,
};
use kube_lockfree::{ResourceVersionMap, Scope};
use smallvec::SmallVec;
use std::{
    hint::black_box,
    sync::atomic::{AtomicU64, Ordering},
};

const KEYS: usize = scaled(100_000);
const FIRST_VERSION: usize = 48_000_000;

/// Passes over the keys again and again. In each pass another tenth of them has a new version.
fn observing(observe: impl Fn([&str; 4]) -> bool + Sync + 'static) -> Workload {
    let identity = |number: usize| [keys::namespace(number), keys::name(number), keys::uid(number)];
    for [namespace, name, uid] in (0..KEYS).map(identity) {
        assert!(observe([&namespace, &name, &uid, "1"]) && !observe([&namespace, &name, &uid, "1"]));
    }
    // One run of text, read in order, as a real event's strings are already in the CPU's cache.
    let tape: String = keys::shuffled(KEYS).into_iter().flat_map(identity).collect();
    let [namespace_len, name_len, _] = identity(0).map(|part| part.len());
    let (stride, mut tickets) = (tape.len() / KEYS, Tickets::default());
    Box::new(move |operations, threads| {
        tickets.run(threads, operations, |batch| {
            let earliest = batch.start / KEYS / 10;
            let versions = [0, 1, 2].map(|later| (FIRST_VERSION + earliest + later).to_string());
            for ticket in batch {
                let (pass, at) = (ticket / KEYS, ticket % KEYS);
                let (namespace, rest) = tape[at * stride..][..stride].split_at(namespace_len);
                let (name, uid) = rest.split_at(name_len);
                black_box(observe([namespace, name, uid, &versions[(pass + at % 10) / 10 - earliest]]));
            }
        })
    })
}

pub(super) fn ours() -> Workload {
    let (versions, secrets) = (ResourceVersionMap::new(), Scope::new("", "Secret"));
    observing(move |[namespace, name, uid, version]| {
        versions.observe(secrets.key(namespace, name), uid, version).is_news()
    })
}

/// The UID is inline and the version atomic, so a known key needs only a read of the table.
pub(super) struct Seen {
    uid: SmallVec<[u8; 40]>,
    version: AtomicU64,
}

pub(super) fn in_table<T: Table<Seen>>() -> Workload {
    let table = T::default();
    observing(move |[namespace, name, uid, version]| {
        let (key, version): (_, u64) =
            (Parts([black_box("Secret//"), namespace, name].map(str::as_bytes)), version.parse().unwrap());
        let advance = |seen: &Seen| {
            let raise = |held: u64| (held < version).then_some(version);
            (*seen.uid == *uid.as_bytes())
                .then(|| seen.version.fetch_update(Ordering::AcqRel, Ordering::Acquire, raise).is_ok())
        };
        table.look(key, advance).flatten().unwrap_or_else(|| {
            table.put(key, Seen { uid: uid.as_bytes().into(), version: version.into() });
            true
        })
    })
}
