//! Joins a builder's sources into kube's `Controller`.

use super::{ControllerBuilder, store::StoreHook, wait_until_ready};
use crate::{
    cache::{Cache, Update},
    error::Error,
    object::Watchable,
    observe::export,
    reads::{Tracker, Trigger, Triggers},
};
use futures::{
    FutureExt, Stream, StreamExt,
    channel::oneshot,
    future::{ready, try_join, try_join_all},
    stream::{self, BoxStream},
};
use kube::core::Status;
use kube_lockfree_core::ledger::ObjectKey;
use kube_runtime::{Controller, reflector::ObjectRef, watcher};
use std::sync::Arc;

pub(super) fn assemble<K: Watchable>(builder: ControllerBuilder<K>) -> Controller<K> {
    let (cache, tracker) = (builder.cache.clone(), builder.tracker());
    let dyntype = cache.dyntype().clone();
    let make_store = || {
        let hook = StoreHook::new(dyntype.clone());
        (hook.store.clone(), Box::new(hook) as _)
    };
    let store = cache.store(make_store).clone();
    // A first list makes the store ready, which must wait if there are other caches to wait for.
    if builder.inputs.is_empty() {
        cache.offer_first_list();
    }
    let (report, failure) = oneshot::channel::<Error>();
    let mut report = Some(report);
    let requests = stream::once(open(builder))
        .flat_map(|opened| opened.unwrap_or_else(|error| stream::iter([Trigger::Stop(error)]).boxed()))
        .flat_map(move |trigger| {
            if let Trigger::Stop(error) = &trigger
                && let Some(report) = report.take()
            {
                report.send(error.clone()).ok();
            }
            let (owners, requests) =
                if report.is_some() { resolve(&cache, trigger) } else { Default::default() };
            tracker.on_requests(owners);
            stream::iter(requests)
        });
    let (shut_down, is_shut_down) = oneshot::channel::<()>();
    Controller::for_stream_with(last_error(failure, shut_down), store, dyntype)
        .reconcile_on(requests)
        .graceful_shutdown_on(is_shut_down.map(drop))
}

/// Yields the error that stopped a cache, and then shuts the controller down.
fn last_error<K>(
    failure: oneshot::Receiver<Error>,
    shut_down: oneshot::Sender<()>,
) -> impl Stream<Item = watcher::Result<K>> {
    let as_watcher_error = |error: Error| {
        Err(watcher::Error::WatchError(Status::failure(&error.to_string(), "CacheStopped").boxed()))
    };
    let error = failure.map(move |failure| failure.ok().map(as_watcher_error)).into_stream();
    error.chain(stream::once(async move { shut_down.send(()).ok().and(None) })).filter_map(ready)
}

/// Waits for every cache, and subscribes to the inputs before anything is reconciled.
async fn open<K: Watchable>(builder: ControllerBuilder<K>) -> Result<BoxStream<'static, Trigger>, Error> {
    let ControllerBuilder { cache, inputs, tracker, tracked } = builder;
    let (inputs, ()) = try_join(try_join_all(inputs), wait_until_ready(cache.name(), &cache)).await?;
    cache.activate_hook().await?;
    let fixed = inputs.into_iter().chain([own_triggers(&cache, tracker.clone())]);
    let tracked = tracked.into_stream().map(|triggers| triggers.0);
    let edges = EdgesGauge(Arc::clone(cache.name()));
    let exports = export::ticks().filter_map(move |()| {
        edges.set(tracker.edges());
        ready(None)
    });
    let sources = stream::iter(fixed.map(|triggers| triggers.0).chain([exports.boxed()])).chain(tracked);
    Ok(sources.flatten_unordered(None).boxed())
}

struct EdgesGauge(Arc<str>);

impl EdgesGauge {
    fn set(&self, edges: usize) {
        export::edges(&self.0, edges);
    }
}

impl Drop for EdgesGauge {
    fn drop(&mut self) {
        self.set(0);
    }
}

fn own_triggers<K: Watchable>(cache: &Cache<K>, tracker: Tracker<K>) -> Triggers {
    let triggers = cache.filtered_updates().filter_map(move |update| {
        tracker.on_owner_update(&update);
        ready(match update {
            Update::Initial(_) => Some(Trigger::Everything),
            // Whatever the filter says of the mended object, its requeues were lost while it was bad.
            Update::Upset(upset) => Some(Trigger::Objects(vec![upset.key.clone()])),
            other => Trigger::for_update(other, |changed| {
                changed.new_value().iter().map(|_| changed.key().clone()).collect()
            }),
        })
    });
    Triggers::new(cache.name(), triggers)
}

/// Names each object as the cache does. Otherwise a cluster-scoped one that is triggered with a
/// namespace would be reconciled twice at once. An absent or undecodable one triggers itself later.
fn resolve<K: Watchable>(cache: &Cache<K>, trigger: Trigger) -> (Vec<ObjectKey>, Vec<ObjectRef<K>>) {
    let request = |(key, object): (&ObjectKey, &Arc<K>)| {
        let mut reference = ObjectRef::new_with(key.as_key_ref().name, cache.dyntype().clone());
        reference.namespace.clone_from(&object.meta().namespace);
        (key.clone(), reference)
    };
    let undecodables = cache.undecodables().snapshot();
    let decodes = |(key, _): &(&ObjectKey, &Arc<K>)| undecodables.get(*key).is_none();
    cache.objects().read(|contents| match trigger {
        Trigger::Objects(keys) => {
            let find =
                |key: &ObjectKey| key.as_key_ref().candidates().find_map(|key| contents.get_key_value(&key));
            keys.iter().filter_map(find).filter(decodes).map(request).unzip()
        }
        Trigger::Everything => contents.iter().filter(decodes).map(request).unzip(),
        Trigger::Stop(_) => Default::default(),
    })
}
