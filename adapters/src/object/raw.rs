//! An object as the server sent it. Reading one never fails, so one bad object cannot fail its neighbours.

use kube::{
    Resource,
    core::{DynamicResourceScope, ObjectMeta},
};
use kube_lockfree_core::DefaultHashBuilder;
use serde::{
    Deserialize, Deserializer,
    de::{self, IgnoredAny, MapAccess, Visitor},
};
use serde_json::{Value, value::RawValue};
use std::{borrow::Cow, fmt, hash::BuildHasher, marker::PhantomData, sync::LazyLock};

/// The JSON of a `K`, with the namespace, name, UID and version that could be read from it.
#[derive(Clone)]
pub(crate) struct Raw<K> {
    pub(super) json: String,
    pub(super) fingerprint: u64,
    meta: ObjectMeta,
    kind: PhantomData<fn() -> K>,
}

impl<K> Raw<K> {
    fn new(json: String) -> Self {
        let (meta, fingerprint) =
            serde_json::Deserializer::from_str(&json).deserialize_map(Fields).unwrap_or_default();
        Self { json, fingerprint, meta, kind: PhantomData }
    }
}

/// Reads an object's identity, and hashes its fields in any order.
struct Fields;

impl<'de> Visitor<'de> for Fields {
    type Value = (ObjectMeta, u64);

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut fields: A) -> Result<Self::Value, A::Error> {
        static HASHER: LazyLock<DefaultHashBuilder> = LazyLock::new(DefaultHashBuilder::default);
        let (mut meta, mut fingerprint) = (ObjectMeta::default(), 0_u64);
        while let Some((field, value)) = fields.next_entry::<&RawValue, &RawValue>()? {
            match field.get() {
                // An object has these in a watch event, and may lack them in a list.
                r#""kind""# | r#""apiVersion""# => continue,
                r#""metadata""# => meta = read_identity(value).unwrap_or_default(),
                _ => {}
            }
            fingerprint = fingerprint.wrapping_add(HASHER.hash_one((field.get(), value.get())));
        }
        Ok((meta, fingerprint))
    }
}

/// Each field is read by itself, so that a bad one leaves the others.
fn read_identity(metadata: &RawValue) -> serde_json::Result<ObjectMeta> {
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Identity<'a> {
        #[serde(borrow)]
        namespace: Option<&'a RawValue>,
        name: Option<&'a RawValue>,
        uid: Option<&'a RawValue>,
        resource_version: Option<&'a RawValue>,
    }

    let Identity { namespace, name, uid, resource_version } = serde_json::from_str(metadata.get())?;
    let [namespace, name, uid, resource_version] =
        [namespace, name, uid, resource_version].map(|value| serde_json::from_str(value?.get()).ok());
    Ok(ObjectMeta { namespace, name, uid, resource_version, ..ObjectMeta::default() })
}

/// Gets a value's text. `RawValue` would fail on a watch event whose object comes before its type, as serde
/// has parsed that object already.
struct Text;

impl<'de> Visitor<'de> for Text {
    type Value = String;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("JSON")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut raw: A) -> Result<String, A::Error> {
        raw.next_entry()?.map(|(IgnoredAny, text)| text).ok_or_else(|| de::Error::custom("no JSON"))
    }

    fn visit_newtype_struct<D: Deserializer<'de>>(self, parsed: D) -> Result<String, D::Error> {
        Ok(Value::deserialize(parsed)?.to_string())
    }
}

impl<'de, K> Deserialize<'de> for Raw<K> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        // serde_json answers this name with the text. If it ever stopped, objects would come parsed.
        deserializer.deserialize_newtype_struct("$serde_json::private::RawValue", Text).map(Self::new)
    }
}

/// kube's watcher needs only the URL, which stands in for the dynamic type.
impl<K: Resource> Resource for Raw<K> {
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

impl<K> fmt::Debug for Raw<K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Raw").finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use kube::core::WatchEvent;

    fn applied(event: &str) -> Raw<()> {
        let WatchEvent::Added(raw) = serde_json::from_str(event).unwrap() else { panic!("{event}") };
        raw
    }

    #[test]
    fn an_event_with_its_type_first_keeps_its_text_and_one_with_its_type_last_is_read_too() {
        let object = r#"{"metadata": {"name":"a"}}"#;
        assert_eq!(applied(&format!(r#"{{"type":"ADDED","object":{object}}}"#)).json, object);
        assert_eq!(applied(&format!(r#"{{"object":{object},"type":"ADDED"}}"#)).meta.name.unwrap(), "a");
    }

    #[test]
    fn a_fingerprint_ignores_the_kind_and_nothing_else() {
        let fingerprint = |json: &str| Raw::<()>::new(json.into()).fingerprint;
        let listed = fingerprint(r#"{"data":{},"metadata":{}}"#);
        assert_eq!(listed, fingerprint(r#"{"apiVersion":"v1","data":{},"kind":"Secret","metadata":{}}"#));
        assert_ne!(listed, fingerprint(r#"{"data":{"kind":""},"metadata":{}}"#));
        assert_ne!(listed, fingerprint(r#"{"spec":{},"metadata":{}}"#));
    }

    #[test]
    fn any_json_is_read_with_as_much_identity_as_it_has() {
        for json in ["null", "7", "[]", r#"{"metadata":null}"#, r#"{"metadata":{"name":7}}"#] {
            assert_eq!(serde_json::from_str::<Raw<()>>(json).unwrap().meta, ObjectMeta::default());
        }
        let raw = Raw::<()>::new(r#"{"metadata":{"uid":{},"labels":7,"name":"\u0061"}}"#.into());
        assert_eq!(raw.meta, ObjectMeta { name: Some("a".into()), ..ObjectMeta::default() });
    }
}
