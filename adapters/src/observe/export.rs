//! Hands figures to the `metrics` crate. This is the only file that knows of that feature.

#[cfg(not(feature = "metrics"))]
pub(crate) use disabled::*;
#[cfg(feature = "metrics")]
pub(crate) use enabled::*;

#[cfg(feature = "metrics")]
mod enabled {
    use crate::observe::stats::Stats;
    use futures::{StreamExt, stream, stream::BoxStream};
    use kube_lockfree_core::{
        Cause, CauseKind,
        controller::{Gauges, Outcome},
        runtime::{Observer, Round},
    };
    use metrics::{Counter, Gauge, Histogram, Label};
    use std::{
        collections::BTreeMap,
        sync::Arc,
        time::{Duration, SystemTime},
    };

    const PERIOD: Duration = Duration::from_secs(5);

    /// In the order of [`Outcome`].
    const OUTCOMES: [&str; 5] = ["success", "requeue", "error", "panic", "timeout"];

    /// Registers and describes the metrics of the cache, derived collection or controller with this name.
    struct Source(Arc<str>);

    impl Source {
        fn gauge(&self, name: &str, help: &'static str) -> Gauge {
            metrics::describe_gauge!(full(name), help);
            metrics::gauge!(full(name), self.labels(None))
        }

        fn counter(&self, name: &str, help: &'static str, label: Option<Label>) -> Counter {
            metrics::describe_counter!(full(name), help);
            metrics::counter!(full(name), self.labels(label))
        }

        fn histogram(&self, name: &str, help: &'static str) -> Histogram {
            metrics::describe_histogram!(full(name), help);
            metrics::histogram!(full(name), self.labels(None))
        }

        fn ready(&self) -> Gauge {
            self.gauge("ready", "1 if the cache or derived collection is ready")
        }

        fn labels(&self, more: Option<Label>) -> Vec<Label> {
            [Label::new("source", Arc::clone(&self.0))].into_iter().chain(more).collect()
        }
    }

    fn full(name: &str) -> String {
        format!("kube_lockfree_{name}")
    }

