//! Whether one watch works, when it may try again, and whether tracked reads can still rely on it.
//!
//! | a watch that | has *lapsed*, which fails tracked reads, once |
//! | --- | --- |
//! | has yet to list | it is refused, or its list makes no progress for [`PATIENCE`] |
//! | has listed | it is refused again [`REFUSAL_GRACE`] after it first was, or fails past the staleness limit |
//!
//! A lapse ends only when the watch works again.
//!
//! Where 404s alone would make the watch of an optional kind lapse, it works, and the kind is *absent* until a list
//! completes.

use super::{options::Options, timer::Timer, wire::PATIENCE};
use crate::error::{Error, ErrorKind};
use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder};
use kube_runtime::watcher::Event;
use std::{
    collections::VecDeque,
    mem,
    sync::Arc,
    task::Context,
    time::{Duration, SystemTime},
};
use tokio::time::Instant;

/// Jitter makes each delay up to twice as long.
const BACKOFF: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_millis(400))
    .with_max_delay(Duration::from_secs(8))
    .with_jitter()
    .without_max_times();

/// A setback this long after the last one starts again at the shortest delay.
const BACKOFF_MEMORY: Duration = Duration::from_secs(30);

/// A restarting server may answer 403 or 404 for a few seconds.
const REFUSAL_GRACE: Duration = Duration::from_secs(15);

/// What a watch tells its supervisor, besides objects.
pub(crate) enum Report {
    /// With the last time at which the watch was known to be current.
    Failed(Error, SystemTime),
    /// It does not fail, but is out of date until it has listed again.
    Behind(Error, SystemTime),
    Lapsed(Error),
    Recovered,
    /// The server lacks the optional kind. This stands for an empty list, and a recovery.
    Absent,
    /// It has listed, after being absent.
    Present,
    /// The server was heard from.
    Contact,
    /// Versions may have been reused, so in the list that follows they prove nothing.
    Rewound,
}

struct Failure {
    error: Error,
    current_at: Instant,
    /// When the latest unbroken run of refusals began.
    refused_since: Option<Instant>,
    /// The same, of 404s.
    missing_since: Option<Instant>,
    ends_with_a_list: bool,
}

/// How far the first list has come. A list that starts over makes no progress until it gets further.
struct FirstList {
    objects: usize,
    most_objects: usize,
    progress_at: Instant,
}

pub(super) struct Standing {
    pub(super) name: Arc<str>,
    pub(super) reports: VecDeque<Report>,
    staleness_limit: Option<Duration>,
    is_optional: bool,
    is_absent: bool,
    /// `None` once it is complete.
    first_list: Option<FirstList>,
    failure: Option<Failure>,
    lapse: Option<ErrorKind>,
    lapse_timer: Timer,
    backoff: ExponentialBackoff,
    last_setback: Option<Instant>,
    pause: Timer,
}

impl Standing {
    pub(super) fn new(name: Arc<str>, Options { staleness_limit, is_optional, .. }: Options) -> Self {
        Self {
            name,
            reports: VecDeque::new(),
            staleness_limit,
            is_optional,
            is_absent: false,
            first_list: Some(FirstList { objects: 0, most_objects: 0, progress_at: Instant::now() }),
            failure: None,
            lapse: None,
            lapse_timer: Timer::default(),
            backoff: BACKOFF.build(),
            last_setback: None,
            pause: Timer::default(),
        }
    }

    pub(super) fn is_failing(&self) -> bool {
        self.failure.is_some()
    }

    pub(super) fn is_absent(&self) -> bool {
        self.is_absent
    }

    pub(super) fn has_had_a_setback_lately(&self) -> bool {
        self.last_setback.is_some_and(|last| last.elapsed() <= BACKOFF_MEMORY)
    }

    /// Follows a list. The caller leaves out an `InitDone` that completes none.
    pub(super) fn on_event<K>(&mut self, event: &Event<K>) {
        if matches!(event, Event::InitDone) && mem::take(&mut self.is_absent) {
            tracing::info!(source = %self.name, "the optional kind was installed");
            self.reports.push_back(Report::Present);
        }
        if matches!(event, Event::InitDone) && self.failure.as_ref().is_some_and(|it| it.ends_with_a_list) {
            self.recover();
        }
        let Some(list) = &mut self.first_list else { return };
        match event {
            Event::Init => list.objects = 0,
            Event::InitApply(_) => {
                list.objects += 1;
                if list.objects > list.most_objects {
                    (list.most_objects, list.progress_at) = (list.objects, Instant::now());
                }
            }
            Event::InitDone => {
                (self.first_list, self.lapse) = (None, None);
                self.recover();
            }
            Event::Apply(_) | Event::Delete(_) => {}
        }
    }

    /// Part of a page has come. After a failure, that may be a part that came before.
    pub(super) fn on_list_bytes(&mut self) {
        if let Some(list) = self.first_list.as_mut().filter(|_| self.failure.is_none()) {
            list.progress_at = Instant::now();
        }
    }

