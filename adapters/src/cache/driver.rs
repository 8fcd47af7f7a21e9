//! The task that takes in a cache's watches and commits their edits.

use super::{
    fresh::{Waiter, WatchView},
    intake::{Intake, Outcome, Progress},
    shared::{Shared, Update},
};
use crate::{
    Error, ErrorKind, Watchable,
    observe::export,
    watch::{Signal, Watch, WatchId, WatchInfo},
};
use futures::{
    StreamExt,
    channel::oneshot,
    future::poll_immediate,
    stream::{self, AbortHandle, BoxStream, SelectAll},
};
use kube_lockfree_core::source::Receiver;
use std::{collections::HashMap, mem, sync::Arc, thread};

/// Events that share one commit, when they arrive faster than they are committed.
const EVENTS_PER_COMMIT: usize = 128;
/// Objects that are held twice at any moment while the mirror is filled.
const OBJECTS_PER_RELOCATION: usize = 256;

pub(super) enum Command<K> {
    Add(WatchId, Arc<WatchInfo<K>>, Box<Watch<K>>),
    Remove(WatchId),
    /// A controller that waits for no other cache is coming.
    ExpectController,
    FillMirror(oneshot::Sender<()>),
    Wait(Waiter),
}

struct Running<K> {
    info: Arc<WatchInfo<K>>,
    progress: Progress<K>,
    stop: AbortHandle,
    has_listed: bool,
}

/// A watch's signal, or `None` for its end.
type Tagged<K> = (WatchId, Option<Signal<K>>);

pub(super) struct Driver<K: Watchable> {
    shared: Arc<Shared<K>>,
    intake: Intake<K>,
    commands: Receiver<Command<K>>,
    watches: HashMap<WatchId, Running<K>>,
    signals: SelectAll<BoxStream<'static, Tagged<K>>>,
    waiters: Vec<Waiter>,
    has_a_stream_ended: bool,
    has_handles: bool,
}

impl<K: Watchable> Driver<K> {
    pub(super) fn new(shared: Arc<Shared<K>>, intake: Intake<K>, commands: Receiver<Command<K>>) -> Self {
        Self {
            commands,
            shared,
            intake,
            watches: HashMap::new(),
            signals: SelectAll::new(),
            waiters: Vec::new(),
            has_a_stream_ended: false,
            has_handles: true,
        }
    }

    pub(super) async fn run(mut self) {
        let mut export_ticks = export::ticks();
        loop {
            tokio::select! {
                biased;
                Some(()) = export_ticks.next() => self.export(),
                command = self.commands.next() => match command {
                    Some(Ok(command)) => self.obey(command),
                    None => return self.has_handles = false,
                },
                Some((id, signal)) = self.signals.next() => {
                    self.hear(id, signal);
                    self.hear_what_is_ready().await;
                    self.commit();
                    self.release_waiters(0);
                }
            }
            if self.has_a_stream_ended {
                return;
            }
            // A stream that is always ready must not keep the thread.
            tokio::task::consume_budget().await;
        }
    }

    fn obey(&mut self, command: Command<K>) {
        match command {
            Command::Add(id, info, watch) => {
                tracing::debug!(source = %info.name, "watch added");
                let (signals, stop) = stream::abortable(watch.map(Some).chain(stream::iter([None])));
                self.signals.push(signals.map(move |signal| (id, signal)).boxed());
                self.watches
                    .insert(id, Running { info, progress: Progress::new(id), stop, has_listed: false });
            }
            Command::Remove(id) => self.remove(id),
            Command::ExpectController => self.expect_controller(),
            Command::FillMirror(done) => {
                self.fill_mirror();
                done.send(()).ok();
            }
            Command::Wait(waiter) => {
                self.waiters.retain(|waiter| !waiter.done.is_canceled());
                self.waiters.push(waiter);
                self.release_waiters(self.waiters.len() - 1);
            }
        }
    }

    fn remove(&mut self, id: WatchId) {
        let Some(watch) = self.watches.remove(&id) else { return };
        tracing::debug!(source = %watch.info.name, "watch removed");
        watch.stop.abort();
        self.intake.release(watch.progress);
        self.commit();
        self.shared.coverage.remove(id);
        self.shared.announce(Update::CoverageChanged);
        self.release_waiters(0);
    }

    /// One at a time: a buffer for a batch is so large that allocating it makes glibc tidy its whole heap.
    async fn hear_what_is_ready(&mut self) {
        for _ in 1..EVENTS_PER_COMMIT {
            let Some(Some((id, signal))) = poll_immediate(self.signals.next()).await else { return };
            self.hear(id, signal);
        }
    }

