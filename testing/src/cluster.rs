//! The handle to a cluster, and the test's own reads and writes.

use crate::{
    Error, Reconcile, Request, Write,
    activity::Activity,
    answer::Faults,
    lock, manifest,
    server::{Failure, Key, Kind, Object, Server, goes_first, resource_of, view},
};
use kube::{Client, Resource, client::retry::RetryPolicy};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::Value;
use std::{
    mem,
    sync::{Arc, Mutex, MutexGuard},
};
use tower::{Layer, retry::RetryLayer};

/// An in-memory API server. Clones are handles to the same one. Each call takes a lock for a moment.
///
/// It is also a tower `Service`, so `Client::new(cluster.clone(), "default")` is a client with no retries, and you can
/// add your own layers.
#[derive(Clone, derive_more::Debug)]
#[debug("Cluster")]
pub struct Cluster(pub(crate) Arc<Shared>);

pub(crate) struct Shared {
    server: Mutex<Server>,
    pub(crate) faults: Mutex<Faults>,
    pub(crate) activity: Arc<Activity>,
}

impl Default for Cluster {
    fn default() -> Self {
        Self::new()
    }
}

impl Cluster {
    /// A cluster with nothing but the namespaces that every cluster has.
    #[must_use]
    pub fn new() -> Self {
        Self(Arc::new(Shared {
            server: Mutex::new(Server::new()),
            faults: Mutex::default(),
            activity: Arc::default(),
        }))
    }

    /// A cluster with the objects of a manifest.
    ///
    /// # Errors
    /// As for [`Self::apply_yaml`].
    pub fn from_yaml(manifest: &str) -> Result<Self, Error> {
        let cluster = Self::new();
        cluster.apply_yaml(manifest)?;
        Ok(cluster)
    }

    /// A client whose default namespace is `default`. It retries 429, 503 and 504, as kube's usual one does.
    ///
    /// # Panics
    /// Outside a Tokio runtime.
    #[must_use]
    pub fn client(&self) -> Client {
        Client::new(RetryLayer::new(RetryPolicy::server_retry()).layer(self.clone()), "default")
    }

    /// [Applies](Self::apply) each object of a manifest: its Namespaces and CRDs, and then the rest in their order.
    ///
    /// It reads what kubectl does: YAML documents or JSON objects one after another, of any kinds, and lists of them. A
    /// manifest may have 256 MiB, 128 levels of nesting, and aliases that stand for a million nodes.
    ///
    /// # Errors
    /// [`Error::Manifest`]. If the text cannot be read, nothing is applied. If an object is refused, those before it are.
    pub fn apply_yaml(&self, manifest: &str) -> Result<(), Error> {
        let mut entries = manifest::read(manifest)?;
        entries.sort_by_key(|entry| !goes_first(&entry.object));
        self.write(|server| {
            entries.into_iter().try_for_each(|manifest::Entry { object, place }| {
                server.apply_fixture(object).map_err(|failure| place.error(&failure.message))
            })
        })
    }

    /// Creates or changes an object, as `kubectl apply --server-side --force-conflicts` does. So a field that you leave
    /// out is removed if you gave it last time, and what the operator has added stays.
    ///
    /// It takes objects as they were saved from a cluster, too:
    ///
    /// - The status is applied as well. A new object keeps the UID, the generation and the times that it has.
    /// - A missing namespace is created, and an object that names none goes into `default`.
    /// - An owner that is not in the cluster counts as present, so that its dependents are not collected.
    /// - A custom kind with no CRD is served from now on: namespaced, with the status subresource and any fields.
    ///
    /// # Errors
    /// [`Error::Refused`] if it is invalid, or has a field that its kind does not.
    pub fn apply(&self, object: &impl Serialize) -> Result<(), Error> {
        let object = to_json(object)?;
        Ok(self.write(|server| server.apply_fixture(object))?)
    }

    /// Stores an object as it is, in place of any of that name, and returns it with its UID and its new version. Nothing
    /// is checked or filled in, so it can be one that an earlier version of its CRD let through, and that no longer
    /// deserializes. Kinds and namespaces are as for [`Self::apply`].
    ///
    /// # Errors
    /// [`Error::Refused`] if it lacks a kind or a name.
    pub fn store(&self, object: &impl Serialize) -> Result<Value, Error> {
        let object = to_json(object)?;
        Ok(self.write(|server| server.store_fixture(object))?)
    }

