//! Runs a set of watches, feeds their records to one consumer, and keeps their health and counters.
//!
//! Health follows the data: a watch counts as listed, failing or removed only after the consumer has
//! committed all that came before.

use super::{
    handle::{Command, Status},
    info::WatchInfo,
    launch::Launcher,
    namespaces::follow,
    signal::{Signal, Signals},
    timer::Timer,
};
use crate::{
    object::{Arrival, Watchable},
    observe::{Stats, export},
    runtime::{Tokio, within_budget},
};
use futures::{
    StreamExt,
    future::{poll_immediate, ready},
    stream::{self, AbortHandle, BoxStream, Fuse, SelectAll},
};
use kube_lockfree_core::{
    Error, WatchId,
    coverage::{Report, WatchChange},
    ledger::{Outcome, Record},
    runtime::Runtime,
    source::Receiver,
};
use std::{collections::HashMap, mem, sync::Arc, time::Duration};

/// A floor lasts between one and two of these.
const FLOOR_PERIOD: Duration = Duration::from_secs(120);

/// The [weight](Signal::weight) of the signals that are handled between two pauses: a few milliseconds' work.
const WEIGHT_BETWEEN_PAUSES: usize = 256 << 10;

/// A ledger, and what is done with its differences. The async methods pause in the middle of large jobs.
pub(crate) trait Consumer<K: Watchable>: Send {
    type Command: Send;

    /// Whether events share one commit, when they arrive faster than they are committed.
    const MERGES_COMMITS: bool;

    fn add_watch(&mut self, watch: WatchId, info: &WatchInfo<K>);
    /// Also takes the watch out of the coverage, by the next commit.
    fn remove_watch(&mut self, watch: WatchId, info: &WatchInfo<K>) -> impl Future<Output = ()> + Send;
    /// Takes any record but the end of a list.
    fn record(&mut self, watch: WatchId, record: Record<Arrival<K>>) -> Outcome;
    fn end_list(&mut self, watch: WatchId, info: &WatchInfo<K>) -> impl Future<Output = Outcome> + Send;
    fn age_floors(&mut self);
    /// Makes all that was recorded visible.
    fn commit(&mut self) -> impl Future<Output = ()> + Send;
    /// There is nothing to do for now.
    fn rest(&mut self) {}
    /// Passes an error on to its own users.
    fn report(&mut self, error: Error);
    fn run(&mut self, command: Self::Command) -> impl Future<Output = ()> + Send;
    fn stats(&self) -> Stats;
}

pub(crate) struct Supervisor<K: Watchable, C: Consumer<K>> {
    pub(crate) consumer: C,
    pub(crate) status: Arc<Status<K>>,
    commands: Fuse<Receiver<Command<K, C::Command>>>,
    running: HashMap<WatchId, (Arc<WatchInfo<K>>, AbortHandle)>,
    launcher: Launcher<K>,
    /// `None` is the end of a caller's stream.
    signals: SelectAll<BoxStream<'static, (WatchId, Option<Signal<K>>)>>,
    pub(crate) has_a_stream_ended: bool,
    export_ticks: BoxStream<'static, ()>,
    exported: Stats,
    floor_timer: Timer,
    weight_since_pausing: usize,
    /// Since the consumer last rested.
    has_worked: bool,
}

impl<K: Watchable, C: Consumer<K>> Supervisor<K, C> {
    pub(crate) fn new(
        consumer: C,
        status: &Arc<Status<K>>,
        commands: Receiver<Command<K, C::Command>>,
    ) -> Self {
        Self {
            consumer,
            status: Arc::clone(status),
            commands: commands.fuse(),
            running: HashMap::new(),
            launcher: Launcher::new(status.options, status),
            signals: SelectAll::new(),
            has_a_stream_ended: false,
            export_ticks: export::ticks(),
            exported: Stats::default(),
            floor_timer: Timer::default(),
            weight_since_pausing: 0,
            has_worked: false,
        }
    }

    pub(crate) fn has_handles(&self) -> bool {
        !self.commands.is_done()
    }

    pub(crate) fn has_watches(&self) -> bool {
        !self.running.is_empty()
    }

    /// Waits for a command, a timer or some signals, and deals with them.
    pub(crate) async fn step(&mut self) {
        let has_worked = mem::replace(&mut self.has_worked, true);
        tokio::select! {
            biased;
            Some(()) = self.export_ticks.next() => self.on_export_tick(),
            () = self.floor_timer.fired() => self.on_floor_timer().await,
            command = self.commands.next(), if !self.commands.is_done() => {
                if let Some(Ok(command)) = command {
                    self.on_command(command).await;
                }
            }
            Some(()) = self.launcher.answers.next() => self.status.counters.note_contact(),
            Some(first) = self.signals.next() => self.on_signals(first).await,
            () = ready(()), if has_worked => {
                self.has_worked = false;
                self.consumer.rest();
            }
        }
    }

    fn on_export_tick(&mut self) {
        let stats = self.consumer.stats();
        self.export(stats, self.status.health().is_ready());
    }

    async fn on_floor_timer(&mut self) {
        self.consumer.age_floors();
        self.consumer.commit().await;
        self.floor_timer.set(FLOOR_PERIOD);
    }

