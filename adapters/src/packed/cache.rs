//! What a cache of packed objects can do with plain ones.

use super::{Packed, memo::Question};
use crate::{
    cache::{Cache, CacheBuilder},
    object::{Watchable, unpacking},
};
use kube_lockfree_core::{Error, Index};
use serde::Serialize;
use std::{hash::Hash, time::Duration};

impl<K: Watchable> CacheBuilder<Packed<K>> {
    /// As [`CacheBuilder::transform`], on the whole object. Only the result is stored.
    ///
    /// Each call costs a decode and an encode of each new state, so make all edits in one. What `K` does not
    /// serialize is lost. An object that is no valid `K` counts as one that does not deserialize.
    pub fn transform_unpacked(self, transform: impl Fn(&mut K) + Send + Sync + 'static) -> Self
    where
        K: Serialize,
    {
        self.transform(move |packed| {
            let edited = packed.unpack().and_then(|mut object| {
                transform(&mut object);
                Packed::pack(&object)
            });
            match edited {
                Ok(edited) => *packed = edited,
                Err(error) => unpacking::report(&error, |_: &Packed<K>| false),
            }
        })
    }
}

impl<K: Watchable> Cache<Packed<K>> {
    /// As [`Cache::add_index`], on the whole object. It costs one decode for each new state, and none for a query.
    ///
    /// An object that is no valid `K` counts as one that does not deserialize.
    ///
    /// ```
    /// # use k8s_openapi::api::core::v1::Pod;
    /// # use kube_lockfree::{Cache, Packed, Query};
    /// # fn index(pods: Cache<Packed<Pod>>) {
    /// let by_node = pods.add_index_unpacked(|pod| pod.spec.as_ref()?.node_name.clone());
    /// let on_node = pods.list(&Query::all().indexed(&by_node, "node-1"));
    /// # }
    /// ```
    #[must_use = "an index can only be queried through its handle"]
    pub fn add_index_unpacked<Keys>(
        &self,
        keys_of: impl Fn(&K) -> Keys + Send + Sync + 'static,
    ) -> Index<Packed<K>, Keys::Item>
    where
        Keys: IntoIterator<Item: Hash + Eq + Clone + Send + Sync + 'static>,
    {
        let question: Question<Result<Box<[Keys::Item]>, Error>> = Question::unique();
        self.objects().add_fallible_index(move |packed| {
            let keys = || Ok(keys_of(&unpacking::catching(|| packed.unpack())??).into_iter().collect());
            packed.index_keys.get_or_insert_with(&question, keys).clone()
        })
    }

    /// As [`Cache::wait_for_write`], for the response of an `Api<K>`.
    ///
    /// # Errors
    /// As for [`Cache::wait_for_write`].
    pub async fn wait_for_write_unpacked(&self, written: &K, patience: Duration) -> Result<(), Error> {
        self.wait_for_write_of(written, patience).await
    }

    /// As [`Cache::wait_for_delete`], for an object that was unpacked or came from an `Api<K>`.
    ///
    /// # Errors
    /// As for [`Cache::wait_for_write`].
    pub async fn wait_for_delete_unpacked(&self, deleted: &K, patience: Duration) -> Result<(), Error> {
        self.wait_for_delete_of(deleted, patience).await
    }
}
