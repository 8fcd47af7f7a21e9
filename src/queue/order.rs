//! The keys that are not running, in the order in which they will.

use super::{
    lanes::{Lanes, Priority},
    request::{Nanos, Request},
};
use std::collections::BTreeMap;

/// Tells one placing of a key from every other.
pub(super) type Ticket = u64;

#[derive(Clone, Copy)]
pub(super) enum Place {
    Delayed { until: Nanos, ticket: Ticket },
    Ready { since: Nanos, ticket: Ticket },
    Running,
}

impl Place {
    pub(super) fn has(self, wanted: Ticket) -> bool {
        matches!(self, Self::Delayed { ticket, .. } | Self::Ready { ticket, .. } if ticket == wanted)
    }
}

/// A key's hash and its ticket are enough to find it, so no key is cloned, hashed or compared here.
#[derive(Default)]
pub(super) struct Order {
    pub(super) now: Nanos,
    pub(super) lanes: Lanes<(u64, Ticket)>,
    /// To the key's hash.
    pub(super) timers: BTreeMap<(Nanos, Ticket), u64>,
    last_ticket: Ticket,
    pub(super) ready: usize,
}

impl Order {
    pub(super) fn place<C>(&mut self, hash: u64, request: &Request<C>) -> Place {
        let until = request.ready_at();
        if until <= self.now {
            return self.place_in_lane(hash, request.priority, self.now);
        }
        self.last_ticket += 1;
        self.timers.insert((until, self.last_ticket), hash);
        Place::Delayed { until, ticket: self.last_ticket }
    }

    #[inline]
    pub(super) fn place_in_lane(&mut self, hash: u64, priority: Priority, since: Nanos) -> Place {
        self.last_ticket += 1;
        self.ready += 1;
        self.lanes.push(priority, (hash, self.last_ticket));
        Place::Ready { since, ticket: self.last_ticket }
    }

    pub(super) fn vacate(&mut self, place: Place) {
        match place {
            Place::Delayed { until, ticket } => _ = self.timers.remove(&(until, ticket)),
            Place::Ready { .. } => self.ready -= 1,
            Place::Running => {}
        }
    }
}