    fn hear(&mut self, id: WatchId, signal: Option<Signal<K>>) {
        let Some(watch) = self.watches.get_mut(&id) else { return };
        let counters = &self.shared.counters;
        match signal {
            Some(Signal::Event(event)) => match self.intake.take(&mut watch.progress, event) {
                Outcome::Taken => counters.count_event(false),
                Outcome::Duplicate => counters.count_event(true),
                Outcome::Unnamed => {
                    let error = Error::unnamed(&watch.info.name);
                    tracing::warn!(source = %watch.info.name, %error, "object skipped");
                    self.report(error);
                }
                Outcome::Listed => {
                    let is_first = !mem::replace(&mut watch.has_listed, true);
                    tracing::debug!(source = %watch.info.name, is_first, "list complete");
                    counters.count_list(is_first);
                    self.commit();
                    if is_first {
                        self.shared.coverage.mark_listed(id);
                        self.shared.announce(Update::CoverageChanged);
                    }
                }
                Outcome::Nothing => {}
            },
            Some(Signal::Failed(error)) => {
                watch.progress.abandon_list();
                self.shared.coverage.mark_failing(id, error.clone());
                self.report(error);
            }
            Some(Signal::Recovered) => self.shared.coverage.mark_recovered(id),
            Some(Signal::Contact) => counters.note_contact(),
            Some(Signal::Rewound) => watch.progress.rewind(),
            None => self.has_a_stream_ended = true,
        }
    }

    fn report(&mut self, error: Error) {
        self.commit();
        self.shared.counters.count_error(&error);
        self.shared.announce(Update::Failed(error));
    }

    fn commit(&mut self) {
        if self.intake.edits.is_empty() {
            return;
        }
        let edits = mem::take(&mut self.intake.edits);
        tracing::trace!(source = %self.shared.name, edits = edits.len(), "commit");
        self.shared.contents.update(move |contents| {
            let (mut next, mut updates) = (contents.clone(), Vec::with_capacity(edits.len()));
            edits.iter().for_each(|edit| next.apply(edit, |changed| updates.push(Update::Changed(changed))));
            Some((next, updates))
        });
    }

    fn expect_controller(&mut self) {
        if let [(id, watch)] = Vec::from_iter(&self.watches)[..]
            && !watch.has_listed
        {
            self.intake.mirror.start_collecting(*id);
        }
    }

    /// Objects that the mirror already holds stay where they are.
    fn fill_mirror(&mut self) {
        self.intake.activate_mirror(self.watches.values_mut().map(|watch| &mut watch.progress));
        for keys in self.intake.holdings.keys().chunks(OBJECTS_PER_RELOCATION) {
            let share = |key: &_| Some((Clone::clone(key), self.intake.share_with_mirror(key)?));
            let moved: Vec<_> = keys.iter().filter_map(share).collect();
            self.shared.contents.update(move |contents| {
                let mut next = contents.clone();
                moved.iter().for_each(|(key, object)| next.relocate(key, object));
                Some((next, Vec::new()))
            });
        }
    }

    fn release_waiters(&mut self, from: usize) {
        let holdings = &self.intake.holdings;
        let is_over = |waiter: &mut Waiter| {
            let namespace = Some(waiter.key.as_ref().namespace);
            let views =
                self.watches.iter().filter(|(_, watch)| watch.info.covers(namespace)).map(|(id, watch)| {
                    WatchView {
                        id: *id,
                        held: holdings.held_by(*id, &waiter.key),
                        reached: &watch.progress.reached,
                    }
                });
            waiter.done.is_canceled() || waiter.is_satisfied(views)
        };
        for waiter in self.waiters.extract_if(from.., is_over) {
            waiter.done.send(()).ok();
        }
    }

    fn export(&self) {
        let is_ready = self.shared.coverage.health().is_ready();
        export::readiness(&self.shared.name, is_ready);
        export::watches(&self.shared.name, &self.shared.stats());
    }
}

impl<K: Watchable> Drop for Driver<K> {
    fn drop(&mut self) {
        let fault = if thread::panicking() {
            Some("a transform, index function or stream panicked")
        } else {
            self.has_a_stream_ended.then_some("its watch stream ended")
        };
        if fault.is_none() && !self.has_handles {
            return;
        }
        let reason = fault.unwrap_or("its runtime shut down");
        let error = Error::new(ErrorKind::Stopped, &self.shared.name, format!("the cache stopped: {reason}"));
        // A runtime shuts down whenever a program exits, which is nothing to raise an alarm for.
        if fault.is_some() {
            tracing::error!(source = %self.shared.name, %error, "cache stopped");
        }
        self.shared.stop(&error);
        self.export();
    }
}
