//! Drives a kube watcher of our own, and judges it by its traffic.
//!
//! | it meets | and |
//! | --- | --- |
//! | an error | fails, hangs up and backs off. It lists again if events may have been lost, or after any error event but a 429 |
//! | a 404 that shows an optional kind to be absent | counts as an empty list, backs off, and lists again |
//! | a break, or a close at once | backs off, and fails if that is not the first setback lately |
//! | any other close, or long silence | reopens from its version (`connection.rs`) |
//! | a watch that does not open in time | fails, and goes on waiting until the request's deadline |
//! | a list that is silent for long | the same |
//! | a list that fails | lists the other way next, if it was told to use streaming lists |
//! | a continue token that has expired | lists without pages next |
//! | a list with no version | is rejected, and pauses for long |
//!
//! A failing watch recovers only while its request is open: at its first event, or once it has lasted.

use super::{
    connection::{Connection, LONG_POLL, MIN_HEALTHY_LIFETIME, Open, TIME_TO_OPEN},
    deletes::TrailingDeletes,
    info::WatchInfo,
    rewind::RewindCheck,
    server::{Events, Server},
    signal::Step,
    stream::loses_events,
    throttling::{LONGEST_DELAY, Throttling},
    timer::Timer,
    wire::{Plan, Traffic},
};
use crate::{
    error,
    object::{Arrival, Decoder, Raw, Watchable, record_of},
};
use futures::{StreamExt, channel::mpsc};
use kube_lockfree_core::{
    Error, ErrorKind, ObjectKey, WatchId,
    coverage::{PATIENCE, Report, Standing},
    ledger::Incoming,
    monitor::{MonitorSlot, Reporter},
};
use kube_runtime::watcher::{self, Event, InitialListStrategy, ListSemantic};
use std::{
    collections::HashSet,
    mem,
    sync::{Arc, atomic::Ordering::Relaxed},
    task::{Context, Poll},
    time::Duration,
    vec,
};
use tokio::time::Instant;

/// From one watch's opening to the next, however well the first one ended.
const LEAST_SPACING: Duration = Duration::from_millis(1200);

/// One kube watcher: a list, and the watches that follow it.
struct Run {
    events: Events<Raw>,
    traffic: mpsc::Receiver<Traffic>,
    page: vec::IntoIter<Raw>,
    is_listed: bool,
    /// A server that ignores the request for initial events sends plain ones, which soon repeat a key.
    streamed: HashSet<ObjectKey>,
    deletes: TrailingDeletes,
    connection: Connection,
    throttling: Throttling,
    /// Whether the last watch request opened only at its timeout.
    polls: bool,
}

pub(super) struct OwnWatch<K: Watchable> {
    id: WatchId,
    info: Arc<WatchInfo<K>>,
    server: Server<K>,
    decoder: Arc<Decoder<K>>,
    /// `None` when a list is due. It is made at a poll, as that needs a runtime.
    run: Option<Run>,
    uses_streaming_list: bool,
    uses_pages: bool,
    has_no_versions: bool,
    /// When this watch's own request was last heard from. In a streaming list, when that made progress.
    heard_at: Instant,
    /// When the watch was last known to be current, if it is not open now.
    current_at: Instant,
    /// How long requests that a relist cut short had waited to be accepted, since one last was.
    waited_to_open: Duration,
    deadline: Timer,
    pause: Timer,
    rewind_check: Option<Arc<RewindCheck<K>>>,
    relist_period: Option<Duration>,
    relist: Timer,
    monitor: MonitorSlot,
    reporter: Reporter,
}

impl<K: Watchable> OwnWatch<K> {
    pub(super) fn new(
        (id, info): (WatchId, &Arc<WatchInfo<K>>),
        server: Server<K>,
        relist_period: Option<Duration>,
        rewind_check: Option<Arc<RewindCheck<K>>>,
        monitor: &MonitorSlot,
    ) -> Self {
        if let Some(check) = &rewind_check {
            check.join(id, info);
        }
        Self {
            id,
            info: Arc::clone(info),
            decoder: Arc::new(Decoder::new(&info.name, &server.dyntype)),
            run: None,
            uses_streaming_list: server.config.initial_list_strategy == InitialListStrategy::StreamingList,
            uses_pages: true,
            has_no_versions: false,
            heard_at: Instant::now(),
            current_at: Instant::now(),
            waited_to_open: Duration::ZERO,
            deadline: Timer::default(),
            pause: Timer::default(),
            rewind_check,
            relist_period,
            relist: Timer::default(),
            monitor: monitor.clone(),
            reporter: monitor.reporter(),
            server,
        }
    }

