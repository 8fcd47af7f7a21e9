//! The example operator's objects on a real server: seeding them, churning them and checking them.

use crate::{ControlPlane, control_plane::apply};
use anyhow::{Result, ensure};
use fastrand::Rng;
use futures::{StreamExt, TryStreamExt, stream};
use indicatif::{ProgressBar, ProgressStyle};
use k8s_openapi::{
    api::core::v1::{ConfigMap, Secret},
    apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition,
};
use kube::{
    Api, Client, ResourceExt,
    api::{ApiResource, DeleteParams, DynamicObject, GroupVersionKind, ListParams},
};
use serde_json::{Value, json};
use std::{
    collections::{BTreeSet, HashMap},
    path::Path,
    process::Command,
};

const CRD: &str = "apps.example.com";
const CONCURRENT_WRITES: usize = 32;

/// How large a fleet is.
#[derive(Clone, Copy, Debug)]
pub struct Size {
    /// Namespaces, over which the objects are spread evenly.
    pub namespaces: usize,
    /// Apps, and as many Secrets and ConfigMaps.
    pub apps: usize,
}

impl Size {
    /// Enough for lists of several pages.
    pub const DEFAULT: Self = Self { namespaces: 60, apps: 1200 };
    /// The namespaces of carvel-dev/kapp-controller#1812.
    pub const FULL: Self = Self { namespaces: 1680, apps: 10_000 };
}

/// The kinds in a fleet.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    /// The operator's own resource.
    App,
    /// An input.
    Secret,
    /// An input.
    ConfigMap,
}

impl Kind {
    /// All three.
    pub const ALL: [Self; 3] = [Self::Secret, Self::ConfigMap, Self::App];

    fn resource(self) -> ApiResource {
        match self {
            Self::App => ApiResource::from_gvk(&GroupVersionKind::gvk("example.com", "v1", "App")),
            Self::Secret => ApiResource::erase::<Secret>(&()),
            Self::ConfigMap => ApiResource::erase::<ConfigMap>(&()),
        }
    }
}

/// Numbered Apps, Secrets and ConfigMaps. Each App names the Secret and ConfigMap of its own number,
/// and one more Secret, usually in another namespace.
#[derive(Clone)]
#[expect(missing_debug_implementations, reason = "kube's client has none")]
pub struct Fleet {
    client: Client,
    /// The size that it was seeded at.
    pub size: Size,
}

impl Fleet {
    /// A fleet that has yet to be seeded.
    pub fn new(client: Client, size: Size) -> Self {
        Self { client, size }
    }

    /// Installs the CRD that `operator --print-crd` prints, and waits until it is served.
    ///
    /// Its schema is made a little laxer than the operator's type, for [`Self::spoil`].
    pub async fn install_crd(&self, operator: &Path) -> Result<()> {
        let printed = Command::new(operator).arg("--print-crd").output()?;
        ensure!(printed.status.success(), "--print-crd failed");
        let crds: Api<CustomResourceDefinition> = Api::all(self.client.clone());
        let mut crd: Value = serde_json::from_slice(&printed.stdout)?;
        let spec = &mut crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["spec"];
        spec["properties"]["secrets"]["items"]["required"] = json!([]);
        apply(&crds, CRD, crd).await?;
        crate::eventually("the CRD is served", async || self.list(Kind::App).await.is_ok()).await;
        Ok(())
    }

    /// Deletes the CRD, and with it every App.
    pub async fn delete_crd(&self) -> Result<()> {
        let crds: Api<CustomResourceDefinition> = Api::all(self.client.clone());
        crds.delete(CRD, &DeleteParams::default()).await?;
        crate::eventually("the CRD is gone", async || matches!(crds.get_opt(CRD).await, Ok(None))).await;
        Ok(())
    }

    /// Creates the namespaces and the objects of `kinds`, with a progress bar on a terminal.
    pub async fn seed(&self, kinds: &[Kind]) -> Result<()> {
        let style = ProgressStyle::with_template("seeding {wide_bar} {pos}/{len} ({eta} left)")?;
        let bar =
            ProgressBar::new((self.size.namespaces + kinds.len() * self.size.apps) as u64).with_style(style);
        let add_namespace =
            async |number| ControlPlane::add_namespace(&self.client, &self.namespace(number)).await;
        Self::for_each(bar.wrap_iter(0..self.size.namespaces), add_namespace).await?;
        for kind in kinds {
            Self::for_each(bar.wrap_iter(0..self.size.apps), async |number| {
                self.write(*kind, number, 0).await
            })
            .await?;
        }
        bar.finish_and_clear();
        Ok(())
    }

