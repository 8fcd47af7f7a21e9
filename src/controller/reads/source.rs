//! What a reconcile can read.

use super::Reads;
use crate::{
    Error,
    collection::{Collection, Items},
    table::Query,
};

/// What a reconcile can [read](Reads): any [`Collection`], or an on-demand cache, which has a collection of metadata and
/// fetches the objects that are found in it.
pub trait Source: Send + Sync {
    /// What is looked up and followed.
    type Collection: Collection;
    /// What a read gives for a row.
    type Output;
    /// What a list gives for a row.
    type Item;

    /// Its collection.
    fn collection(&self) -> &Self::Collection;

    /// Turns what a read has found in the collection into its result.
    fn load(
        &self,
        reads: &Reads,
        found: <Self::Collection as Collection>::Output,
    ) -> impl Future<Output = Result<Option<Self::Output>, Error>> + Send;

    /// The same for a list.
    fn load_all(
        &self,
        reads: &Reads,
        query: &Query<<Self::Collection as Collection>::Value>,
        found: Items<Self::Collection>,
    ) -> impl Future<Output = Result<Vec<Self::Item>, Error>> + Send;
}

impl<C: Collection> Source for C {
    type Collection = C;
    type Output = C::Output;
    type Item = C::Item<C::Output>;

    fn collection(&self) -> &C {
        self
    }

    async fn load(&self, _: &Reads, found: C::Output) -> Result<Option<C::Output>, Error> {
        Ok(Some(found))
    }

    async fn load_all(&self, _: &Reads, _: &Query<C::Value>, found: Items<C>) -> Result<Items<C>, Error> {
        Ok(found)
    }
}
