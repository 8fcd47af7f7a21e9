//! Gives objects the `apiVersion` and `kind` of the watch that brought them.

use super::{Watchable, raw::Raw};
use futures::{Stream, TryStreamExt};
use kube::core::{DynamicObject, TypeMeta};
use kube_lockfree_core::{EventSource, Scope, source};
use kube_runtime::watcher;
use std::any::Any;

/// Restores `apiVersion` and `kind` on a plain watcher's dynamic and metadata-only objects.
///
/// Listed built-in `DynamicObject`s carry no kind, and metadata-only objects say
/// `PartialObjectMetadata`. [`Cache`](crate::Cache) and [`DynamicWatches`](crate::DynamicWatches) do
/// this by themselves. `dyntype` is `&()` for a typed resource.
pub fn restore_kind<K, S>(
    events: S,
    dyntype: &K::DynamicType,
) -> impl EventSource<Event = watcher::Event<K>, Error = watcher::Error> + use<K, S>
where
    K: Watchable,
    S: Stream<Item = watcher::Result<watcher::Event<K>>>,
{
    let kind = KindFix::<K>::new(dyntype);
    let events = events.map_ok(move |event| event.modify(|object| kind.apply(object)));
    source::named(scope_of::<K>(dyntype).to_string(), events)
}

pub(crate) fn scope_of<K: Watchable>(dyntype: &K::DynamicType) -> Scope {
    Scope::new(&K::group(dyntype), &K::kind(dyntype))
}

pub(super) struct KindFix<K> {
    types: TypeMeta,
    /// No trait reaches the `types` of a `PartialObjectMeta<_>`, so its metadata moves into a copy of this.
    blank: Option<K>,
    /// As JSON fields, if the kind is chosen at run time. A packed object can be given them only as text.
    fields: Option<String>,
}

impl<K: Watchable> KindFix<K> {
    pub(super) fn new(dyntype: &K::DynamicType) -> Self {
        let types = TypeMeta { api_version: K::api_version(dyntype).into(), kind: K::kind(dyntype).into() };
        let blank =
            serde_json::json!({ "apiVersion": types.api_version, "kind": types.kind, "metadata": {} });
        let fields = (size_of::<K::DynamicType>() > 0)
            .then(|| format!(r#""apiVersion":{},"kind":{},"#, blank["apiVersion"], blank["kind"]));
        Self { blank: K::metadata_api().then(|| serde_json::from_value(blank).ok()).flatten(), types, fields }
    }

    pub(super) fn decode(&self, raw: &mut Raw) -> serde_json::Result<K> {
        self.fields.iter().for_each(|fields| raw.add_kind(fields));
        let mut object = serde_json::from_str(raw.json())?;
        self.apply(&mut object);
        Ok(object)
    }

    fn apply(&self, object: &mut K) {
        if let Some(blank) = &self.blank {
            let meta = std::mem::take(object.meta_mut());
            object.clone_from(blank);
            *object.meta_mut() = meta;
        } else if let Some(dynamic) = (object as &mut dyn Any).downcast_mut::<DynamicObject>() {
            dynamic.types = Some(self.types.clone());
        }
    }
}
