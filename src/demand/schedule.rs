//! Which key's request is next, and which key's deadline.

use crate::ledger::ObjectKey;
use std::{collections::BTreeMap, time::Duration};

/// Who a request is for, most urgent first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Urgency {
    Awaited,
    Background,
}

/// Keys by `T`, and then in the order in which they came.
type Queue<T> = BTreeMap<(T, u64), ObjectKey>;

/// Where one key is in the schedule.
#[derive(Default)]
pub(super) struct Place {
    deadline: Option<(Duration, u64)>,
    request: Option<(Urgency, u64)>,
}

pub(super) struct Schedule {
    deadlines: Queue<Duration>,
    requests: Queue<Urgency>,
    last_ticket: u64,
    /// How many more requests may be under way.
    room: usize,
}

impl Schedule {
    pub(super) fn new(room: usize) -> Self {
        Self { deadlines: Queue::new(), requests: Queue::new(), last_ticket: 0, room }
    }

    pub(super) fn count_request(&mut self, was_under_way: bool, is_under_way: bool) {
        self.room = self.room + usize::from(was_under_way) - usize::from(is_under_way);
    }

    /// A key keeps its turn if nothing has changed.
    pub(super) fn place(
        &mut self,
        key: &ObjectKey,
        place: &mut Place,
        deadline: Option<Duration>,
        urgency: Option<Urgency>,
    ) {
        self.last_ticket += 1;
        requeue(&mut self.deadlines, key, &mut place.deadline, deadline.map(|at| (at, self.last_ticket)));
        requeue(&mut self.requests, key, &mut place.request, urgency.map(|it| (it, self.last_ticket)));
    }

    pub(super) fn next_deadline(&self) -> Option<Duration> {
        self.deadlines.first_key_value().map(|((at, _), _)| *at)
    }

    pub(super) fn due(&self, now: Duration) -> Option<ObjectKey> {
        self.deadlines.first_key_value().filter(|((at, _), _)| *at <= now).map(|(_, key)| key.clone())
    }

    /// It stays the next until it is placed again.
    pub(super) fn next_request(&self) -> Option<ObjectKey> {
        self.requests.values().next().filter(|_| self.room > 0).cloned()
    }
}

fn requeue<T: Ord + Copy>(
    queue: &mut Queue<T>,
    key: &ObjectKey,
    place: &mut Option<(T, u64)>,
    next: Option<(T, u64)>,
) {
    if place.map(|(rank, _)| rank) != next.map(|(rank, _)| rank) {
        place.iter().for_each(|old| _ = queue.remove(old));
        queue.extend(next.map(|next| (next, key.clone())));
        *place = next;
    }
}
