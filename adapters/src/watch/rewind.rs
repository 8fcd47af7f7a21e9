//! Notices that the cluster's revision has gone backwards, as it does when etcd is restored.
//!
//! A watch that resumes from a version that the server has not reached stays open and silent
//! (kubernetes/kubernetes#107457), so only asking for the revision can tell.

use super::{server::Server, timer::Timer};
use crate::object::Watchable;
use futures::{FutureExt, future::BoxFuture};
use kube_lockfree_core::{ResourceVersion, ledger::raise};
use std::{
    task::{Context, Poll, ready},
    time::Duration,
};
use tokio::time::Instant;

const PATIENCE: Duration = Duration::from_secs(10);

pub(super) enum Finding {
    Advanced,
    Rewound,
}

pub(super) struct RewindCheck<K: Watchable> {
    server: Server<K>,
    period: Duration,
    /// The latest version that any event or check has shown.
    newest: Option<ResourceVersion>,
    answered_at: Option<Instant>,
    next: Timer,
    /// The request under way, and `newest` when it was sent: later events may overtake its answer.
    request: Option<(BoxFuture<'static, Option<ResourceVersion>>, Option<ResourceVersion>)>,
}

impl<K: Watchable> RewindCheck<K> {
    pub(super) fn new(server: Server<K>, period: Duration) -> Self {
        Self { server, period, newest: None, answered_at: None, next: Timer::default(), request: None }
    }

    pub(super) fn saw(&mut self, version: Option<ResourceVersion>) {
        raise(&mut self.newest, version);
    }

    /// Leaves a request under way alone, or a watch that fails quickly could keep any from finishing.
    pub(super) fn check_after(&mut self, delay: Duration) {
        self.next.set(delay);
    }

    /// When the server has been silent for too long, if the watch itself last heard from it at `heard_at`.
    pub(super) fn overdue_at(&self, heard_at: Instant) -> Option<Instant> {
        self.answered_at
            .map_or(heard_at, |at| at.max(heard_at))
            .checked_add(self.period.saturating_add(PATIENCE))
    }

    pub(super) fn poll(&mut self, cx: &mut Context<'_>) -> Poll<Finding> {
        loop {
            if self.next.fires(cx) {
                let server = self.server.clone();
                let ask =
                    async move { tokio::time::timeout(PATIENCE, server.revision()).await.ok().flatten() };
                self.request = Some((ask.boxed(), self.newest.clone()));
            }
            let Some((request, newest_then)) = &mut self.request else { return Poll::Pending };
            let (answer, newest_then) = (ready!(request.poll_unpin(cx)), newest_then.take());
            self.request = None;
            if !self.next.is_set() {
                self.next.set(if answer.is_some() { self.period } else { self.period.min(PATIENCE) });
            }
            let Some(revision) = answer else { continue };
            self.answered_at = Some(Instant::now());
            let has_rewound = newest_then.is_some_and(|newest| revision < newest);
            if has_rewound {
                self.newest = None;
            }
            self.saw(Some(revision));
            return Poll::Ready(if has_rewound { Finding::Rewound } else { Finding::Advanced });
        }
    }
}
