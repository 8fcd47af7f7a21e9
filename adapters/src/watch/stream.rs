//! Keeps one kube watcher going: backs off, relists when it must, and says when it has recovered.

use super::{
    rewind::{Finding, RewindCheck},
    server::{Events, Server},
    timer::Timer,
};
use crate::{
    error::{Error, ErrorKind},
    object::{Watchable, version_of},
};
use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder};
use futures::{Stream, StreamExt};
use kube_lockfree_core::source::Receiver;
use kube_runtime::watcher::{self, Event};
use std::{
    pin::Pin,
    sync::Arc,
    task::{Context, Poll},
    time::Duration,
};
use tokio::time::Instant;

/// Jitter makes each delay up to twice as long.
const BACKOFF: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_millis(400))
    .with_max_delay(Duration::from_secs(8))
    .with_jitter()
    .without_max_times();

/// A failure this long after the last one starts again at the shortest delay.
const BACKOFF_MEMORY: Duration = Duration::from_secs(30);

/// kube does not report a resumed watch, so this long without another error counts as recovery.
const QUIET_AFTER_RETRY: Duration = Duration::from_secs(3);

/// How often a watch does what nothing else prompts it to.
#[derive(Clone, Copy)]
pub(crate) struct Periods {
    pub(crate) rewind_check: Option<Duration>,
    pub(crate) relist: Option<Duration>,
}

impl Default for Periods {
    fn default() -> Self {
        Self { rewind_check: Some(Duration::from_secs(30)), relist: None }
    }
}

pub(crate) enum Signal<K> {
    Event(Event<K>),
    Failed(Error),
    /// The watch works again after a failure.
    Recovered,
    /// The server answered a rewind check.
    Contact,
    /// Versions may have been reused, so the list that follows must not be deduplicated.
    Rewound,
}

/// kube reports a watch's failures but not its recovery, so that is worked out here.
///
/// Any error leads to `Failing`. The way back needs a watch that is in sync.
#[derive(Clone, Copy, PartialEq)]
enum Phase {
    /// Pass events on.
    Working,
    /// Wait out the backoff and poll again. An event leads to `Recovered`. So does silence, by way of
    /// `Probing` if rewind checks are on.
    Failing,
    /// Silence may also be a dead connection. An event, or an answer to the rewind check, leads to `Recovered`.
    Probing,
    /// Report the recovery, after the event that showed it, and go on as `Working`.
    Recovered,
}

pub(crate) struct Watch<K: Watchable> {
    name: Arc<str>,
    events: Events<K>,
    /// `None` for a caller's stream, which cannot be restarted.
    server: Option<Server<K>>,
    rewind_check: Option<RewindCheck<K>>,
    relist_period: Option<Duration>,
    relist_requests: Option<Receiver<()>>,
    backoff: ExponentialBackoff,
    last_failure: Option<Instant>,
    phase: Phase,
    /// Whether the last complete list and the events since tell the whole story.
    is_in_sync: bool,
    is_listing: bool,
    retry: Timer,
    quiet: Timer,
    relist: Timer,
}

impl<K: Watchable> Watch<K> {
    pub(crate) fn of_stream(name: Arc<str>, events: Events<K>) -> Self {
        Self {
            name,
            events,
            server: None,
            rewind_check: None,
            relist_period: None,
            relist_requests: None,
            backoff: BACKOFF.build(),
            last_failure: None,
            phase: Phase::Working,
            is_in_sync: false,
            is_listing: false,
            retry: Timer::default(),
            quiet: Timer::default(),
            relist: Timer::default(),
        }
    }

    pub(crate) fn of_server(
        name: Arc<str>,
        server: Server<K>,
        periods: Periods,
        relist_requests: Receiver<()>,
    ) -> Self {
        Self {
            rewind_check: periods.rewind_check.map(|period| RewindCheck::new(server.clone(), period)),
            relist_period: periods.relist,
            relist_requests: Some(relist_requests),
            server: Some(server.clone()),
            ..Self::of_stream(name, server.watch())
        }
    }

    fn restart(&mut self) {
        if let Some(server) = &self.server {
            self.events = server.watch();
            self.relist.set(None);
        }
    }

    fn is_relist_due(&mut self, cx: &mut Context<'_>) -> bool {
        let requested =
            |requests: &mut Receiver<()>| matches!(requests.poll_next_unpin(cx), Poll::Ready(Some(_)));
        // Requests wait for a list under way, or frequent ones would keep any from finishing.
        !self.is_listing && (self.relist_requests.as_mut().is_some_and(requested) || self.relist.fires(cx))
    }

