//! How long an object waits after a failure, and after it has triggered itself again and again.

use crate::DefaultHashBuilder;
use std::{hash::BuildHasher, time::Duration};

const FIRST_DELAY: Duration = Duration::from_millis(50);
const LONGEST_AFTER_FAILURES: Duration = Duration::from_secs(300);

/// A reconciler may take many steps through its own status, so a loop is slowed later than a failure, and less.
const UNDELAYED_ECHOES: u32 = 10;
const LONGEST_AFTER_ECHOES: Duration = Duration::from_secs(30);

/// The count at which the delay passes a second. Other writers that come more often than that never let it get there.
const ECHOES_OF_A_LOOP: u32 = UNDELAYED_ECHOES + 6;

/// One object's record. Only a run that waited out its delay counts, so other triggers cannot lengthen that.
#[derive(Default)]
pub(super) struct Backoff {
    failures: u32,
    /// Runs in a row that followed an echo, and wrote again.
    echoes: u32,
    /// No echo runs the object before this.
    pub(super) until: Duration,
    /// An echo has come since the last run began.
    pub(super) has_echo: bool,
    /// A retry is due at `until`.
    pub(super) has_retry: bool,
}

/// What a run followed.
#[derive(Clone, Copy, Default)]
pub(super) struct Attempt {
    pub(super) is_retry: bool,
    has_waited: bool,
    follows_echo: bool,
}

impl Backoff {
    pub(super) fn begin(&mut self, now: Duration) -> Attempt {
        let (has_waited, follows_echo) = (now >= self.until, self.has_echo);
        let is_retry = has_waited && self.has_retry;
        (self.has_echo, self.has_retry) = (false, false);
        Attempt { is_retry, has_waited, follows_echo }
    }

    /// Returns the delay before the retry, which is `chosen` if that is given.
    pub(super) fn fail(&mut self, attempt: Attempt, chosen: Option<Duration>, now: Duration) -> Duration {
        if attempt.is_retry || (attempt.has_waited && attempt.follows_echo) || self.failures == 0 {
            self.failures = self.failures.saturating_add(1);
        }
        let delay = chosen.unwrap_or_else(|| delay(self.failures, LONGEST_AFTER_FAILURES));
        (self.until, self.has_retry) = (now.saturating_add(delay), true);
        delay
    }

    /// Says whether this run is the one that shows a loop.
    pub(super) fn succeed(&mut self, attempt: Attempt, has_written: bool, now: Duration) -> bool {
        let is_counted = has_written && attempt.follows_echo && attempt.has_waited;
        self.failures = 0;
        self.echoes = if has_written && attempt.follows_echo {
            self.echoes.saturating_add(is_counted.into())
        } else {
            0
        };
        self.until =
            now.saturating_add(delay(self.echoes.saturating_sub(UNDELAYED_ECHOES), LONGEST_AFTER_ECHOES));
        is_counted && self.echoes == ECHOES_OF_A_LOOP
    }

    pub(super) fn is_clear(&self) -> bool {
        self.failures == 0 && self.echoes == 0 && !self.has_echo
    }
}

/// Doubles with each count after the first. Up to a quarter is taken off, so that objects which fail together part.
fn delay(count: u32, longest: Duration) -> Duration {
    let Some(doublings) = count.checked_sub(1) else { return Duration::ZERO };
    let full = FIRST_DELAY.saturating_mul(2_u32.saturating_pow(doublings)).min(longest);
    // Each new hasher has a seed of its own.
    let random = DefaultHashBuilder::default().hash_one(count) as u8;
    full - full * u32::from(random) / 1024
}
