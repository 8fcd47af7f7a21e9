//! Translates a kube object into what the core knows of it: a key and an identity.

mod arrival;
mod identity;
mod kind;
mod raw;
mod stored;
mod text;
pub(crate) mod unpacking;

pub(crate) use arrival::{Arrival, Decoder, Undecodable, record_of};
pub(crate) use identity::{brief, identity_of, key_of, resource_term, state_of, version_of};
pub use kind::restore_kind;
pub(crate) use kind::scope_of;
pub(crate) use raw::Raw;
pub(crate) use stored::{Fingerprint, Stored};
#[cfg(feature = "packed")]
pub(crate) use text::Text;

use kube_lockfree_core::{
    ObjectKey,
    table::{Table, TableSnapshot},
};
use serde::de::DeserializeOwned;
use std::{fmt::Debug, hash::Hash, sync::Arc};

pub(crate) type Objects<K> = Table<ObjectKey, Arc<K>, K>;
pub(crate) type Contents<K> = TableSnapshot<ObjectKey, Arc<K>, K>;

/// Shorthand for the bounds that a cache puts on a resource. Every such type implements it.
pub trait Watchable:
    kube::Resource<DynamicType: Clone + Debug + Eq + Hash>
    + Clone
    + Debug
    + DeserializeOwned
    + Send
    + Sync
    + 'static
{
}

impl<K> Watchable for K where
    K: kube::Resource<DynamicType: Clone + Debug + Eq + Hash>
        + Clone
        + Debug
        + DeserializeOwned
        + Send
        + Sync
        + 'static
{
}
