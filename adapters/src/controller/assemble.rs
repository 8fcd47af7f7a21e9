//! Joins a builder's sources into kube's `Controller`.

use super::{ControllerBuilder, store::StoreHook};
use crate::{error::Error, object::Watchable};
use futures::{FutureExt, Stream, StreamExt, TryFutureExt, channel::oneshot, future::ready, stream};
use kube::core::Status;
use kube_runtime::{Controller, watcher};

pub(super) fn assemble<K: Watchable>(builder: ControllerBuilder<K>) -> Controller<K> {
    let cache = builder.cache.clone();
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
    let dispatcher = builder.open(async move { cache.activate_hook().await });
    let requests = dispatcher.try_flatten_stream().filter_map(move |request| {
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