    pub(crate) fn ticks() -> BoxStream<'static, ()> {
        stream::repeat(()).then(|()| tokio::time::sleep(PERIOD)).boxed()
    }

    /// Counters rise by what is new since `last`, so that they go on where an earlier cache of this name left off.
    pub(crate) fn watches(name: &Arc<str>, last: &Stats, stats: &Stats, is_ready: bool) {
        let source = Source(Arc::clone(name));
        let set = |name, help, value: usize| source.gauge(name, help).set(value as f64);
        let count = |name, help, total: fn(&Stats) -> u64| {
            source.counter(name, help, None).increment(total(stats) - total(last));
        };
        source.ready().set(u8::from(is_ready));
        set("objects", "Objects in the cache", stats.objects);
        set("undecodable_objects", "Objects that do not deserialize", stats.undecodable);
        set("watches", "Watches that are running", stats.watches);
        set("subscriber_lag", "Changes that the slowest subscriber has yet to collect", stats.subscriber_lag);
        count("events_total", "Objects received, in events and in lists", |it| it.events);
        count("duplicates_total", "Objects dropped as repeated or late", |it| it.duplicates);
        count("relists_total", "Lists completed after each watch's first", |it| it.relists);
        count("errors_total", "Errors of watches, fetches and objects", |it| it.errors);
        if let Some(held) = stats.held {
            set("held_objects", "Objects that an on-demand cache holds whole", held);
            count("fetches_total", "Requests of an on-demand cache for whole objects", |it| it.fetches);
        }
        let since_epoch = |time: Option<SystemTime>| time?.duration_since(SystemTime::UNIX_EPOCH).ok();
        let help = "Since when the cache has not been known to be current, or 0";
        source
            .gauge("stale_since_timestamp_seconds", help)
            .set(since_epoch(stats.stale_since).unwrap_or_default());
        if let Some(time) = since_epoch(stats.last_contact) {
            source.gauge("last_contact_timestamp_seconds", "When the server was last heard from").set(time);
        }
    }

    /// Its metrics are registered once, as that costs more than a small round.
    pub(crate) fn derived(name: &Arc<str>) -> Observer {
        let source = Source(Arc::clone(name));
        let ready = source.ready();
        let rows = source.gauge("derived_rows", "Rows of the derived collection");
        let failures = source.gauge("derived_failures", "Its source rows that have failed");
        let conflicts = source.gauge("derived_conflicts", "Its keys that several rows claim");
        let runs = source.counter("derived_runs_total", "Runs of its function", None);
        let duration = source.histogram("derived_round_duration_seconds", "How long it took to catch up");
        Box::new(move |round| {
            if let Some(round) = round {
                runs.increment(round.runs);
                duration.record(round.took);
            }
            // Gauges keep their last value, so that must not speak of a collection which is gone.
            let round: Round = round.cloned().unwrap_or_default();
            ready.set(u8::from(round.is_ready));
            rows.set(round.rows as f64);
            failures.set(round.failures as f64);
            conflicts.set(round.conflicts as f64);
        })
    }

    /// The metrics that each reconcile touches are registered once, as that costs more than a quick reconcile.
    pub(crate) struct ControllerMetrics {
        source: Source,
        queued: Histogram,
        working: Histogram,
        outcomes: [Counter; OUTCOMES.len()],
        /// By the name of the cache or source.
        triggers: BTreeMap<String, Counter>,
    }

    impl ControllerMetrics {
        pub(crate) fn new(name: &Arc<str>) -> Self {
            let (source, help) = (Source(Arc::clone(name)), "Reconciles that have ended, by outcome");
            let of_outcome = |it| source.counter("reconciles_total", help, Some(Label::new("outcome", it)));
            Self {
                queued: source.histogram("queue_duration_seconds", "How long an object waited for a slot"),
                working: source.histogram("reconcile_duration_seconds", "How long a reconcile took"),
                outcomes: OUTCOMES.map(of_outcome),
                triggers: BTreeMap::new(),
                source,
            }
        }

        pub(crate) fn count_begin(&mut self, queued: Duration, causes: &[Cause]) {
            self.queued.record(queued);
            for (at, cause) in causes.iter().enumerate() {
                let is_timer = matches!(cause.kind(), CauseKind::Requeue | CauseKind::Retry);
                if !is_timer && causes[..at].iter().all(|earlier| earlier.origin() != cause.origin()) {
                    self.triggers_by(cause.origin()).increment(1);
                }
            }
        }

        fn triggers_by(&mut self, origin: &str) -> &Counter {
            if !self.triggers.contains_key(origin) {
                let help = "Reconciles, by each cache or source among their causes";
                let label = Label::new("cause", origin.to_owned());
                self.triggers.insert(origin.into(), self.source.counter("triggers_total", help, Some(label)));
            }
            &self.triggers[origin]
        }

        pub(crate) fn count_end(&self, outcome: Outcome, took: Duration) {
            self.working.record(took);
            self.outcomes[outcome as usize].increment(1);
        }

        pub(crate) fn set(&self, gauges: &Gauges) {
            let set = |name, help, value: usize| self.source.gauge(name, help).set(value as f64);
            set("edges", "The controller's tracked dependencies", gauges.edges);
            set("queue_depth", "Objects that are ready, and wait for a slot", gauges.depth);
            set("active_workers", "Reconciles under way", gauges.active);
            set(
                "awaiting_writes",
                "Objects that wait for a cache to show their writes",
                gauges.awaiting_writes,
            );
            let help = "The age of the oldest reconcile under way";
            self.source.gauge("longest_running_seconds", help).set(gauges.longest_running);
        }
    }
}

#[cfg(not(feature = "metrics"))]
mod disabled {
    use crate::observe::stats::Stats;
    use futures::{StreamExt, stream, stream::BoxStream};
    use kube_lockfree_core::{
        Cause,
        controller::{Gauges, Outcome},
        runtime::Observer,
    };
    use std::{sync::Arc, time::Duration};

    pub(crate) fn ticks() -> BoxStream<'static, ()> {
        stream::pending().boxed()
    }

    pub(crate) fn watches(_: &Arc<str>, _: &Stats, _: &Stats, _: bool) {}

    pub(crate) fn derived(_: &Arc<str>) -> Observer {
        Box::new(|_| ())
    }

    pub(crate) struct ControllerMetrics;

    impl ControllerMetrics {
        pub(crate) fn new(_: &Arc<str>) -> Self {
            Self
        }

        pub(crate) fn count_begin(&mut self, _: Duration, _: &[Cause]) {}

        pub(crate) fn count_end(&self, _: Outcome, _: Duration) {}

        pub(crate) fn set(&self, _: &Gauges) {}
    }
}