    pub(super) fn drive(&mut self, standing: &mut Standing, cx: &mut Context<'_>) -> Poll<Step<K>> {
        let step = self.step(standing, cx);
        if step.is_pending() {
            let is_open = |run: &Run| run.is_listed && matches!(run.connection, Connection::Open(_));
            self.reporter.report(|| standing.pending(self.run.as_ref().is_some_and(is_open)));
        }
        step
    }

    fn step(&mut self, standing: &mut Standing, cx: &mut Context<'_>) -> Poll<Step<K>> {
        self.info.is_failing.store(standing.is_failing(), Relaxed);
        if self.info.rewound.take(cx) {
            standing.rewind(self.current_at.into_std());
            self.run = None;
            return Poll::Ready(Step::Again);
        }
        if self.is_relist_due(cx) {
            if let Some(Run { connection: Connection::Opening { since }, .. }) = &self.run {
                self.waited_to_open += since.elapsed();
            }
            self.close();
            self.run = None;
        }
        if (standing.is_absent() || self.has_no_versions)
            && self.run.is_none()
            && self.info.must_relist.take(cx)
        {
            standing.pause_for(Duration::ZERO);
        }
        if self.pause.is_before(standing.paused_until(), cx) {
            return Poll::Pending;
        }
        let run = self.run.get_or_insert_with(|| {
            // This list serves the requests made so far.
            self.info.must_relist.take(cx);
            let (mut config, throttling) = (self.server.config.clone(), Throttling::default());
            config.page_size.take_if(|_| !self.uses_pages);
            if !self.uses_streaming_list {
                config.initial_list_strategy = InitialListStrategy::ListWatch;
            }
            self.heard_at = Instant::now();
            let (events, traffic) = self.server.watch(config, throttling.clone(), self.monitor.clone());
            Run {
                events,
                traffic,
                page: vec::IntoIter::default(),
                is_listed: false,
                streamed: HashSet::new(),
                deletes: TrailingDeletes::default(),
                connection: Connection::Closed,
                throttling,
                polls: false,
            }
        });
        let polled = match run.page.next() {
            Some(object) => Poll::Ready(Some(Ok(Event::InitApply(object)))),
            None => run.events.poll_next_unpin(cx),
        };
        match polled {
            Poll::Ready(Some(Ok(event))) => return Poll::Ready(self.on_event(event, standing)),
            Poll::Ready(Some(Err(error))) => self.on_watcher_error(&error, standing),
            Poll::Ready(None) => return Poll::Ready(Step::End),
            Poll::Pending => {
                if let Poll::Ready(Some(traffic)) = run.traffic.poll_next_unpin(cx) {
                    self.on_traffic(traffic, standing);
                } else if !self.meets_deadline(standing, cx) {
                    return Poll::Pending;
                }
            }
        }
        Poll::Ready(Step::Again)
    }

    /// Requests wait for a list under way, or frequent ones would keep any from finishing.
    fn is_relist_due(&mut self, cx: &mut Context<'_>) -> bool {
        self.run.as_ref().is_some_and(|run| run.is_listed)
            && (self.info.must_relist.take(cx) || self.relist.fires(cx))
    }

    fn on_event(&mut self, event: Event<Raw>, standing: &mut Standing) -> Step<K> {
        let Some(run) = &mut self.run else { return Step::Again };
        match &event {
            Event::InitDone => {
                (run.is_listed, run.streamed, run.page) = (true, HashSet::new(), vec::IntoIter::default());
                (self.heard_at, self.current_at) = (Instant::now(), Instant::now());
                self.relist.set(self.relist_period);
                // Any state will do for a first list, but a later one must not take the cache back.
                (self.uses_pages, self.server.config.list_semantic) = (true, ListSemantic::MostRecent);
                if let Some(check) = &self.rewind_check {
                    check.ask_through(self.id);
                    check.start();
                    // A streaming list hides its own version, and this learns one at least as late.
                    if self.uses_streaming_list {
                        check.check_within(Duration::ZERO);
                    }
                }
            }
            Event::InitApply(object) if self.uses_streaming_list => {
                if !run.streamed.insert(object.key().into()) {
                    let name = &standing.name;
                    self.on_error(
                        unavailable(name, "the server sent changes in place of a streaming list"),
                        standing,
                    );
                    return Step::Again;
                }
                self.heard_at = Instant::now();
            }
            _ => {}
        }
        if let (Event::InitApply(object) | Event::Apply(object) | Event::Delete(object), Some(check)) =
            (&event, &self.rewind_check)
        {
            check.saw_object(object);
        }
        if !run.deletes.admit(&event) {
            return Step::Again;
        }
        let record = record_of(event, &standing.name, |raw| Arrival::Raw(raw, Arc::clone(&self.decoder)));
        if let Ok(record) = &record {
            standing.on_record(record);
        }
        if run.is_listed && matches!(run.connection, Connection::Open(_)) {
            standing.recover();
        }
        Step::Record(record)
    }

