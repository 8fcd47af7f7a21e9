//! The cases that run in one process.

mod cache;
mod churn;
mod derive;
pub mod growth;
pub mod index;
mod map;
mod queue;
mod versions;

use crate::{
    Case, OURS,
    keys::{Joined, Key},
    peers::*,
    scaled,
};
use kube_lockfree::{RefIndex, SnapshotMap, queue::Queue};
use std::sync::Arc;

const ANY: std::ops::Range<usize> = 1..usize::MAX;
const BESIDE_A_WRITER: std::ops::Range<usize> = 2..usize::MAX;

/// Every table as a contender, where `$wrap` makes the workload's type parameter of it.
macro_rules! with_tables {
    ($workload:path, $wrap:ident, [$($first:expr),*]) => {{
        use $workload as workload;
        vec![
            $($first,)*
            ("mutex", workload::<$wrap<Mutex<Locked<_>>>>),
            ("rwlock", workload::<$wrap<RwLock<Locked<_>>>>),
            ("dashmap", workload::<$wrap<Dash<_>>>),
            ("scc", workload::<$wrap<Scc<_>>>),
            ("papaya", workload::<$wrap<Papaya<_>>>),
        ]
    }};
}

type Bare<T> = T;

/// concread sits these out: beside a writer that never stops, its garbage grew to gigabytes.
macro_rules! stores {
    ($workload:ident) => {
        with_tables!(
            cache::$workload,
            TableStore,
            [
                (OURS, cache::$workload::<OurCache>),
                ("kube-store", cache::$workload::<KubeStore>),
                ("imbl", cache::$workload::<TableStore<Imbl<_>>>)
            ]
        )
    };
}

macro_rules! tables {
    ($workload:ident) => {
        with_tables!(
            map::$workload,
            Bare,
            [
                (OURS, map::$workload::<SnapshotMap<Joined, usize>>),
                ("concread", map::$workload::<Concread<usize>>),
                ("imbl", map::$workload::<Imbl<usize>>)
            ]
        )
    };
}

macro_rules! indexes {
    ($workload:ident) => {
        vec![
            (OURS, index::$workload::<RefIndex<Key, Key>>),
            ("mutex", index::$workload::<Mutex<LockedIndex>>),
            ("rwlock", index::$workload::<RwLock<LockedIndex>>),
            ("rwlock-shared", index::$workload::<RwLock<LockedIndex<Shared>>>),
        ]
    };
}

macro_rules! views {
    ($workload:ident $(, $name:literal: $view:ty)*) => {
        vec![
            (OURS, derive::$workload::<OurView>),
            ("by-hand", derive::$workload::<ByHand>),
            $(($name, derive::$workload::<$view>),)*
        ]
    };
}

/// Every case, in the order of the reports.
pub fn all() -> Vec<Case> {
    let case =
        |name, threads, least_operations, contenders| Case { name, threads, least_operations, contenders };
    vec![
        case("versions-observe", ANY, 1, with_tables!(versions::in_table, Bare, [(OURS, versions::ours)])),
        case("index-mix", ANY, 1, indexes!(mix)),
        case("index-write", ANY, 1, indexes!(write)),
        case("index-batch", 1..2, 1, indexes!(batch)),
        case("index-hot", BESIDE_A_WRITER, 1, indexes!(hot)),
        case("cache-get", BESIDE_A_WRITER, 1, stores!(get)),
        case("cache-get-flood", 2..3, 1, stores!(get_in_a_flood)),
        case("cache-write-tail", 2..3, scaled(3000), stores!(write_tail)),
        case("cache-read-tail", 2..3, scaled(200_000), stores!(read_tail)),
        case("map-churn", ANY, 1, tables!(churn)),
        case("map-update", ANY, 1, tables!(update)),
        // The others cannot scan one instant.
        case(
            "map-mixed",
            ANY,
            scaled(1_000_000),
            vec![
                (OURS, map::mixed::<SnapshotMap<Joined, usize>>),
                ("mutex", map::mixed::<Mutex<Locked<usize>>>),
                ("rwlock", map::mixed::<RwLock<Locked<usize>>>),
                ("imbl", map::mixed::<Imbl<usize>>),
            ],
        ),
        case("map-load", 1..2, 1, tables!(load)),
        case("map-batch", 1..2, 1, tables!(batch)),
        case("map-snapshot", 1..2, 1, vec![(OURS, map::snapshot), ("mutex", map::locked_snapshot)]),
        case("map-diff", 1..2, 1, vec![(OURS, map::diff), ("mutex", map::locked_diff)]),
        case(
            "queue-mix",
            BESIDE_A_WRITER,
            1,
            vec![(OURS, queue::mix::<Queue<Key>>), ("mutex", queue::mix::<Arc<Mutex<LockedQueue>>>)],
        ),
        case(
            "derive-cpu",
            2..3,
            1,
            views!(burst, "by-hand-store": ByHandWithStore, "cache-alone": CacheAlone, "recompute": Recompute),
        ),
        case(
            "derive-lone-cpu",
            2..3,
            1,
            views!(lone, "by-hand-store": ByHandWithStore, "cache-alone": CacheAlone),
        ),
        case(
            "derive-large-cpu",
            2..3,
            1,
            vec![(OURS, derive::large::<OurView>), ("a-tenth", derive::burst::<OurView>)],
        ),
        case("derive-read", BESIDE_A_WRITER, 1, views!(read)),
    ]
}