    async fn on_command(&mut self, command: Command<K, C::Command>) {
        match command {
            Command::Add(id, info, stream) => {
                let watch = self.launcher.launch(id, &info, stream);
                self.consumer.add_watch(id, &info);
                self.run(id, info, watch);
                if self.running.len() > 1 && !self.floor_timer.is_set() {
                    self.floor_timer.set(FLOOR_PERIOD);
                }
            }
            Command::Follow(id, info, namespaces) => {
                let follower = follow(&self.status, (id, &info), *namespaces);
                self.run(id, info, follower);
            }
            Command::Remove(id) => {
                let Some((info, stop)) = self.running.remove(&id) else { return };
                tracing::debug!(source = %info.name, "watch removed");
                stop.abort();
                self.consumer.remove_watch(id, &info).await;
                self.consumer.commit().await;
                self.status.watches.remove(&id);
            }
            Command::ForConsumer(command) => self.consumer.run(command).await,
        }
    }

    fn run(&mut self, id: WatchId, info: Arc<WatchInfo<K>>, watch: Signals<K>) {
        tracing::debug!(source = %info.name, "watch added");
        let (signals, stop) = stream::abortable(watch.map(Some).chain(stream::iter([None])));
        self.signals.push(within_budget(signals).map(move |signal| (id, signal)).boxed());
        self.running.insert(id, (info, stop));
    }

    /// One at a time: a buffer for a batch is so large that allocating it makes glibc tidy its heap.
    async fn on_signals(&mut self, first: (WatchId, Option<Signal<K>>)) {
        let (mut next, mut weight) = (Some(first), 0);
        while let Some((watch, signal)) = next.take() {
            weight += signal.as_ref().map_or(0, Signal::weight);
            self.on_signal(watch, signal).await;
            if C::MERGES_COMMITS && weight < WEIGHT_BETWEEN_PAUSES {
                next = poll_immediate(self.signals.next()).await.flatten();
            }
        }
        self.consumer.commit().await;
        self.weight_since_pausing += weight;
        if self.weight_since_pausing >= WEIGHT_BETWEEN_PAUSES {
            self.weight_since_pausing = 0;
            Tokio::pause().await;
        }
    }

    async fn on_signal(&mut self, watch: WatchId, signal: Option<Signal<K>>) {
        let Some((info, _)) = self.running.get(&watch) else { return };
        match signal {
            Some(Signal::Record(Ok(Record::InitDone))) => {
                let Outcome::Listed { is_first } = self.consumer.end_list(watch, info).await else { return };
                tracing::debug!(source = %info.name, is_first, "list complete");
                self.consumer.commit().await;
                self.status.counters.count_list(is_first);
                if is_first {
                    self.status.objects.change_watch(watch, WatchChange::Working);
                } else if let Some(fetching) = self.status.fetching.get() {
                    fetching.on_relist(info.namespace());
                }
            }
            Some(Signal::Record(Ok(record))) => match self.consumer.record(watch, record) {
                Outcome::Nothing => {}
                outcome => self.status.counters.count_event(outcome == Outcome::Dropped),
            },
            Some(Signal::Record(Err(error))) => {
                self.consumer.commit().await;
                self.status.note_bad_object(&error);
                self.consumer.report(error);
            }
            Some(Signal::Report(report)) => self.on_report(watch, report).await,
            Some(Signal::Added(id, info)) => self.on_command(Command::Add(id, info, None)).await,
            Some(Signal::Removed(id)) => self.on_command(Command::Remove(id)).await,
            None => self.has_a_stream_ended = true,
        }
    }

    async fn on_report(&mut self, watch: WatchId, report: Report) {
        let change = match &report {
            Report::Failed(error, since) => {
                self.consumer.record(watch, Record::Interrupted);
                WatchChange::Failing(error.clone(), *since)
            }
            Report::Changed(change) => change.clone(),
            Report::Absent => {
                let Some((info, _)) = self.running.get(&watch) else { return };
                self.consumer.record(watch, Record::Init);
                self.consumer.end_list(watch, info).await;
                WatchChange::Absent
            }
            Report::Contact => return self.status.counters.note_contact(),
            Report::Rewound => {
                self.consumer.record(watch, Record::Rewound);
                return;
            }
        };
        self.consumer.commit().await;
        self.status.objects.change_watch(watch, change);
        if let Report::Failed(error, _) = report {
            self.status.counters.count_error(&error);
            self.consumer.report(error);
        }
    }

    fn export(&mut self, stats: Stats, is_ready: bool) {
        export::watches(&self.status.name, &self.exported, &stats, is_ready);
        self.exported = stats;
    }
}

impl<K: Watchable, C: Consumer<K>> Drop for Supervisor<K, C> {
    /// Gauges keep their last value, so that must not speak of a cache which is gone.
    fn drop(&mut self) {
        let mut stats = self.consumer.stats();
        (stats.watches, stats.held) = (0, stats.held.and(Some(0)));
        if !self.has_handles() {
            stats = Stats { objects: 0, undecodable: 0, subscriber_lag: 0, stale_since: None, ..stats };
        }
        self.export(stats, false);
    }
}