    fn on_event(&mut self, event: &Event<K>) {
        match event {
            Event::Init => (self.is_listing, self.is_in_sync) = (true, false),
            Event::InitDone if self.is_listing => {
                (self.is_listing, self.is_in_sync) = (false, true);
                self.relist.set(self.relist_period);
                // The list's own version is hidden, and this learns one at least as late.
                self.check_rewind_after(Duration::ZERO);
            }
            Event::InitDone => {}
            Event::InitApply(object) | Event::Apply(object) | Event::Delete(object) => {
                if let Some(check) = &mut self.rewind_check {
                    check.saw(version_of(object));
                }
            }
        }
    }

    fn on_error(&mut self, error: &watcher::Error) -> Error {
        let error = Error::from_watcher(&self.name, error);
        // kube would skip an undecodable event, and would retry some of the others from the same version.
        let has_lost_events = self.is_listing
            || matches!(error.kind(), ErrorKind::Undecodable | ErrorKind::Expired | ErrorKind::NotFound);
        if has_lost_events {
            (self.is_listing, self.is_in_sync) = (false, false);
            self.restart();
        }
        // By time, not on success: a list that works and a watch that fails must still back off.
        if self.last_failure.replace(Instant::now()).is_none_or(|last| last.elapsed() > BACKOFF_MEMORY) {
            self.backoff = BACKOFF.build();
        }
        let delay = self.backoff.next().unwrap_or_default();
        self.phase = Phase::Failing;
        self.retry.set(delay);
        self.quiet.set(delay + QUIET_AFTER_RETRY);
        if !has_lost_events {
            // A restore breaks the connection, and the sooner the check, the less can hide it.
            self.check_rewind_after(delay);
        }
        tracing::warn!(source = %self.name, %error, retry_in = ?delay, "watch failed");
        error
    }

    fn check_rewind_after(&mut self, delay: Duration) {
        if let Some(check) = &mut self.rewind_check {
            check.check_after(delay);
        }
    }

    fn on_finding(&mut self, finding: Finding) -> Signal<K> {
        match finding {
            Finding::Rewound => {
                tracing::warn!(source = %self.name, "the cluster's revision went backwards; relisting");
                self.is_in_sync = false;
                self.retry.set(None);
                self.restart();
                Signal::Rewound
            }
            Finding::Advanced => {
                if self.phase == Phase::Probing && self.is_in_sync {
                    self.phase = Phase::Recovered;
                }
                Signal::Contact
            }
        }
    }

    fn recover(&mut self) -> Signal<K> {
        tracing::info!(source = %self.name, "watch recovered");
        self.phase = Phase::Working;
        self.quiet.set(None);
        Signal::Recovered
    }
}

impl<K: Watchable> Stream for Watch<K> {
    type Item = Signal<K>;

    fn poll_next(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Signal<K>>> {
        let this = self.get_mut();
        loop {
            if this.phase == Phase::Recovered {
                return Poll::Ready(Some(this.recover()));
            }
            if let Some(Poll::Ready(finding)) = this.rewind_check.as_mut().map(|check| check.poll(cx)) {
                return Poll::Ready(Some(this.on_finding(finding)));
            }
            while this.is_relist_due(cx) {
                this.restart();
            }
            if this.retry.is_set() && !this.retry.fires(cx) {
                return Poll::Pending;
            }
            match this.events.poll_next_unpin(cx) {
                Poll::Ready(Some(Ok(event))) => {
                    this.on_event(&event);
                    if this.is_in_sync && this.phase != Phase::Working {
                        this.phase = Phase::Recovered;
                    }
                    return Poll::Ready(Some(Signal::Event(event)));
                }
                Poll::Ready(Some(Err(error))) => {
                    return Poll::Ready(Some(Signal::Failed(this.on_error(&error))));
                }
                Poll::Ready(None) => return Poll::Ready(None),
                Poll::Pending if this.is_in_sync && this.quiet.fires(cx) => {
                    this.phase = if this.rewind_check.is_some() { Phase::Probing } else { Phase::Recovered };
                    this.check_rewind_after(Duration::ZERO);
                }
                Poll::Pending => return Poll::Pending,
            }
        }
    }
}

impl<K: Watchable> Unpin for Watch<K> {}
