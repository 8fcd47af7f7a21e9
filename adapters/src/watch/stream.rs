//! Drives a caller's stream. Its requests cannot be seen, so its health is inferred from its errors.

use super::{
    server::Events,
    signal::Step,
    timer::{Timer, now},
};
use crate::{
    error,
    object::{Arrival, Watchable, record_of},
};
use futures::StreamExt;
use kube_lockfree_core::{Error, ErrorKind, coverage::Standing, ledger::Record};
use std::{
    task::{Context, Poll},
    time::Duration,
};

/// kube does not report a resumed watch, so this long without another error counts as recovery.
const QUIET_AFTER_RETRY: Duration = Duration::from_secs(3);

#[derive(Clone, Copy, PartialEq)]
enum Phase {
    /// Events may have been lost, and only a list can make up for them.
    OutOfSync,
    Listing,
    /// The last list and the events since tell the whole story.
    InSync,
}

pub(super) struct CallersStream<K> {
    events: Events<K>,
    phase: Phase,
    pause: Timer,
    quiet: Timer,
}

impl<K: Watchable> CallersStream<K> {
    pub(super) fn new(events: Events<K>) -> Self {
        Self { events, phase: Phase::OutOfSync, pause: Timer::default(), quiet: Timer::default() }
    }

    pub(super) fn drive(&mut self, standing: &mut Standing, cx: &mut Context<'_>) -> Poll<Step<K>> {
        if self.pause.is_before(standing.paused_until(), cx) {
            return Poll::Pending;
        }
        match self.events.poll_next_unpin(cx) {
            Poll::Ready(Some(Ok(event))) => {
                let record = record_of(event, &standing.name, Arrival::decoded);
                if matches!(record, Ok(Record::Init)) {
                    self.phase = Phase::Listing;
                }
                if self.phase == Phase::Listing
                    && let Ok(record) = &record
                {
                    standing.on_record(record);
                    if matches!(record, Record::InitDone) {
                        self.phase = Phase::InSync;
                    }
                }
                if self.phase == Phase::InSync {
                    standing.recover();
                }
                return Poll::Ready(Step::Record(record));
            }
            Poll::Ready(Some(Err(error))) => {
                let error = error::from_watcher(&standing.name, &error);
                if self.phase == Phase::Listing || loses_events(&error) {
                    self.phase = Phase::OutOfSync;
                }
                standing.fail(error, now());
                self.quiet.set(standing.back_off() + QUIET_AFTER_RETRY);
            }
            Poll::Ready(None) => return Poll::Ready(Step::End),
            Poll::Pending if self.phase == Phase::InSync && self.quiet.fires(cx) => standing.recover(),
            Poll::Pending => return Poll::Pending,
        }
        Poll::Ready(Step::Again)
    }
}

/// kube would skip an undecodable event, and would retry some of the others from the same version.
pub(super) fn loses_events(error: &Error) -> bool {
    matches!(error.kind(), ErrorKind::Undecodable | ErrorKind::Expired | ErrorKind::NotFound)
}
