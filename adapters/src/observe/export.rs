//! Hands figures to the `metrics` crate. This is the only file that knows of that feature.

#[cfg(not(feature = "metrics"))]
pub(crate) use disabled::*;
#[cfg(feature = "metrics")]
pub(crate) use enabled::*;

use std::time::Duration;

/// How a reconcile ended.
#[derive(Clone, Copy)]
pub(crate) enum Outcome {
    Success,
    Requeue,
    Error,
    Panic,
    Timeout,
}

/// A controller's sizes at one moment.
#[derive(Default)]
#[cfg_attr(not(feature = "metrics"), expect(dead_code, reason = "only that feature reads them"))]
pub(crate) struct ControllerGauges {
    pub(crate) edges: usize,
    pub(crate) depth: usize,
    pub(crate) active: usize,
    pub(crate) awaiting_writes: usize,
    pub(crate) longest_running: Duration,
}

#[cfg(feature = "metrics")]
mod enabled {
    use super::{ControllerGauges, Outcome};
    use crate::observe::{
        cause::{Cause, CauseKind},
        stats::Stats,
    };
    use futures::{StreamExt, stream, stream::BoxStream};
    use metrics::{
        Counter, Histogram, counter, describe_counter, describe_gauge, describe_histogram, gauge, histogram,
    };
    use std::{
        sync::Arc,
        time::{Duration, SystemTime},
    };

    const PERIOD: Duration = Duration::from_secs(5);

    /// In the order of [`Outcome`].
    const OUTCOMES: [&str; 5] = ["success", "requeue", "error", "panic", "timeout"];

    fn describe_watches() {
        describe_gauge!("kube_lockfree_ready", "1 if the cache is ready");
        describe_gauge!("kube_lockfree_objects", "Objects in the cache");
        describe_gauge!("kube_lockfree_undecodable_objects", "Objects that do not deserialize");
        describe_gauge!("kube_lockfree_watches", "Watches that are running");
        describe_gauge!(
            "kube_lockfree_subscriber_lag",
            "Changes that the slowest subscriber has yet to collect"
        );
        describe_gauge!("kube_lockfree_held_objects", "Objects that an on-demand cache holds whole");
        describe_gauge!(
            "kube_lockfree_stale_since_timestamp_seconds",
            "Since when the cache has not been known to be current, or 0"
        );
        describe_gauge!(
            "kube_lockfree_last_contact_timestamp_seconds",
            "When the server was last heard from"
        );
        describe_counter!("kube_lockfree_events_total", "Objects received, in events and in lists");
        describe_counter!("kube_lockfree_duplicates_total", "Objects dropped as repeated or late");
        describe_counter!("kube_lockfree_relists_total", "Lists completed after each watch's first");
        describe_counter!("kube_lockfree_errors_total", "Errors of watches, fetches and objects");
        describe_counter!("kube_lockfree_fetches_total", "Requests of an on-demand cache for whole objects");
    }

    fn describe_controllers() {
        describe_gauge!("kube_lockfree_edges", "The controller's tracked dependencies");
        describe_gauge!("kube_lockfree_queue_depth", "Objects that are ready, and wait for a slot");
        describe_gauge!("kube_lockfree_active_workers", "Reconciles under way");
        describe_gauge!(
            "kube_lockfree_awaiting_writes",
            "Objects that wait for a cache to show their writes"
        );
        describe_gauge!("kube_lockfree_longest_running_seconds", "The age of the oldest reconcile under way");
        describe_histogram!("kube_lockfree_queue_duration_seconds", "How long an object waited for a slot");
        describe_histogram!("kube_lockfree_reconcile_duration_seconds", "How long a reconcile took");
        describe_counter!("kube_lockfree_reconciles_total", "Reconciles that have ended, by outcome");
        describe_counter!(
            "kube_lockfree_triggers_total",
            "Reconciles, by each cache or source among their causes"
        );
    }

