//! Translates a kube object into what the core knows of it: a key, an identity and terms.

mod arrival;
mod identity;
mod kind;
mod raw;
mod stored;
mod terms;
mod text;

pub(crate) use arrival::{Arrival, Decoder, Undecodable, record_of};
pub(crate) use identity::{Brief, identity_of, key_of, resource_term, state_of, uid_term, version_of};
pub use kind::restore_kind;
pub(crate) use kind::scope_of;
pub(crate) use raw::Raw;
pub(crate) use stored::{Fingerprint, Stored};
pub(crate) use terms::{Fact, built_in_terms, label_terms};
#[cfg(feature = "packed")]
pub(crate) use text::Text;

use serde::de::DeserializeOwned;
use std::{fmt::Debug, hash::Hash};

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
