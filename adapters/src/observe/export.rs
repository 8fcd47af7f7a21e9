//! Hands stats to the `metrics` crate. This is the only file that knows of that feature.

#[cfg(not(feature = "metrics"))]
pub(crate) use disabled::*;
#[cfg(feature = "metrics")]
pub(crate) use enabled::*;

#[cfg(feature = "metrics")]
mod enabled {
    use crate::observe::{cause::Causes, stats::Stats};
    use futures::{StreamExt, stream, stream::BoxStream};
    use metrics::{counter, gauge};
    use std::{
        collections::HashMap,
        sync::Arc,
        time::{Duration, SystemTime},
    };

    const PERIOD: Duration = Duration::from_secs(5);

    pub(crate) fn ticks() -> BoxStream<'static, ()> {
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

    pub(crate) fn edges(name: &Arc<str>, edges: usize) {
        gauge!("kube_lockfree_edges", "source" => Arc::clone(name)).set(edges as f64);
    }

    /// Counts each request for a reconcile once for each cache or source among its causes.
    pub(crate) fn triggers<'a>(name: &Arc<str>, requests: impl Iterator<Item = &'a Causes>) {
        let mut counts: HashMap<&Arc<str>, u64> = HashMap::new();
        for causes in requests.map(Causes::named) {
            for (at, cause) in causes.iter().enumerate() {
                if causes[..at].iter().all(|earlier| earlier.origin != cause.origin) {
                    *counts.entry(&cause.origin).or_default() += 1;
                }
            }
        }
        for (origin, count) in counts {
            let labels = [("source", Arc::clone(name)), ("cause", Arc::clone(origin))];
            counter!("kube_lockfree_triggers_total", &labels).increment(count);
        }
    }
}

#[cfg(not(feature = "metrics"))]
mod disabled {
    use crate::observe::{cause::Causes, stats::Stats};
    use futures::{StreamExt, stream, stream::BoxStream};
    use std::sync::Arc;

    pub(crate) fn ticks() -> BoxStream<'static, ()> {
        stream::pending().boxed()
    }

    pub(crate) fn watches(_: &Arc<str>, _: &Stats, _: &Stats, _: bool) {}

    pub(crate) fn edges(_: &Arc<str>, _: usize) {}

    pub(crate) fn triggers<'a>(_: &Arc<str>, _: impl Iterator<Item = &'a Causes>) {}
}
