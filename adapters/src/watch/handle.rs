//! The handle to a set of supervised watches.

use super::{
    coverage::{Coverage, WatchId, WatchInfo},
    server::{Events, Server},
    stream::{Periods, Watch},
};
use crate::{
    object::{Watchable, scope_of},
    observe::{Counters, Stats},
};
use kube_lockfree_core::source::{self, Receiver, Sender};
use std::sync::Arc;

/// What a supervisor writes and its handles read.
pub(crate) struct Status<K: Watchable> {
    pub(crate) name: Arc<str>,
    pub(crate) coverage: Coverage<K>,
    pub(super) counters: Counters,
}

impl<K: Watchable> Status<K> {
    pub(crate) fn stats(&self) -> Stats {
        Stats { watches: self.coverage.watches().len(), ..self.counters.stats() }
    }
}

pub(crate) enum Command<K: Watchable, C> {
    Add(WatchId, Arc<WatchInfo<K>>, Box<Watch<K>>),
    Remove(WatchId),
    /// In the same queue, so that it sees every watch that was added before it.
    ForConsumer(C),
}

/// Manages watches, and sends commands `C` to their consumer. A stopped supervisor drops every command.
pub(crate) struct Watches<K: Watchable, C> {
    pub(crate) status: Arc<Status<K>>,
    commands: Sender<Command<K, C>>,
    periods: Periods,
}

impl<K: Watchable, C> Watches<K, C> {
    pub(crate) fn new(name: &str, periods: Periods) -> (Self, Receiver<Command<K, C>>) {
        let status = Status { name: name.into(), coverage: Coverage::new(), counters: Counters::default() };
        let (commands, inbox) = source::channel(name, usize::MAX);
        (Self { status: Arc::new(status), commands, periods }, inbox)
    }

    pub(crate) fn add(&self, server: Server<K>) -> WatchId {
        let scope = server.scope();
        let name: Arc<str> = scope.to_string().into();
        let (relist_requests, requested) = source::channel("relist requests", 1);
        let watch = Watch::of_server(Arc::clone(&name), server.clone(), self.periods, requested);
        self.start(
            WatchInfo { name, scope, server: Some(server), relist_requests: Some(relist_requests) },
            watch,
        )
    }

    pub(crate) fn add_stream(&self, events: Events<K>, dyntype: &K::DynamicType) {
        let name = Arc::clone(&self.status.name);
        let watch = Watch::of_stream(Arc::clone(&name), events);
        self.start(
            WatchInfo { name, scope: scope_of::<K>(dyntype), server: None, relist_requests: None },
            watch,
        );
    }

    fn start(&self, info: WatchInfo<K>, watch: Watch<K>) -> WatchId {
        let info = Arc::new(info);
        // Here and not in the supervisor, so that a `ready` that follows waits for this watch.
        let id = self.status.coverage.add(Arc::clone(&info));
        self.commands.send(Command::Add(id, info, Box::new(watch))).ok();
        id
    }

    pub(crate) fn remove(&self, watch: WatchId) {
        self.commands.send(Command::Remove(watch)).ok();
    }

    pub(crate) fn send(&self, command: C) {
        self.commands.send(Command::ForConsumer(command)).ok();
    }
}
