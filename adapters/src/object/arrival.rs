//! An object on its way from a watch to a ledger, which decodes it only if it is news.

use super::{
    Watchable,
    identity::{identity_in, key_in},
    kind::KindFix,
    raw::{LAST_APPLIED, Raw},
};
use crate::error;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kube::{Resource, core::ObjectMeta};
use kube_lockfree_core::{
    Error, KeyRef,
    ledger::{Identity, Incoming, Record},
};
use kube_runtime::watcher::Event;
use serde::{Deserialize, de};
use std::{
    collections::BTreeMap,
    panic::{AssertUnwindSafe, catch_unwind},
    sync::Arc,
};

#[derive(Clone)]
pub(crate) enum Arrival<K> {
    /// From a caller's stream.
    Decoded(Box<K>),
    Raw(Raw, Arc<Decoder<K>>),
}

/// Decodes the objects of one watch.
pub(crate) struct Decoder<K> {
    origin: Arc<str>,
    kind: KindFix<K>,
}

impl<K: Watchable> Decoder<K> {
    pub(crate) fn new(origin: &Arc<str>, dyntype: &K::DynamicType) -> Self {
        Self { origin: Arc::clone(origin), kind: KindFix::new(dyntype) }
    }
}

/// What is known of an object that does not deserialize, or on which a transform has failed.
pub(crate) struct Undecodable {
    /// Its identity, and its labels and owners if they could be read.
    pub(crate) meta: ObjectMeta,
    pub(crate) has_labels_and_owners: bool,
    pub(crate) error: Error,
}

impl<K> Arrival<K> {
    pub(crate) fn decoded(object: K) -> Self {
        Self::Decoded(Box::new(object))
    }

    /// The length of its JSON, or a guess at it.
    pub(crate) fn size(&self) -> usize {
        match self {
            Self::Decoded(_) => 4096,
            Self::Raw(raw, _) => raw.json().len(),
        }
    }
}

impl<K: Watchable> Arrival<K> {
    pub(crate) fn decode(self) -> Result<K, Arc<Undecodable>> {
        match self {
            Self::Decoded(object) => Ok(*object),
            Self::Raw(mut raw, decoder) => {
                let decoded = catch_unwind(AssertUnwindSafe(|| decoder.kind.decode(&mut raw)));
                decoded.unwrap_or_else(|_| Err(de::Error::custom("it panicked"))).map_err(|cause| {
                    Arc::new(Undecodable::new(&raw, error::undecodable(&decoder.origin, raw.key(), &cause)))
                })
            }
        }
    }

    /// What is kept of it if `error` keeps it out of the cache.
    pub(crate) fn undecodable(&self, error: Error) -> Undecodable {
        match self {
            Self::Raw(raw, _) => Undecodable::new(raw, error),
            Self::Decoded(object) => {
                // Annotations may hold a copy of what a transform was meant to remove.
                let meta = ObjectMeta { annotations: None, managed_fields: None, ..object.meta().clone() };
                Undecodable { meta, has_labels_and_owners: true, error }
            }
        }
    }

    /// Drops `managedFields` and kubectl's copy of the object.
    pub(crate) fn strip_apply_metadata(&mut self) {
        match self {
            Self::Decoded(object) => {
                let meta = object.meta_mut();
                meta.managed_fields = None;
                meta.annotations.take_if(|all| all.remove(LAST_APPLIED).is_some() && all.is_empty());
            }
            Self::Raw(raw, _) => raw.strip_apply_metadata(),
        }
    }
}

impl Undecodable {
    fn new(raw: &Raw, error: Error) -> Self {
        #[derive(Deserialize)]
        struct Object {
            metadata: Selectable,
        }

        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Selectable {
            labels: Option<BTreeMap<String, String>>,
            owner_references: Option<Vec<OwnerReference>>,
        }

        let (mut meta, object) = (ObjectMeta::default(), serde_json::from_str(raw.json()));
        let (KeyRef { namespace, name }, Identity { uid, version, .. }) = (raw.key(), raw.identity());
        [meta.namespace, meta.name, meta.uid, meta.resource_version] =
            [namespace, name, uid, version].map(|text| (!text.is_empty()).then(|| text.into()));
        let has_labels_and_owners = object.is_ok();
        if let Ok(Object { metadata }) = object {
            (meta.labels, meta.owner_references) = (metadata.labels, metadata.owner_references);
        }
        Self { meta, has_labels_and_owners, error }
    }
}

impl Incoming for Undecodable {
    fn key(&self) -> KeyRef<'_> {
        key_in(&self.meta).unwrap_or_default()
    }

    fn identity(&self) -> Identity<'_> {
        identity_in(&self.meta)
    }
}

impl<K: Resource> Incoming for Arrival<K> {
    fn key(&self) -> KeyRef<'_> {
        match self {
            Self::Decoded(object) => key_in(object.meta()).unwrap_or_default(),
            Self::Raw(raw, _) => raw.key(),
        }
    }

    fn identity(&self) -> Identity<'_> {
        match self {
            Self::Decoded(object) => identity_in(object.meta()),
            Self::Raw(raw, _) => raw.identity(),
        }
    }
}

/// Fails for an object that has no name.
pub(crate) fn record_of<O, K: Resource>(
    event: Event<O>,
    origin: &Arc<str>,
    arrival: impl FnOnce(O) -> Arrival<K>,
) -> Result<Record<Arrival<K>>, Error> {
    let named = |object: O| {
        Some(arrival(object)).filter(|it| !it.key().name.is_empty()).ok_or_else(|| error::unnamed(origin))
    };
    match event {
        Event::Init => Ok(Record::Init),
        Event::InitApply(object) => named(object).map(Record::InitApply),
        Event::InitDone => Ok(Record::InitDone),
        Event::Apply(object) => named(object).map(Record::Apply),
        Event::Delete(object) => named(object).map(Record::Delete),
    }
}
