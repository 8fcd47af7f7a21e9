//! Objects that are kept compressed.

mod cache;
mod codec;
mod memo;
mod split;

use crate::{
    error,
    object::{brief, key_of, unpacking},
};
use codec::{Compressed, Dictionary};
use kube::{Resource, core::ObjectMeta};
use kube_lockfree_core::Error;
use memo::Memo;
use serde::{Serialize, Serializer, de::DeserializeOwned, ser};
use std::{any::type_name, borrow::Cow, fmt, marker::PhantomData};

/// A `K` whose metadata is decoded, and whose `managedFields` and other fields are compressed JSON.
///
/// It is a resource like any other, so a `Cache<Packed<Pod>>` serves queries, tracked reads, filters and
/// controllers. Whatever needs more than the metadata calls [`unpack`](Self::unpack). Needs the feature `packed`.
///
/// ```
/// # use k8s_openapi::api::core::v1::Pod;
/// # use kube::{Api, Client, runtime::watcher};
/// use kube_lockfree::{Cache, Error, Packed, Query};
///
/// # async fn read(client: Client) -> Result<(), Error> {
/// let pods: Cache<Packed<Pod>> = Cache::watch(Api::all(client), watcher::Config::default());
/// pods.ready().await?;
/// for packed in pods.list(&Query::all().in_namespace("prod")) {
///     let pod: Pod = packed.unpack()?;
/// }
/// # Ok(())
/// # }
/// ```
///
/// A cache decodes no more than the metadata. If the rest of an object is no valid `K`, the first `unpack` finds that
/// out, and from then on the cache treats it as any object that does not deserialize.
///
/// `meta()` lacks `managedFields`. `meta_mut()` unpacks them, so that they can be edited too, and a clone has
/// them packed again. `Debug` shows the name and version.
pub struct Packed<K> {
    metadata: ObjectMeta,
    /// Never there while `metadata` has its own.
    managed_fields: Option<Compressed>,
    /// The object's other members, each after a comma. An error if an edit could not be made.
    rest: Result<Compressed, Error>,
    index_keys: Memo,
    kind: PhantomData<fn() -> K>,
}

impl<K: Resource> Packed<K> {
    /// Packs what `object` serializes to.
    ///
    /// # Errors
    /// [`ErrorKind::Undecodable`](crate::ErrorKind::Undecodable) if that fails, or is no JSON object.
    pub fn pack(object: &K) -> Result<Self, Error>
    where
        K: Serialize,
    {
        let packed = serde_json::to_string(object).and_then(|json| serde_json::from_str(&json));
        packed.map_err(|cause| undecodable::<K>(object, &cause))
    }

    /// Decodes the whole object, which each call does anew.
    ///
    /// # Errors
    /// [`ErrorKind::Undecodable`](crate::ErrorKind::Undecodable) if it is no valid `K`.
    pub fn unpack(&self) -> Result<K, Error>
    where
        K: DeserializeOwned + 'static,
    {
        self.decode().inspect_err(|error| {
            unpacking::report(error, |held: &Self| held.metadata == self.metadata && held.rest == self.rest);
        })
    }

    fn decode(&self) -> Result<K, Error>
    where
        K: DeserializeOwned,
    {
        let rest = self.rest.as_ref().map_err(Error::clone)?;
        let object = self.json(rest).and_then(|json| serde_json::from_slice(&json));
        let mut object: K = object.map_err(|cause| undecodable::<K>(self, &cause))?;
        // Serializing rounds these to seconds.
        object.meta_mut().creation_timestamp.clone_from(&self.metadata.creation_timestamp);
        object.meta_mut().deletion_timestamp.clone_from(&self.metadata.deletion_timestamp);
        Ok(object)
    }

    fn json(&self, rest: &Compressed) -> serde_json::Result<Vec<u8>> {
        let mut json: Vec<u8> = br#"{"metadata":"#.into();
        serde_json::to_writer(&mut json, &self.metadata)?;
        if let Some(managed_fields) = &self.managed_fields {
            json.pop();
            json.extend(json.last().is_some_and(|last| *last != b'{').then_some(b','));
            json.extend(br#""managedFields":"#);
            json.extend(managed_fields.decompress(Dictionary::MANAGED_FIELDS)?);
            json.push(b'}');
        }
        json.extend(rest.decompress(Dictionary::OBJECTS)?);
        json.push(b'}');
        Ok(json)
    }

    /// Keeps only the metadata and `error`, so that nothing stays which an edit was meant to remove.
    fn spoil(&mut self, error: Error) {
        (self.managed_fields, self.rest, self.index_keys) = (None, Err(error), Memo::default());
    }
}

fn undecodable<K>(object: &impl Resource, cause: &serde_json::Error) -> Error {
    error::undecodable(&type_name::<K>().into(), key_of(object).unwrap_or_default(), cause)
}

impl<K: Resource> Resource for Packed<K> {
    type DynamicType = K::DynamicType;
    type Scope = K::Scope;

    fn kind(dyntype: &K::DynamicType) -> Cow<'_, str> {
        K::kind(dyntype)
    }

    fn group(dyntype: &K::DynamicType) -> Cow<'_, str> {
        K::group(dyntype)
    }

    fn version(dyntype: &K::DynamicType) -> Cow<'_, str> {
        K::version(dyntype)
    }

    fn api_version(dyntype: &K::DynamicType) -> Cow<'_, str> {
        K::api_version(dyntype)
    }

    fn plural(dyntype: &K::DynamicType) -> Cow<'_, str> {
        K::plural(dyntype)
    }

    fn metadata_api() -> bool {
        K::metadata_api()
    }

    fn url_path(dyntype: &K::DynamicType, namespace: Option<&str>) -> String {
        K::url_path(dyntype, namespace)
    }

    fn meta(&self) -> &ObjectMeta {
        &self.metadata
    }

    fn meta_mut(&mut self) -> &mut ObjectMeta {
        self.index_keys = Memo::default();
        if let Some(packed) = self.managed_fields.take() {
            match packed.decompress(Dictionary::MANAGED_FIELDS).and_then(|json| serde_json::from_slice(&json))
            {
                Ok(managed_fields) => self.metadata.managed_fields = managed_fields,
                Err(cause) => self.spoil(undecodable::<K>(self, &cause)),
            }
        }
        &mut self.metadata
    }
}

/// A cache stores a clone of what its transforms leave, so this is where `managedFields` are packed again.
impl<K> Clone for Packed<K> {
    fn clone(&self) -> Self {
        let (mut metadata, mut managed_fields) = (self.metadata.clone(), self.managed_fields.clone());
        if let Some(Ok(json)) = metadata.managed_fields.as_ref().map(serde_json::to_string) {
            managed_fields = Some(Compressed::new(&json, Dictionary::MANAGED_FIELDS));
            metadata.managed_fields = None;
        }
        Self {
            metadata,
            managed_fields,
            rest: self.rest.clone(),
            index_keys: self.index_keys.clone(),
            ..*self
        }
    }
}

/// As the `K` that it unpacks to.
impl<K: Resource + DeserializeOwned + Serialize + 'static> Serialize for Packed<K> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.unpack().map_err(ser::Error::custom)?.serialize(serializer)
    }
}

impl<K: Resource> fmt::Debug for Packed<K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Packed({})", brief(self))
    }
}
