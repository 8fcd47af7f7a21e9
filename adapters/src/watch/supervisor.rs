//! Runs a set of watches, feeds their records to one consumer, and keeps their health and counters.
//!
//! Health follows the data: a watch counts as listed, failing or removed only after the consumer has
//! committed all that came before.

use super::{
    coverage::{WatchId, WatchInfo},
    handle::{Command, Status},
    stream::Signal,
    timer::Timer,
};
use crate::{
    error::Error,
    object::{Named, Watchable, record_of},
    observe::{Stats, export},
};
use futures::{
    StreamExt,
    future::poll_immediate,
    stream::{self, AbortHandle, BoxStream, Fuse, SelectAll},
};
use kube_lockfree_core::{
    ledger::{Outcome, Record},
    source::Receiver,
};
use std::{collections::HashMap, sync::Arc, time::Duration};

/// A floor lasts between one and two of these.
const FLOOR_PERIOD: Duration = Duration::from_secs(120);

/// What a consumer's own users must hear of, besides objects.
#[derive(Clone)]
pub(crate) enum Notice {
    Failed(Error),
    /// A watch listed for the first time or was removed, so a refused read may now succeed.
    CoverageChanged,
}

/// A ledger, and what is done with its differences.
pub(crate) trait Consumer<K: Watchable> {
    type Command;

    /// Events that share one commit, when they arrive faster than they are committed.
    const EVENTS_PER_COMMIT: usize;

    fn add_watch(&mut self, watch: WatchId, info: &WatchInfo<K>);
    fn remove_watch(&mut self, watch: WatchId);
    fn record(&mut self, watch: WatchId, record: Record<Named<K>>) -> Outcome;
    fn age_floors(&mut self);
    /// Makes all that was recorded visible.
    fn commit(&mut self);
    fn notify(&mut self, notice: Notice);
    fn run(&mut self, command: Self::Command);
    /// Adds the sizes that only it knows.
    fn stats(&self, counted: Stats) -> Stats;
}

pub(crate) struct Supervisor<K: Watchable, C: Consumer<K>> {
    pub(crate) consumer: C,
    pub(crate) status: Arc<Status<K>>,
    commands: Fuse<Receiver<Command<K, C::Command>>>,
    running: HashMap<WatchId, (Arc<str>, AbortHandle)>,
    /// `None` is the end of a caller's stream.
    signals: SelectAll<BoxStream<'static, (WatchId, Option<Signal<K>>)>>,
    pub(crate) has_a_stream_ended: bool,
    export_ticks: BoxStream<'static, ()>,
    floor_timer: Timer,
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
            signals: SelectAll::new(),
            has_a_stream_ended: false,
            export_ticks: export::ticks(),
            floor_timer: Timer::default(),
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
        tokio::select! {
            biased;
            Some(()) = self.export_ticks.next() => self.export(),
            () = self.floor_timer.fired() => {
                self.consumer.age_floors();
                self.consumer.commit();
                self.floor_timer.set(FLOOR_PERIOD);
            }
            command = self.commands.next(), if !self.commands.is_done() => {
                command.into_iter().for_each(|Ok(command)| self.on_command(command));
            }
            Some((watch, signal)) = self.signals.next() => {
                self.on_signal(watch, signal);
                // One at a time: a buffer for a batch is so large that allocating it makes glibc tidy its heap.
                for _ in 1..C::EVENTS_PER_COMMIT {
                    let Some(Some((watch, signal))) = poll_immediate(self.signals.next()).await else { break };
                    self.on_signal(watch, signal);
                }
                self.consumer.commit();
            }
        }
    }

    fn on_command(&mut self, command: Command<K, C::Command>) {
        match command {
            Command::Add(id, info, watch) => {
                tracing::debug!(source = %info.name, "watch added");
                let (signals, stop) = stream::abortable(watch.map(Some).chain(stream::iter([None])));
                self.signals.push(signals.map(move |signal| (id, signal)).boxed());
                self.running.insert(id, (Arc::clone(&info.name), stop));
                self.consumer.add_watch(id, &info);
                if self.running.len() > 1 && !self.floor_timer.is_set() {
                    self.floor_timer.set(FLOOR_PERIOD);
                }
            }
            Command::Remove(id) => {
                let Some((name, stop)) = self.running.remove(&id) else { return };
                tracing::debug!(source = %name, "watch removed");
                stop.abort();
                self.consumer.remove_watch(id);
                self.consumer.commit();
                self.status.coverage.remove(id);
                self.consumer.notify(Notice::CoverageChanged);
            }
            Command::ForConsumer(command) => self.consumer.run(command),
        }
    }

    fn on_signal(&mut self, watch: WatchId, signal: Option<Signal<K>>) {
        let Some((name, _)) = self.running.get(&watch) else { return };
        let Status { coverage, counters, .. } = &*self.status;
        match signal {
            Some(Signal::Event(event)) => {
                match record_of(event, name).map(|it| self.consumer.record(watch, it)) {
                    Ok(Outcome::Nothing) => {}
                    Ok(Outcome::Listed { is_first }) => {
                        tracing::debug!(source = %name, is_first, "list complete");
                        counters.count_list(is_first);
                        self.consumer.commit();
                        if is_first {
                            coverage.mark_listed(watch);
                            self.consumer.notify(Notice::CoverageChanged);
                        }
                    }
                    Ok(outcome) => counters.count_event(outcome == Outcome::Dropped),
                    Err(error) => {
                        tracing::warn!(source = %name, %error, "object skipped");
                        self.consumer.commit();
                        self.report(error);
                    }
                }
            }
            Some(Signal::Failed(error)) => {
                self.consumer.record(watch, Record::Interrupted);
                self.consumer.commit();
                coverage.mark_failing(watch, error.clone());
                self.report(error);
            }
            Some(Signal::Recovered) => {
                self.consumer.commit();
                coverage.mark_recovered(watch);
            }
            Some(Signal::Contact) => counters.note_contact(),
            Some(Signal::Rewound) => _ = self.consumer.record(watch, Record::Rewound),
            None => self.has_a_stream_ended = true,
        }
    }

    fn report(&mut self, error: Error) {
        self.status.counters.count_error(&error);
        self.consumer.notify(Notice::Failed(error));
    }

    pub(crate) fn export(&self) {
        export::readiness(&self.status.name, self.status.coverage.health().is_ready());
        export::watches(&self.status.name, &self.consumer.stats(self.status.stats()));
    }
}