    /// Deletes an object as `kubectl delete` does. It stays for as long as it has finalizers, and its dependents go with it.
    ///
    /// # Errors
    /// [`Error::Refused`] if there is no such object.
    pub fn delete<K: Resource<DynamicType = ()>>(&self, namespace: &str, name: &str) -> Result<(), Error> {
        Ok(self.write(|server| {
            let kind = server
                .kind::<K>()
                .ok_or_else(|| Failure::new(404, format!("there is no {}", K::kind(&()))))?;
            server.delete_fixture(&kind, namespace, name)
        })?)
    }

    /// The object with this name. A cluster-scoped one is found under any namespace, such as `""`.
    ///
    /// # Panics
    /// If it does not deserialize as a `K`, or would have to be converted from another version.
    #[must_use]
    #[track_caller]
    pub fn get<K: Resource<DynamicType = ()> + DeserializeOwned>(
        &self,
        namespace: &str,
        name: &str,
    ) -> Option<K> {
        let server = self.server();
        let kind = server.kind::<K>()?;
        Some(decode(&kind, server.storage.get(&Key::new(&kind, namespace, name))?))
    }

    /// Every object of a kind, by namespace and name.
    ///
    /// # Panics
    /// As for [`Self::get`].
    #[must_use]
    pub fn list<K: Resource<DynamicType = ()> + DeserializeOwned>(&self) -> Vec<K> {
        let server = self.server();
        let Some(kind) = server.kind::<K>() else { return Vec::new() };
        server.storage.of_kind(&kind).map(|object| decode(&kind, object)).collect()
    }

    pub(crate) fn server(&self) -> MutexGuard<'_, Server> {
        lock(&self.0.server)
    }

    pub(crate) fn write<R>(&self, write: impl FnOnce(&mut Server) -> R) -> R {
        let mut server = self.server();
        let outcome = write(&mut server);
        server.collect_garbage();
        outcome
    }
}

/// What has happened.
impl Cluster {
    /// The writes of clients since the last call, oldest first. Those that failed or changed nothing are among them.
    #[must_use]
    pub fn take_writes(&self) -> Vec<Write> {
        mem::take(&mut lock(&self.0.activity.log).writes)
    }

    /// The reconciles that have ended since the last call, in that order. They are those of each `kube-lockfree`
    /// controller whose cache watches this cluster through an `Api`.
    #[must_use]
    pub fn take_reconciles(&self) -> Vec<Reconcile> {
        mem::take(&mut lock(&self.0.activity.log).reconciles)
    }

    /// Every request so far, oldest first. Their verbs and kinds are the rights that the operator needs.
    #[must_use]
    pub fn requests(&self) -> Vec<Request> {
        lock(&self.0.activity.log).requests.clone()
    }
}

impl Server {
    /// `K`'s version of its kind if that is served, and otherwise any.
    pub(crate) fn kind<K: Resource<DynamicType = ()>>(&self) -> Option<Arc<Kind>> {
        let served = self.kinds.by_name(&K::api_version(&()), &K::kind(&()));
        served.or_else(|| self.kinds.by_resource(&resource_of::<K>()))
    }
}

fn to_json(object: &impl Serialize) -> Result<Value, Failure> {
    serde_json::to_value(object).map_err(|_| Failure::new(400, "it does not serialize as JSON"))
}

/// The message leaves out serde's, which may quote a value.
#[track_caller]
fn decode<K: Resource<DynamicType = ()> + DeserializeOwned>(kind: &Kind, object: &Value) -> K {
    let (name, version) = (object.meta("name"), K::api_version(&()));
    let is_in_version = kind.is_served_as(&version, object);
    assert!(is_in_version, "the in-memory cluster cannot convert the {} {name:?} to {version}", kind.name);
    let Ok(object) = serde_json::from_value(view(kind, K::metadata_api(), object)) else {
        panic!("the {} {name:?} does not deserialize", kind.name);
    };
    object
}