    pub(crate) fn ticks() -> BoxStream<'static, ()> {
        describe_watches();
        stream::repeat(()).then(|()| tokio::time::sleep(PERIOD)).boxed()
    }

    /// Counters rise by what is new since `last`, so that they go on where an earlier cache of this name left off.
    pub(crate) fn watches(name: &Arc<str>, last: &Stats, stats: &Stats, is_ready: bool) {
        let labels = [("source", Arc::clone(name))];
        gauge!("kube_lockfree_ready", &labels).set(u8::from(is_ready));
        gauge!("kube_lockfree_objects", &labels).set(stats.objects as f64);
        gauge!("kube_lockfree_undecodable_objects", &labels).set(stats.undecodable as f64);
        gauge!("kube_lockfree_watches", &labels).set(stats.watches as f64);
        gauge!("kube_lockfree_subscriber_lag", &labels).set(stats.subscriber_lag as f64);
        counter!("kube_lockfree_events_total", &labels).increment(stats.events - last.events);
        counter!("kube_lockfree_duplicates_total", &labels).increment(stats.duplicates - last.duplicates);
        counter!("kube_lockfree_relists_total", &labels).increment(stats.relists - last.relists);
        counter!("kube_lockfree_errors_total", &labels).increment(stats.errors - last.errors);
        if let Some(held) = stats.held {
            gauge!("kube_lockfree_held_objects", &labels).set(held as f64);
            counter!("kube_lockfree_fetches_total", &labels).increment(stats.fetches - last.fetches);
        }
        let since_epoch = |time: Option<SystemTime>| time?.duration_since(SystemTime::UNIX_EPOCH).ok();
        gauge!("kube_lockfree_stale_since_timestamp_seconds", &labels)
            .set(since_epoch(stats.stale_since).unwrap_or_default());
        if let Some(last_contact) = since_epoch(stats.last_contact) {
            gauge!("kube_lockfree_last_contact_timestamp_seconds", &labels).set(last_contact);
        }
    }

    /// The metrics that each reconcile touches are registered once, as that costs more than a quick reconcile.
    pub(crate) struct ControllerMetrics {
        name: Arc<str>,
        queued: Histogram,
        working: Histogram,
        outcomes: [Counter; OUTCOMES.len()],
        /// By the name of the cache or source.
        triggers: Vec<(Arc<str>, Counter)>,
    }

    impl ControllerMetrics {
        pub(crate) fn new(name: &Arc<str>) -> Self {
            describe_controllers();
            let of_outcome = |outcome: &'static str| counter!("kube_lockfree_reconciles_total", "source" => Arc::clone(name), "outcome" => outcome);
            Self {
                name: Arc::clone(name),
                queued: histogram!("kube_lockfree_queue_duration_seconds", "source" => Arc::clone(name)),
                working: histogram!("kube_lockfree_reconcile_duration_seconds", "source" => Arc::clone(name)),
                outcomes: OUTCOMES.map(of_outcome),
                triggers: Vec::new(),
            }
        }

        pub(crate) fn count_begin(&mut self, queued: Duration, causes: &[Cause]) {
            self.queued.record(queued);
            for (at, cause) in causes.iter().enumerate() {
                let is_timer = matches!(cause.kind(), CauseKind::Requeue | CauseKind::Retry);
                if !is_timer && causes[..at].iter().all(|earlier| earlier.origin != cause.origin) {
                    self.triggers_by(&cause.origin).increment(1);
                }
            }
        }

        fn triggers_by(&mut self, origin: &Arc<str>) -> &Counter {
            let at = self.triggers.iter().position(|(known, _)| known == origin).unwrap_or_else(|| {
                let labels = [("source", Arc::clone(&self.name)), ("cause", Arc::clone(origin))];
                self.triggers.push((Arc::clone(origin), counter!("kube_lockfree_triggers_total", &labels)));
                self.triggers.len() - 1
            });
            &self.triggers[at].1
        }

        pub(crate) fn count_end(&self, outcome: Outcome, took: Duration) {
            self.working.record(took);
            self.outcomes[outcome as usize].increment(1);
        }

        pub(crate) fn set(&self, gauges: &ControllerGauges) {
            let labels = [("source", Arc::clone(&self.name))];
            gauge!("kube_lockfree_edges", &labels).set(gauges.edges as f64);
            gauge!("kube_lockfree_queue_depth", &labels).set(gauges.depth as f64);
            gauge!("kube_lockfree_active_workers", &labels).set(gauges.active as f64);
            gauge!("kube_lockfree_awaiting_writes", &labels).set(gauges.awaiting_writes as f64);
            gauge!("kube_lockfree_longest_running_seconds", &labels).set(gauges.longest_running);
        }
    }
}

#[cfg(not(feature = "metrics"))]
mod disabled {
    use super::{ControllerGauges, Outcome};
    use crate::observe::{cause::Cause, stats::Stats};
    use futures::{StreamExt, stream, stream::BoxStream};
    use std::{sync::Arc, time::Duration};

    pub(crate) fn ticks() -> BoxStream<'static, ()> {
        stream::pending().boxed()
    }

    pub(crate) fn watches(_: &Arc<str>, _: &Stats, _: &Stats, _: bool) {}

    pub(crate) struct ControllerMetrics;

    impl ControllerMetrics {
        pub(crate) fn new(_: &Arc<str>) -> Self {
            Self
        }

        pub(crate) fn count_begin(&mut self, _: Duration, _: &[Cause]) {}

        pub(crate) fn count_end(&self, _: Outcome, _: Duration) {}

        pub(crate) fn set(&self, _: &ControllerGauges) {}
    }
}
