//! All the additions of one key since it was last taken, merged.

use super::{causes::Causes, lanes::Priority};
use std::time::Duration;

/// A time or a duration in nanoseconds, which is half the size of a `Duration`.
pub(super) type Nanos = u64;

/// A key that keeps being added is ready after this many periods of its debounce.
const MOST_DEBOUNCES: u64 = 5;

/// Anything longer than 584 years counts as that long.
pub(super) fn nanos(duration: Duration) -> Nanos {
    duration.as_nanos().try_into().unwrap_or(Nanos::MAX)
}

pub(super) struct Request<C> {
    pub(super) priority: Priority,
    pub(super) causes: Causes<C>,
    /// When it is ready at the latest.
    deadline: Nanos,
    /// When the debounce of its last addition ends, if it has had one.
    quiet_at: Option<Nanos>,
}

impl<C> Request<C> {
    pub(super) fn at(deadline: Nanos, priority: Priority, causes: Causes<C>) -> Self {
        Self { priority, causes, deadline, quiet_at: None }
    }

    pub(super) fn debounced(now: Nanos, debounce: Nanos, priority: Priority, causes: Causes<C>) -> Self {
        let deadline = now.saturating_add(debounce.saturating_mul(MOST_DEBOUNCES));
        Self { priority, causes, deadline, quiet_at: Some(now.saturating_add(debounce)) }
    }

    pub(super) fn ready_at(&self) -> Nanos {
        self.quiet_at.map_or(self.deadline, |quiet_at| quiet_at.min(self.deadline))
    }
}

impl<C: PartialEq> Request<C> {
    pub(super) fn merge(&mut self, later: Self) {
        self.priority = self.priority.max(later.priority);
        self.deadline = self.deadline.min(later.deadline);
        self.quiet_at = later.quiet_at.or(self.quiet_at);
        self.causes.merge(later.causes);
    }
}
