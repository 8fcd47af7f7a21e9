//! The handle to a set of supervised watches.

use super::{
    coverage::Coverage,
    info::{WatchId, WatchInfo},
    own::{OwnWatch, Periods},
    server::Server,
    signal::{Signals, Step, signals},
    standing::Standing,
    stream::{CallersStream, Events},
};
use crate::{
    error::{Error, ErrorKind},
    object::{Watchable, scope_of},
    observe::{Counters, Stats},
};
use kube_lockfree_core::source::{self, Receiver, Sender};
use std::{sync::Arc, task::Poll};
use tokio::time::Instant;

/// What a supervisor writes and its handles read.
pub(crate) struct Status<K: Watchable> {
    pub(crate) name: Arc<str>,
    pub(crate) coverage: Coverage<K>,
    pub(super) counters: Counters,
}

impl<K: Watchable> Status<K> {
    pub(crate) fn stats(&self) -> Stats {
        let (watches, stale_since) = (self.coverage.watches().len(), self.coverage.stale_since());
        Stats { watches, stale_since, ..self.counters.stats() }
    }

    /// Logs and counts an object that has no name or does not deserialize.
    pub(crate) fn note_bad_object(&self, error: &Error) {
        tracing::warn!(source = error.origin(), %error, "object skipped");
        self.counters.count_error(error);
    }
}

pub(crate) enum Command<K: Watchable, C> {
    Add(WatchId, Arc<WatchInfo<K>>, Signals<K>),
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
        let (commands, inbox) = source::channel(name, usize::MAX);
        let name: Arc<str> = name.into();
        let status = Status { coverage: Coverage::new(&name), name, counters: Counters::default() };
        (Self { status: Arc::new(status), commands, periods }, inbox)
    }

    pub(crate) fn add(&self, server: Server<K>) -> WatchId {
        let scope = server.scope();
        let name: Arc<str> = scope.to_string().into();
        let (relist_requests, requested) = source::channel("relist requests", 1);
        let mut standing = Standing::new(Arc::clone(&name), self.periods.staleness_limit);
        let watch = if server.has_the_declared_kind() {
            let mut watch = OwnWatch::new(&name, server.clone(), self.periods, requested);
            signals(standing, move |standing, cx| watch.drive(standing, cx))
        } else {
            let message = format!("its Api is for another resource: {:?}", server.api.resource_url());
            standing.fail(Error::new(ErrorKind::WrongKind, &name, message), Instant::now());
            signals(standing, |_, _| Poll::<Step<K>>::Pending)
        };
        self.start(
            WatchInfo { name, scope, server: Some(server), relist_requests: Some(relist_requests) },
            watch,
        )
    }

    pub(crate) fn add_stream(&self, events: Events<K>, dyntype: &K::DynamicType) {
        let name = Arc::clone(&self.status.name);
        let (standing, mut stream) =
            (Standing::new(Arc::clone(&name), self.periods.staleness_limit), CallersStream::new(events));
        let watch = signals(standing, move |standing, cx| stream.drive(standing, cx));
        self.start(
            WatchInfo { name, scope: scope_of::<K>(dyntype), server: None, relist_requests: None },
            watch,
        );
    }

    fn start(&self, info: WatchInfo<K>, watch: Signals<K>) -> WatchId {
        let info = Arc::new(info);
        // Here and not in the supervisor, so that a `ready` that follows waits for this watch.
        let id = self.status.coverage.add(Arc::clone(&info));
        self.commands.send(Command::Add(id, info, watch)).ok();
        id
    }

    pub(crate) fn remove(&self, watch: WatchId) {
        self.commands.send(Command::Remove(watch)).ok();
    }

    pub(crate) fn send(&self, command: C) {
        self.commands.send(Command::ForConsumer(command)).ok();
    }
}
