//! Whether one watch works, when it may try again, and whether tracked reads can still rely on it.

use super::watch::WatchChange;
use crate::{Error, ErrorKind, ledger::Record, monitor::Pending};
use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder};
use std::{
    collections::VecDeque,
    mem,
    sync::Arc,
    time::{Duration, Instant, SystemTime},
};

/// How long a watch may go without progress before that is an error.
pub const PATIENCE: Duration = Duration::from_secs(50);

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
#[derive(Debug)]
pub enum Report {
    /// It fails. With the last time at which the watch was known to be current.
    Failed(Error, SystemTime),
    /// Anything else that changes the coverage.
    Changed(WatchChange),
    /// The server lacks the optional kind. This stands for an empty list, and a recovery.
    Absent,
    /// The server was heard from.
    Contact,
    /// Versions may have been reused, so in the list that follows they prove nothing.
    Rewound,
}

#[derive(Debug)]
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
#[derive(Debug)]
struct FirstList {
    objects: usize,
    most_objects: usize,
    progress_at: Instant,
}

/// Judges one watch by what its driver tells it, and leaves [reports](Self::reports) for the watch's supervisor.
///
/// | a watch that | has *lapsed*, which fails tracked reads, once |
/// | --- | --- |
/// | has yet to list | it is refused, or its list makes no progress for [`PATIENCE`] |
/// | has listed | it is refused again 15 s after it first was, or fails past the staleness limit |
///
/// A lapse ends only when the watch works again. Where 404s alone would make the watch of an optional kind lapse, it
/// works, and the kind is *absent* until a list completes.
#[derive(Debug)]
pub struct Standing {
    /// The watch's name.
    pub name: Arc<str>,
    /// What has yet to be passed on, oldest first.
    pub reports: VecDeque<Report>,
    now: fn() -> Instant,
    staleness_limit: Option<Duration>,
    is_optional: bool,
    is_absent: bool,
    /// `None` once it is complete.
    first_list: Option<FirstList>,
    failure: Option<Failure>,
    lapse: Option<ErrorKind>,
    backoff: ExponentialBackoff,
    last_setback: Option<Instant>,
    paused_until: Option<Instant>,
}

impl Standing {
    /// For a watch that has yet to list. `now` is the clock.
    pub fn new(
        name: Arc<str>,
        staleness_limit: Option<Duration>,
        is_optional: bool,
        now: fn() -> Instant,
    ) -> Self {
        Self {
            name,
            reports: VecDeque::new(),
            now,
            staleness_limit,
            is_optional,
            is_absent: false,
            first_list: Some(FirstList { objects: 0, most_objects: 0, progress_at: now() }),
            failure: None,
            lapse: None,
            backoff: BACKOFF.build(),
            last_setback: None,
            paused_until: None,
        }
    }

    /// Whether it has failed, and not yet recovered.
    pub fn is_failing(&self) -> bool {
        self.failure.is_some()
    }

    /// What the watch has yet to do. It is at rest while it is open and works, or its optional kind is absent.
    pub fn pending(&self, is_open: bool) -> Option<Pending> {
        match &self.failure {
            Some(failure) => Some(Pending::Server(format!("a watch fails: {}", failure.error))),
            None if is_open || self.is_absent() => None,
            None => {
                Some(Pending::Server(format!("the watch of {} has yet to open", self.name.escape_debug())))
            }
        }
    }

    /// Whether tracked reads can no longer rely on it.
    pub fn has_lapsed(&self) -> bool {
        self.lapse.is_some()
    }

    /// Whether its optional kind is absent.
    pub fn is_absent(&self) -> bool {
        self.is_absent
    }

    /// Whether it has backed off in the last 30 s.
    pub fn has_had_a_setback_lately(&self) -> bool {
        self.last_setback.is_some_and(|last| (self.now)() - last <= BACKOFF_MEMORY)
    }

    /// Follows a list. The caller leaves out an `InitDone` that completes none.
    pub fn on_record<O>(&mut self, record: &Record<O>) {
        if matches!(record, Record::InitDone) && mem::take(&mut self.is_absent) {
            tracing::info!(source = %self.name, "the optional kind was installed");
            self.reports.push_back(Report::Changed(WatchChange::Present));
        }
        if matches!(record, Record::InitDone) && self.failure.as_ref().is_some_and(|it| it.ends_with_a_list) {
            self.recover();
        }
        let Some(list) = &mut self.first_list else { return };
        match record {
            Record::Init => list.objects = 0,
            Record::InitApply(_) => {
                list.objects += 1;
                if list.objects > list.most_objects {
                    (list.most_objects, list.progress_at) = (list.objects, (self.now)());
                }
            }
            Record::InitDone => {
                (self.first_list, self.lapse) = (None, None);
                self.recover();
            }
            Record::Apply(_) | Record::Delete(_) | Record::Interrupted | Record::Rewound => {}
        }
    }

    /// Part of a page has come. After a failure, that may be a part that came before.
    pub fn on_list_bytes(&mut self) {
        if let Some(list) = self.first_list.as_mut().filter(|_| self.failure.is_none()) {
            list.progress_at = (self.now)();
        }
    }