    /// Whether `error` shows that an optional kind is absent. If so, the watch works.
    pub(super) fn takes_for_absence(&mut self, error: &Error) -> bool {
        let missing_since = self.failure.as_ref().and_then(|failure| failure.missing_since);
        let is_certain = self.first_list.is_some()
            || self.is_absent
            || missing_since.is_some_and(|since| since.elapsed() >= REFUSAL_GRACE);
        if !(self.is_optional && error.kind() == ErrorKind::NotFound && is_certain) {
            return false;
        }
        if mem::replace(&mut self.is_absent, true) {
            self.recover();
        } else {
            tracing::info!(source = %self.name, "the optional kind is absent");
            (self.first_list, self.failure, self.lapse) = (None, None, None);
            self.reports.push_back(Report::Absent);
        }
        self.reports.push_back(Report::Contact);
        true
    }

    /// Says that the watch does not work, and was last known to at `current_at`.
    pub(super) fn fail(&mut self, error: Error, current_at: Instant) {
        tracing::warn!(source = %self.name, %error, "watch failed");
        let (earlier, now) = (self.failure.take(), Instant::now());
        let current_at = earlier.as_ref().map_or(current_at, |failure| failure.current_at);
        let since = |began: fn(&Failure) -> Option<Instant>| earlier.as_ref().and_then(began).unwrap_or(now);
        let refused_since = error.is_refusal().then(|| since(|failure| failure.refused_since));
        let missing_since =
            (error.kind() == ErrorKind::NotFound).then(|| since(|failure| failure.missing_since));
        self.reports.push_back(Report::Failed(error.clone(), wall_time(current_at)));
        if refused_since.is_some_and(|since| self.first_list.is_some() || since.elapsed() >= REFUSAL_GRACE) {
            self.lapse(error.clone());
        }
        self.failure =
            Some(Failure { error, current_at, refused_since, missing_since, ends_with_a_list: false });
    }

    /// Says that the cluster went back to before `current_at`. The list that follows need not wait, the first time.
    pub(super) fn rewind(&mut self, current_at: Instant) {
        tracing::warn!(source = %self.name, "the cluster's revision went backwards; relisting");
        self.reports.push_back(Report::Rewound);
        if self.failure.is_none() {
            let error = Error::new(ErrorKind::Expired, &self.name, "the cluster's revision went backwards");
            self.reports.push_back(Report::Behind(error.clone(), wall_time(current_at)));
            self.failure = Some(Failure {
                error,
                current_at,
                refused_since: None,
                missing_since: None,
                ends_with_a_list: true,
            });
        }
        if self.has_had_a_setback_lately() {
            self.back_off();
        } else {
            self.note_setback();
        }
    }

    pub(super) fn recover(&mut self) {
        if self.failure.take().is_some() {
            tracing::info!(source = %self.name, "watch recovered");
            self.lapse = None;
            self.reports.push_back(Report::Recovered);
        }
    }

    fn note_setback(&mut self) {
        // By time, not on success: a list that works and a watch that fails must still back off.
        if !self.has_had_a_setback_lately() {
            self.backoff = BACKOFF.build();
        }
        self.last_setback = Some(Instant::now());
    }

    /// Pauses for the next delay of the backoff, and returns it.
    pub(super) fn back_off(&mut self) -> Duration {
        self.note_setback();
        // Ask again just as the grace ends, so that a refusal is neither acted on late, nor after it has passed.
        let starts = self.failure.iter().flat_map(|failure| [failure.refused_since, failure.missing_since]);
        let graces_left = starts.filter_map(|since| REFUSAL_GRACE.checked_sub(since?.elapsed()));
        let delay = self.backoff.next().unwrap_or_default();
        let delay = graces_left.filter(|left| !left.is_zero()).fold(delay, Duration::min);
        self.pause_for(delay);
        delay
    }

    pub(super) fn pause_for(&mut self, delay: Duration) {
        tracing::debug!(source = %self.name, ?delay, "pausing before the next request");
        self.pause.set(delay);
    }

    pub(super) fn end_pause(&mut self) {
        self.pause.set(None);
    }

    pub(super) fn is_pausing(&mut self, cx: &mut Context<'_>) -> bool {
        self.pause.is_set() && !self.pause.fires(cx)
    }

    /// Lets the watch lapse if its time is up. Call it only when the watch has nothing more to give.
    pub(super) fn lapses(&mut self, cx: &mut Context<'_>) -> bool {
        let deadline = match (&self.first_list, &self.failure) {
            _ if self.lapse.is_some() => None,
            (Some(list), _) => Some(list.progress_at + PATIENCE),
            (None, Some(failure)) => {
                self.staleness_limit.and_then(|limit| failure.current_at.checked_add(limit))
            }
            (None, None) => None,
        };
        if !self.lapse_timer.has_reached(deadline, cx) {
            return false;
        }
        let error = match (&self.first_list, &self.failure) {
            (Some(_), Some(failure)) => failure.error.clone(),
            (Some(_), None) => Error::new(
                ErrorKind::TimedOut,
                &self.name,
                format!("its list made no progress for {PATIENCE:?}"),
            ),
            (None, _) => {
                Error::new(ErrorKind::Stale, &self.name, "it has failed for longer than the staleness limit")
            }
        };
        self.lapse(error);
        true
    }

    fn lapse(&mut self, error: Error) {
        if self.lapse.replace(error.kind()) != Some(error.kind()) {
            self.reports.push_back(Report::Lapsed(error));
        }
    }
}

fn wall_time(instant: Instant) -> SystemTime {
    SystemTime::now().checked_sub(instant.elapsed()).unwrap_or(SystemTime::UNIX_EPOCH)
}
