//! The state of a watch request, and when its silence must be acted on.
//!
//! An idle watch and a dead connection look the same, and bookmarks are not promised. So silence is never a
//! failure in itself. It makes the watch reopen, and it is a failure if the watch then does not open:
//!
//! | silent | reopened after | failing after |
//! | --- | --- | --- |
//! | this connection | up to [`LONGEST_SILENCE`] | [`TIME_TO_OPEN`] more |
//! | the rewind checks too | one check's period and patience | the same |
//!
//! Some proxies hold a response's headers back until its first bytes, so a quiet watch does not open. But it does when
//! the server ends it. So a request that has no answer is raced by a *short poll*, which is the same watch with a short
//! timeout. If an answer comes only at its timeout, the next request is a *long poll*, which has that much longer to open.

use futures::stream::AbortHandle;
use std::time::Duration;
use tokio::time::Instant;

const LONGEST_SILENCE: Duration = Duration::from_secs(125);

/// Up to this much is taken off, so that watches which began together do not reopen together.
const SILENCE_JITTER_MILLIS: u64 = 20_000;

pub(super) const TIME_TO_OPEN: Duration = Duration::from_secs(10);

pub(super) const TIME_TO_SHORT_POLL: Duration = Duration::from_secs(5);

pub(super) const SHORT_POLL: Duration = Duration::from_secs(2);

pub(super) const LONG_POLL: Duration = Duration::from_secs(30);

/// A watch that is accepted may still end at once, with a 410 or with no word. One that lasts this long works.
pub(super) const MIN_HEALTHY_LIFETIME: Duration = Duration::from_millis(500);

pub(super) enum Connection {
    /// No watch request is under way.
    Closed,
    /// A request was sent, perhaps more than once, and none has been accepted.
    Opening {
        since: Instant,
    },
    Open(Open),
}

/// A watch that the server has accepted. Dropping this hangs up.
pub(super) struct Open {
    pub(super) since: Instant,
    pub(super) longest_silence: Duration,
    hang_up: AbortHandle,
}

impl Open {
    pub(super) fn new(hang_up: AbortHandle, since: Instant) -> Self {
        let jitter = Duration::from_millis(fastrand::u64(..SILENCE_JITTER_MILLIS));
        Self { since, longest_silence: LONGEST_SILENCE - jitter, hang_up }
    }
}

impl Drop for Open {
    fn drop(&mut self) {
        self.hang_up.abort();
    }
}