    /// Runs `write` for each number, several at a time.
    pub async fn for_each(
        numbers: impl Iterator<Item = usize>,
        write: impl AsyncFn(usize) -> Result<()>,
    ) -> Result<()> {
        stream::iter(numbers)
            .map(|number| write(number))
            .buffer_unordered(CONCURRENT_WRITES)
            .try_collect()
            .await
    }

    /// Creates or edits an object. Another `revision` gives other contents.
    pub async fn write(&self, kind: Kind, number: usize, revision: usize) -> Result<()> {
        let resource = kind.resource();
        let mut object = json!({ "apiVersion": resource.api_version, "kind": resource.kind });
        let data = json!({ "value": format!("{revision:064}") });
        let other = (number * 7 + revision + 1) % self.size.apps;
        match kind {
            Kind::Secret => object["stringData"] = data,
            Kind::ConfigMap => object["data"] = data,
            Kind::App => {
                let own = json!({ "name": name(number) });
                let borrowed = json!({ "name": name(other), "namespace": self.namespace(other) });
                object["spec"] = json!({ "secrets": [own, borrowed], "configMaps": [own] });
            }
        }
        apply(&self.api(kind, number), &name(number), object).await
    }

    /// Writes an App that the operator cannot deserialize, as its input has no name.
    pub async fn spoil(&self, number: usize) -> Result<()> {
        let app = json!({ "apiVersion": "example.com/v1", "kind": "App", "spec": { "secrets": [{}] } });
        apply(&self.api(Kind::App, number), &name(number), app).await
    }

    /// Deletes an object, if it exists.
    pub async fn delete(&self, kind: Kind, number: usize) -> Result<()> {
        match self.api(kind, number).delete(&name(number), &DeleteParams::default()).await {
            Err(kube::Error::Api(status)) if status.is_not_found() => Ok(()),
            outcome => Ok(outcome.map(drop)?),
        }
    }

    /// Edits, deletes or re-creates one object of `kinds` at random.
    pub async fn churn_once(&self, kinds: &[Kind], rng: &mut Rng) -> Result<()> {
        let (kind, number, dice) =
            (kinds[rng.usize(..kinds.len())], rng.usize(..self.size.apps), rng.u8(..10));
        if dice < 2 {
            self.delete(kind, number).await?;
        }
        if dice > 0 {
            self.write(kind, number, rng.usize(1..1 << 30)).await?;
        }
        Ok(())
    }

    /// How many Apps there are, and the names of those whose status disagrees with the server.
    pub async fn check(&self) -> Result<(usize, Vec<String>)> {
        let mut versions: HashMap<String, String> = HashMap::new();
        for kind in [Kind::Secret, Kind::ConfigMap] {
            let inputs = Api::<DynamicObject>::all_with(self.client.clone(), &kind.resource());
            for input in inputs.list_metadata(&ListParams::default()).await? {
                let id = format!("{kind:?}/{}/{}", input.namespace().unwrap_or_default(), input.name_any());
                versions.insert(id, input.resource_version().unwrap_or_default());
            }
        }
        let apps = self.list(Kind::App).await?;
        let stale = apps.iter().filter(|app| app.data["status"] != expected_status(app, &versions));
        Ok((apps.len(), stale.map(ResourceExt::name_any).collect()))
    }

    async fn list(&self, kind: Kind) -> Result<Vec<DynamicObject>> {
        Ok(Api::all_with(self.client.clone(), &kind.resource()).list(&ListParams::default()).await?.items)
    }

    fn api(&self, kind: Kind, number: usize) -> Api<DynamicObject> {
        Api::namespaced_with(self.client.clone(), &self.namespace(number), &kind.resource())
    }

    fn namespace(&self, number: usize) -> String {
        format!("tenant-{:04}", number % self.size.namespaces)
    }
}

fn name(number: usize) -> String {
    format!("service-{number:05}")
}

fn expected_status(app: &DynamicObject, versions: &HashMap<String, String>) -> Value {
    let mut inputs = BTreeSet::new();
    for (kind, field) in [("Secret", "secrets"), ("ConfigMap", "configMaps")] {
        for input in app.data["spec"][field].as_array().into_iter().flatten() {
            let namespace =
                input["namespace"].as_str().or(app.metadata.namespace.as_deref()).unwrap_or_default();
            let id = format!("{kind}/{namespace}/{}", input["name"].as_str().unwrap_or_default());
            inputs.insert(format!("{id}@{}", versions.get(&id).map_or("missing", String::as_str)));
        }
    }
    json!({ "observedGeneration": app.metadata.generation, "inputs": inputs })
}