    fn on_traffic(&mut self, traffic: Traffic, standing: &mut Standing) {
        let Some(run) = &mut self.run else { return };
        match traffic {
            Traffic::Opening(planned) => {
                match run.connection {
                    Connection::Closed => run.connection = Connection::Opening { since: Instant::now() },
                    Connection::Opening { .. } => {}
                    // kube has an idle timeout of its own, at which it drops a request and sends another.
                    Connection::Open(_) => self.on_silence(standing),
                }
                self.run.take_if(|run| {
                    run.polls &= !standing.is_failing();
                    let version = run.deletes.resume();
                    planned.send(Plan { version, is_long_poll: run.polls }).ok();
                    version.is_none() && !run.deletes.is_empty()
                });
            }
            Traffic::Opened { hang_up, held_since } => {
                self.waited_to_open = Duration::ZERO;
                if let Some(check) = &self.rewind_check {
                    check.ask_through(self.id);
                }
                run.connection =
                    Connection::Open(Open::new(hang_up, held_since.unwrap_or_else(Instant::now)));
                (run.polls, self.heard_at) = (held_since.is_some(), Instant::now());
                standing.reports.push_back(Report::Contact);
            }
            Traffic::Heard if run.is_listed => {
                self.heard_at = Instant::now();
                standing.reports.push_back(Report::Contact);
            }
            Traffic::Heard if self.uses_streaming_list => {}
            Traffic::Heard => {
                self.heard_at = Instant::now();
                standing.on_list_bytes();
            }
            Traffic::Items(objects) => run.page = objects.into_iter(),
            Traffic::Page(version) => {
                if let Some(check) = &self.rewind_check {
                    check.saw(version);
                }
            }
            Traffic::Closed(cause) => self.on_close(cause, standing),
        }
    }

    fn on_close(&mut self, cause: Option<kube::Error>, standing: &mut Standing) {
        let Some(run) = &mut self.run else { return };
        // Otherwise we hung up ourselves.
        let Connection::Open(open) = &run.connection else { return };
        let lifetime = open.since.elapsed();
        let reason = match cause {
            Some(cause) => format!("the connection broke: {cause}"),
            None if !run.is_listed => "the server closed the watch before its list was complete".into(),
            None if lifetime < MIN_HEALTHY_LIFETIME => "the server closed the watch at once".into(),
            None => {
                self.close();
                standing.recover();
                return standing.pause_for(LEAST_SPACING.saturating_sub(lifetime));
            }
        };
        if !run.is_listed || standing.has_had_a_setback_lately() {
            return self.on_error(unavailable(&standing.name, reason), standing);
        }
        // Proxies cut idle connections. If the server is gone too, reopening will say so.
        tracing::debug!(source = %standing.name, reason, "reopening the watch");
        self.back_off(false, standing);
    }

    fn on_watcher_error(&mut self, cause: &watcher::Error, standing: &mut Standing) {
        let mut error = error::from_watcher(&standing.name, cause);
        let is_listing = self.run.as_ref().is_some_and(|run| !run.is_listed);
        self.has_no_versions = is_listing && matches!(cause, watcher::Error::NoResourceVersion);
        self.uses_pages &= !is_listing || self.uses_streaming_list || error.kind() != ErrorKind::Expired;
        if self.has_no_versions {
            let message = "its list has no resourceVersion, so the kind cannot be watched";
            error = Error::new(ErrorKind::Rejected, &standing.name, message);
        }
        self.on_error(error, standing);
        match cause {
            _ if self.has_no_versions && standing.has_lapsed() => standing.pause_for(LONGEST_DELAY),
            watcher::Error::WatchError(status) if status.code == 429 => {}
            // The server may fail at the same event again.
            watcher::Error::WatchError(_) | watcher::Error::NoResourceVersion => self.run = None,
            _ => {}
        }
    }

