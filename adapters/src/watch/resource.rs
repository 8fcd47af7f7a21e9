//! The resource type that our kube watchers run on.

use crate::object::Raw;
use kube::{
    Resource,
    core::{DynamicResourceScope, ObjectMeta},
};
use kube_lockfree_core::ledger::Incoming;
use kube_runtime::watcher::Event;
use serde::Deserialize;
use std::{borrow::Cow, marker::PhantomData};

/// A raw `K`, with the one field of its metadata that a watcher reads.
#[derive(Clone, derive_more::Debug, Deserialize)]
#[debug("RawResource")]
#[serde(from = "Raw", bound = "")]
pub(super) struct RawResource<K> {
    raw: Raw,
    meta: Box<ObjectMeta>,
    kind: PhantomData<fn() -> K>,
}

impl<K> From<Raw> for RawResource<K> {
    fn from(raw: Raw) -> Self {
        let resource_version = Some(raw.identity().version).filter(|it| !it.is_empty()).map(Into::into);
        Self {
            raw,
            meta: Box::new(ObjectMeta { resource_version, ..ObjectMeta::default() }),
            kind: PhantomData,
        }
    }
}

pub(super) fn into_raw<K>(event: Event<RawResource<K>>) -> Event<Raw> {
    match event {
        Event::Init => Event::Init,
        Event::InitApply(object) => Event::InitApply(object.raw),
        Event::InitDone => Event::InitDone,
        Event::Apply(object) => Event::Apply(object.raw),
        Event::Delete(object) => Event::Delete(object.raw),
    }
}

/// kube's watcher needs only the URL, which stands in for the dynamic type.
impl<K: Resource> Resource for RawResource<K> {
    type DynamicType = String;
    type Scope = DynamicResourceScope;

    fn url_path(url: &String, _: Option<&str>) -> String {
        url.clone()
    }

    fn metadata_api() -> bool {
        K::metadata_api()
    }

    fn kind(_: &String) -> Cow<'_, str> {
        Cow::default()
    }

    fn group(_: &String) -> Cow<'_, str> {
        Cow::default()
    }

    fn version(_: &String) -> Cow<'_, str> {
        Cow::default()
    }

    fn plural(_: &String) -> Cow<'_, str> {
        Cow::default()
    }

    fn meta(&self) -> &ObjectMeta {
        &self.meta
    }

    fn meta_mut(&mut self) -> &mut ObjectMeta {
        &mut self.meta
    }
}
