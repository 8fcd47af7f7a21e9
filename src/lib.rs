//! Lock-free collections for programs in which watchers write and workers read.
//!
//! This crate needs neither Kubernetes nor an async runtime. The `kube-lockfree` crate wires it into
//! kube-runtime and re-exports all of it.
//!
//! | to | use |
//! | --- | --- |
//! | share a map or set, and iterate it while it changes | [`SnapshotMap`], [`SnapshotSet`] |
//! | look rows up by secondary indexes too | [`table::Table`] |
//! | keep a function of other tables current | [`Derived`] |
//! | run again whoever read a row or query that has changed | [`dependency::Dependencies`] |
//! | hand out work, once for each key, with delays and priorities | [`queue::Queue`] |
//! | know who refers to what, from either side | [`RefIndex`] |
//! | drop repeated and late watch events | [`ResourceVersionMap`] |
//! | change several collections in one step, and publish the changes | [`Feed`] |
//! | pass around streams that are safe to log | [`EventSource`] |
//!
//! The modules [`ledger`], [`coverage`], [`demand`], [`schedule`], [`election`] and [`controller`] are what `kube-lockfree` builds its
//! caches and controllers from. An operator has no need of them.
//!
//! # Trade-offs
//!
//! Each structure is a hash trie. Reads take no lock, snapshots are O(1), and writers of different keys
//! run in parallel. But a trie is a few cache misses deeper than a flat table, and each write copies a
//! small leaf. On one thread, or for a write-heavy map that needs no snapshots, a lock is faster.
//!
//! Writers take turns, and copy a path of the trie, while a structure has a subscriber or is small, and
//! in closures that see all of it.
//!
//! # Consistency
//!
//! Each call takes effect at one instant, except [`ResourceVersionMap::retain`] and a [`Relist`],
//! which are atomic for each key. A snapshot keeps what it can see and nothing else. A removed value that
//! no snapshot or subscriber holds is dropped within a second, by a later write or by a background thread.
//!
//! Writes to different structures are ordered too. If one thread registers an interest in a
//! [`RefIndex`] and then reads a [`SnapshotMap`], while another updates the map and then looks up who
//! is interested, at least one sees the other's write. In the opposite order an update can be lost.
//! [`Dependencies`](dependency::Dependencies) keeps that order for you.
//!
//! # Progress
//!
//! A thread that stalls or panics, even inside your `Hash`, `Eq`, `Clone` or `Drop`, stops no other,
//! and leaves no write to a shared structure half done. Writes allocate, so they are as lock-free as the global allocator,
//! and they call the wakers of sleeping subscribers, which are the async runtime's code. While a thread is stalled inside
//! a call, the values that others remove meanwhile may stay in memory.

#[macro_use]
mod debug;

mod cause;
pub mod collection;
pub mod controller;
pub mod coverage;
pub mod demand;
pub mod dependency;
pub mod derived;
pub mod election;
mod error;
mod feed;
mod graph;
mod hash;
mod health;
mod key;
mod latch;
pub mod ledger;
mod map;
pub mod monitor;
mod mpsc;
mod multimap;
mod plain;
#[cfg_attr(loom_model, path = "../loom-tests/src/primitives.rs")]
mod primitives;
pub mod queue;
mod ref_index;
mod root;
pub mod runtime;
pub mod schedule;
mod set;
pub mod source;
pub mod table;
mod take_cell;
mod trie;
mod version;

pub use cause::{Cause, CauseKind, Causes};
pub use equivalent::Equivalent;
pub use error::{Error, ErrorKind};
pub use feed::{Feed, FeedEvent, Subscription};
pub use graph::{DependencyGraph, GraphInput, GraphView};
pub use hash::{DefaultHashBuilder, DefaultHasher};
pub use health::Health;
pub use key::{KeyRef, ObjectKey};
pub use map::{Batch, Change, MapSnapshot, SnapshotMap};
#[cfg(loom_model)]
pub use primitives::free_garbage_early;
pub use ref_index::{RefBatch, RefIndex, RefSnapshot};
pub use set::{SetChange, SetSnapshot, SnapshotSet};
#[doc(inline)]
pub use source::EventSource;
pub use version::{Observation, Relist, ResourceVersion, ResourceVersionMap, Scope, Vanished, VersionKey};
#[doc(no_inline)]
pub use {
    collection::{Collection, RowKey},
    controller::{ControllerHandle, Reads, Source},
    coverage::WatchId,
    derived::{DerivedEvent, Inputs},
    table::{Index, Query, SelectorIndex},
};

/// A [derived collection](derived::Derived) that has a thread of its own.
pub type Derived<K, V> = derived::Derived<K, V, runtime::Threads>;

/// The iterators over snapshots.
pub mod iter {
    pub use crate::{
        map::{MapIntoIter, MapIter},
        set::{SetIntoIter, SetIter},
    };
}
