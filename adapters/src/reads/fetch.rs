//! Tracked reads of an on-demand cache.

use super::Reads;
use crate::{
    error::{Error, ErrorKind},
    object::Watchable,
    on_demand::OnDemandCache,
    query::Query,
};
use futures::{TryStreamExt, future::ready, stream::FuturesUnordered};
use kube::core::PartialObjectMeta;
use std::sync::Arc;

impl Reads {
    /// As [`Reads::get`], but it fetches the object unless that is held at the watched version.
    ///
    /// The object is never older than the cache's metadata. A name that does not exist costs no request. It waits
    /// for the fetch, which has 30 s once it is its [turn](crate::OnDemandBuilder::fetch_limit).
    ///
    /// # Errors
    /// As for [`Reads::get`], and the error of a failed fetch: [`Forbidden`](ErrorKind::Forbidden) if the right to
    /// `get` is missing. The cache keeps trying, and the reconcile is triggered again once it succeeds.
    pub async fn get_on_demand<Input: Watchable>(
        &self,
        cache: &OnDemandCache<Input>,
        namespace: &str,
        name: &str,
    ) -> Result<Option<Arc<Input>>, Error> {
        let Some(watched) = self.get(cache.metadata(), namespace, name).await? else { return Ok(None) };
        cache.whole(&watched, |lease| self.keep(lease)).await
    }

    /// As [`Reads::list`], but it selects by metadata and then fetches each object, as [`Reads::get_on_demand`] does.
    ///
    /// # Errors
    /// As for [`Reads::list`] and [`Reads::get_on_demand`]. It never leaves out an object that it could not fetch.
    pub async fn list_on_demand<Input: Watchable>(
        &self,
        cache: &OnDemandCache<Input>,
        query: &Query<PartialObjectMeta<Input>>,
    ) -> Result<Vec<Arc<Input>>, Error> {
        let whole = |watched: Arc<PartialObjectMeta<Input>>| async move {
            match cache.whole(&watched, |lease| self.keep(lease)).await {
                Err(error) if query.skips_undecodable && error.kind() == ErrorKind::Undecodable => Ok(None),
                // A later state may have left the query.
                outcome => Ok(outcome?.filter(|object| {
                    object.meta().resource_version == watched.metadata.resource_version
                        || query.admits(&**object)
                })),
            }
        };
        let objects =
            FuturesUnordered::from_iter(self.list(cache.metadata(), query).await?.into_iter().map(whole));
        objects.try_filter_map(|object| ready(Ok(object))).try_collect().await
    }
}
