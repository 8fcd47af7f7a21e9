//! Joins a builder's sources into kube's `Controller`.

use super::{ControllerBuilder, dispatch::Dispatcher, store::StoreHook, wait_until_ready};
use crate::{error::Error, object::Watchable};
use futures::{
    FutureExt, Stream, StreamExt, TryFutureExt,
    channel::oneshot,
    future::{ready, try_join, try_join_all},
    stream,
};
use kube::core::Status;
use kube_runtime::{Controller, watcher};

pub(super) fn assemble<K: Watchable>(builder: ControllerBuilder<K>) -> Controller<K> {
    let cache = &builder.cache;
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
    let requests = open(builder).try_flatten_stream().filter_map(move |request| {
        ready(request.map_err(|error| report.take().map(|report| report.send(error))).ok())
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
async fn open<K: Watchable>(builder: ControllerBuilder<K>) -> Result<Dispatcher<K>, Error> {
    let ControllerBuilder { cache, inputs, tracked, .. } = builder;
    let (inputs, ()) = try_join(try_join_all(inputs), wait_until_ready(cache.name(), &cache)).await?;
    cache.activate_hook().await?;
    Ok(Dispatcher::new(cache, inputs, tracked))
}