    /// Whether `error` shows that an optional kind is absent. If so, the watch works.
    pub fn takes_for_absence(&mut self, error: &Error) -> bool {
        let missing_since = self.failure.as_ref().and_then(|failure| failure.missing_since);
        let is_certain = self.first_list.is_some()
            || self.is_absent
            || missing_since.is_some_and(|since| (self.now)() - since >= REFUSAL_GRACE);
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
    pub fn fail(&mut self, error: Error, current_at: Instant) {
        tracing::warn!(source = %self.name, %error, "watch failed");
        let (earlier, now) = (self.failure.take(), (self.now)());
        let current_at = earlier.as_ref().map_or(current_at, |failure| failure.current_at);
        let since = |began: fn(&Failure) -> Option<Instant>| earlier.as_ref().and_then(began).unwrap_or(now);
        let refused_since = error.is_refusal().then(|| since(|failure| failure.refused_since));
        let missing_since =
            (error.kind() == ErrorKind::NotFound).then(|| since(|failure| failure.missing_since));
        self.reports.push_back(Report::Failed(error.clone(), self.wall_time(current_at)));
        if refused_since
            .is_some_and(|since| self.first_list.is_some() || (self.now)() - since >= REFUSAL_GRACE)
        {
            self.lapse(error.clone());
        }
        self.failure =
            Some(Failure { error, current_at, refused_since, missing_since, ends_with_a_list: false });
    }

    /// Says that the cluster went back to before `current_at`. The list that follows need not wait, the first time.
    pub fn rewind(&mut self, current_at: Instant) {
        tracing::warn!(source = %self.name, "the cluster's revision went backwards; relisting");
        self.reports.push_back(Report::Rewound);
        let error = Error::new(ErrorKind::Expired, &self.name, "the cluster's revision went backwards");
        self.fail_until_listed(error, current_at);
        if self.has_had_a_setback_lately() {
            self.back_off();
        } else {
            self.note_setback();
        }
    }

    /// Says that the watch does not work until its list is complete. Unlike [`Self::fail`], that leaves the list under way.
    pub fn fail_until_listed(&mut self, error: Error, current_at: Instant) {
        if self.failure.is_none() {
            let behind = WatchChange::Failing(error.clone(), self.wall_time(current_at));
            self.reports.push_back(Report::Changed(behind));
            self.failure = Some(Failure {
                error,
                current_at,
                refused_since: None,
                missing_since: None,
                ends_with_a_list: true,
            });
        }
    }

    /// Says that the watch works.
    pub fn recover(&mut self) {
        if self.failure.take().is_some() {
            tracing::info!(source = %self.name, "watch recovered");
            self.lapse = None;
            self.reports.push_back(Report::Changed(WatchChange::Working));
        }
    }

    fn note_setback(&mut self) {
        // By time, not on success: a list that works and a watch that fails must still back off.
        if !self.has_had_a_setback_lately() {
            self.backoff = BACKOFF.build();
        }
        self.last_setback = Some((self.now)());
    }

    /// Pauses for the next delay of the backoff, and returns it.
    pub fn back_off(&mut self) -> Duration {
        self.note_setback();
        // Ask again just as the grace ends, so that a refusal is neither acted on late, nor after it has passed.
        let starts = self.failure.iter().flat_map(|failure| [failure.refused_since, failure.missing_since]);
        let graces_left = starts.filter_map(|since| REFUSAL_GRACE.checked_sub((self.now)() - since?));
        let delay = self.backoff.next().unwrap_or_default();
        let delay = graces_left.filter(|left| !left.is_zero()).fold(delay, Duration::min);
        self.pause_for(delay);
        delay
    }

    /// Holds the next request back for `delay`.
    pub fn pause_for(&mut self, delay: Duration) {
        tracing::debug!(source = %self.name, ?delay, "pausing before the next request");
        self.paused_until = Some((self.now)() + delay);
    }

    /// When the latest pause ends or ended.
    pub fn paused_until(&self) -> Option<Instant> {
        self.paused_until
    }

    /// When to call [`Self::time_out`], unless something else happens first.
    pub fn deadline(&self) -> Option<Instant> {
        match (&self.first_list, &self.failure) {
            _ if self.lapse.is_some() => None,
            (Some(list), _) => Some(list.progress_at + PATIENCE),
            (None, failure) => failure.as_ref()?.current_at.checked_add(self.staleness_limit?),
        }
    }

    /// Lets the watch lapse. Call it only when the watch has nothing more to give.
    pub fn time_out(&mut self) {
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
    }

    fn lapse(&mut self, error: Error) {
        if self.lapse.replace(error.kind()) != Some(error.kind()) {
            self.reports.push_back(Report::Changed(WatchChange::Lapsed(error)));
        }
    }

    fn wall_time(&self, instant: Instant) -> SystemTime {
        SystemTime::now().checked_sub((self.now)() - instant).unwrap_or(SystemTime::UNIX_EPOCH)
    }
}