    fn on_error(&mut self, error: Error, standing: &mut Standing) {
        let is_listing = self.run.as_ref().is_some_and(|run| !run.is_listed);
        let must_list = is_listing || loses_events(&error);
        if is_listing && self.uses_streaming_list && error.kind() == ErrorKind::Rejected {
            // A paged list will tell whether the server rejects more than streaming.
            tracing::info!(source = %standing.name, %error, "falling back to a paged list");
        } else if standing.takes_for_absence(&error) {
            self.current_at = Instant::now();
        } else {
            self.close();
            standing.fail(error, self.current_at.into_std());
        }
        if is_listing && self.server.config.initial_list_strategy == InitialListStrategy::StreamingList {
            self.uses_streaming_list = !self.uses_streaming_list;
        }
        self.back_off(must_list, standing);
    }

    fn back_off(&mut self, must_list: bool, standing: &mut Standing) {
        self.close();
        let delay = standing.back_off();
        // Another server may answer next, whose history need not reach back before the deletes.
        if must_list || self.run.as_ref().is_some_and(|run| !run.deletes.is_empty()) {
            self.run = None;
        } else if let Some(check) = &self.rewind_check {
            // A restore breaks the connection, and the sooner the check, the less can hide it.
            check.check_within(delay);
        }
    }

    /// Hangs up. A watch that has lasted until now was current until now.
    fn close(&mut self) {
        if let Some(run) = &mut self.run
            && let Connection::Open(open) = mem::replace(&mut run.connection, Connection::Closed)
            && run.is_listed
            && open.since.elapsed() >= MIN_HEALTHY_LIFETIME
        {
            self.current_at = Instant::now();
        }
    }

    fn on_silence(&mut self, standing: &mut Standing) {
        let Some(run) = &mut self.run else { return };
        if !run.is_listed {
            return self.on_error(
                unavailable(&standing.name, "the streaming list stopped before its end"),
                standing,
            );
        }
        tracing::debug!(source = %standing.name, "reopening a silent watch");
        (run.connection, self.current_at) = (Connection::Opening { since: Instant::now() }, self.heard_at);
    }

    /// Acts on the connection's next deadline, if that has passed.
    fn meets_deadline(&mut self, standing: &mut Standing, cx: &mut Context<'_>) -> bool {
        let Some(run) = &self.run else { return false };
        let mut has_reached = |deadline: Option<Instant>| self.deadline.has_reached(deadline, cx);
        match &run.connection {
            Connection::Opening { since } if !standing.is_failing() => {
                let patience = if run.polls { LONG_POLL + TIME_TO_OPEN } else { TIME_TO_OPEN };
                if !has_reached(Some(*since + patience.saturating_sub(self.waited_to_open))) {
                    return false;
                }
                let reason = format!("the watch has not opened: {}", run.throttling.describe(patience));
                standing.fail(unavailable(&standing.name, reason), self.current_at.into_std());
            }
            Connection::Closed if !run.is_listed && !standing.is_failing() => {
                if !has_reached(Some(self.heard_at + PATIENCE)) {
                    return false;
                }
                let reason = format!("its list makes no progress: {}", run.throttling.describe(PATIENCE));
                let error = unavailable(&standing.name, reason);
                tracing::warn!(source = %standing.name, %error, "watch failed");
                standing.fail_until_listed(error, self.current_at.into_std());
            }
            Connection::Closed | Connection::Opening { .. } => return has_reached(None),
            Connection::Open(open) if run.is_listed && standing.is_failing() => {
                if !has_reached(Some(open.since + MIN_HEALTHY_LIFETIME)) {
                    return false;
                }
                standing.recover();
            }
            Connection::Open(open) => {
                let own = self.heard_at + if run.is_listed { open.longest_silence } else { PATIENCE };
                let check = self.rewind_check.as_ref().filter(|_| run.is_listed);
                let unanswered = check.and_then(|check| check.overdue_at(self.heard_at));
                if !has_reached(Some(unanswered.map_or(own, |unanswered| own.min(unanswered)))) {
                    return false;
                }
                self.on_silence(standing);
            }
        }
        true
    }
}

impl<K: Watchable> Drop for OwnWatch<K> {
    fn drop(&mut self) {
        if let Some(check) = &self.rewind_check {
            check.leave(self.id);
        }
    }
}

fn unavailable(origin: &Arc<str>, reason: impl Into<String>) -> Error {
    Error::new(ErrorKind::Unavailable, origin, reason)
}
