//! The requests that a watch makes. Each keeps the watch's selectors, as rights may depend on them.

use super::{
    resource::{RawResource, into_raw},
    throttling::Throttling,
    wire::{self, LIST_PATIENCE, Traffic},
};
use crate::{
    error,
    object::{Raw, Watchable, scope_of},
};
use futures::{StreamExt, TryStreamExt, channel::mpsc, stream::BoxStream};
use http::{HeaderValue, header::ACCEPT};
use kube::{
    Api, Client, Resource,
    api::{ListParams, VersionMatch},
    core::{ApiResource, DynamicObject, ObjectList, Request},
};
use kube_lockfree_core::{
    ErrorKind, KeyRef, ObjectKey, ResourceVersion, Scope, coverage::Extent, ledger::Incoming,
    monitor::MonitorSlot,
};
use kube_runtime::watcher::{self, Event};
use std::{collections::HashMap, time::Duration};
use tokio::time::timeout;

/// An aggregated API server may have no metadata-only form.
const METADATA_OR_WHOLE: &str =
    "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1,application/json";

pub(crate) type Events<K> = BoxStream<'static, watcher::Result<Event<K>>>;

/// One watch's view of the API server.
#[derive(Clone)]
pub(crate) struct Server<K: Watchable> {
    pub(crate) client: Client,
    pub(super) url: String,
    url_namespace: Option<String>,
    pub(super) config: watcher::Config,
    pub(super) dyntype: K::DynamicType,
}

impl<K: Watchable> Server<K> {
    pub(crate) fn new(api: Api<K>, config: watcher::Config, dyntype: &K::DynamicType) -> Self {
        let (url, url_namespace) = (api.resource_url().into(), api.namespace().map(Into::into));
        Self { client: api.into_client(), url, url_namespace, config, dyntype: dyntype.clone() }
    }

    /// The same watch, for another form of the kind.
    pub(crate) fn into_form<Other: Watchable<DynamicType = K::DynamicType>>(self) -> Server<Other> {
        let Self { client, url, url_namespace, config, dyntype } = self;
        Server { client, url, url_namespace, config, dyntype }
    }

    /// The same watch in one namespace.
    pub(super) fn within(&self, namespace: &str) -> Self {
        let url = K::url_path(&self.dyntype, Some(namespace));
        Self { url, url_namespace: Some(namespace.into()), ..self.clone() }
    }

    pub(super) fn scope(&self) -> Scope {
        let selectors = [&self.config.label_selector, &self.config.field_selector].into_iter().flatten();
        let scope =
            selectors.fold(scope_of::<K>(&self.dyntype), |scope, selector| scope.with_selector(selector));
        self.url_namespace.as_deref().into_iter().fold(scope, Scope::in_namespace)
    }

    /// Whether the `Api` asks for the resource that its objects will be taken for.
    pub(super) fn has_the_declared_kind(&self) -> bool {
        let (url, namespace) = (self.url.as_str(), self.url_namespace.as_deref());
        // `Api::constrain` makes its URL the second way.
        url == K::url_path(&self.dyntype, namespace)
            || url == DynamicObject::url_path(&ApiResource::erase::<K>(&self.dyntype), namespace)
    }

    /// The one namespace that the URL or the field selector confines the watch to.
    fn namespace(&self) -> Option<&str> {
        let selected = || {
            self.requirements("metadata.namespace")
                .find_map(|it| it.strip_prefix("==").or(it.strip_prefix('=')))
        };
        self.url_namespace.as_deref().or_else(selected).filter(|namespace| !namespace.is_empty())
    }

    pub(super) fn extent(&self) -> Extent {
        let excluded =
            self.requirements("metadata.namespace").filter_map(|requirement| requirement.strip_prefix("!="));
        // A requirement on the namespace is no part of the selector, as the extent says that by itself.
        let fields = self.config.field_selector.iter().flat_map(|fields| fields.split(','));
        let fields = fields.filter(|requirement| !requirement.starts_with("metadata.namespace"));
        let [labels, fields] =
            [self.config.label_selector.clone().unwrap_or_default(), Vec::from_iter(fields).join(",")];
        Extent {
            namespace: self.namespace().map(Into::into),
            excluded_namespaces: excluded.map(Into::into).collect(),
            selector: Some(if fields.is_empty() { labels } else { format!("{labels};{fields}") }),
            is_follower: false,
        }
    }

    /// What follows `field` in each requirement of the field selector.
    fn requirements(&self, field: &'static str) -> impl Iterator<Item = &str> {
        let requirements = self.config.field_selector.iter().flat_map(|fields| fields.split(','));
        requirements.filter_map(move |requirement| requirement.strip_prefix(field))
    }

    pub(super) fn watch(
        &self,
        config: watcher::Config,
        throttling: Throttling,
        monitor: MonitorSlot,
    ) -> (Events<Raw>, mpsc::Receiver<Traffic>) {
        let (client, traffic) = wire::observe(self.client.clone(), throttling, monitor);
        let api: Api<RawResource<K>> = Api::all_with(client, &self.url);
        (watcher::watcher(api, config).map_ok(into_raw).boxed(), traffic)
    }

    /// The current revision. `a_namespace` is any, unless the kind is cluster-scoped.
    ///
    /// A server answers a list of one name in one namespace by a single lookup. With only a limit it may walk every
    /// object. It takes the revision from its watch cache, which knows nothing of a restore under a running server. But
    /// it passes such a lookup at an exact revision on to its storage, which refuses one that it has not reached.
    pub(super) async fn revision(
        &self,
        a_namespace: Option<&str>,
        patience: Duration,
    ) -> Result<ResourceVersion, (ErrorKind, String)> {
        let mut fields: Vec<String> = Vec::new();
        // Rights may be granted for that name alone.
        if !self.requirements("metadata.name").any(|it| it.starts_with('=')) {
            fields.push("metadata.name=kube-lockfree-rewind-check".into());
        }
        if let (None, Some(namespace)) = (self.namespace(), a_namespace) {
            fields.push(format!("metadata.namespace={}", escape(namespace)));
        }
        let params = self.list_params(fields).limit(1);
        let revision = self.list_metadata(&params, patience).await?.metadata.resource_version;
        let revision = revision.ok_or((ErrorKind::Unavailable, "the answer has no version".into()))?;
        let exact = params.at(&revision).matching(VersionMatch::Exact);
        match self.list_metadata(&exact, patience).await {
            // Some servers cannot list at a revision, or have passed it already.
            Ok(_) | Err((ErrorKind::Rejected | ErrorKind::Expired, _)) => Ok(ResourceVersion::new(&revision)),
            Err((kind, reason)) => Err((kind, format!("its storage may be behind the API server: {reason}"))),
        }
    }

    /// The version of each object that this watch should hold now under `key`, or for an empty name in that namespace.
    /// `None` if the server does not say.
    pub(crate) async fn current_versions(
        &self,
        key: KeyRef<'_>,
    ) -> Option<HashMap<ObjectKey, ResourceVersion>> {
        let fields = [("name", key.name), ("namespace", key.namespace)].into_iter();
        let fields = fields.filter(|(_, value)| !value.is_empty());
        let fields = fields.map(|(field, value)| format!("metadata.{field}={}", escape(value))).collect();
        let objects = self.list_metadata(&self.list_params(fields), LIST_PATIENCE).await.ok()?.items;
        Some(
            objects
                .iter()
                .filter_map(|it| Some((it.key().into(), it.identity().resource_version()?)))
                .collect(),
        )
    }

    fn list_params(&self, mut fields: Vec<String>) -> ListParams {
        fields.extend(self.config.field_selector.clone().filter(|fields| !fields.is_empty()));
        ListParams {
            label_selector: self.config.label_selector.clone(),
            field_selector: (!fields.is_empty()).then(|| fields.join(",")),
            ..ListParams::default()
        }
    }

    /// Not through `Api`, which logs an answer that it cannot read. Annotations can hold a Secret's data.
    async fn list_metadata(
        &self,
        params: &ListParams,
        patience: Duration,
    ) -> Result<ObjectList<Raw>, (ErrorKind, String)> {
        let unavailable = |reason: &dyn ToString| (ErrorKind::Unavailable, reason.to_string());
        let mut request =
            Request::new(&self.url).list_metadata(params).map_err(|cause| unavailable(&cause))?;
        request.headers_mut().insert(ACCEPT, HeaderValue::from_static(METADATA_OR_WHOLE));
        request.extensions_mut().insert("list_metadata");
        let throttling = Throttling::default();
        throttling.observe(&mut request);
        let answer = timeout(patience, self.client.request_text(request)).await;
        let text = answer.map_err(|_| unavailable(&throttling.describe(patience)))?;
        let text = text.map_err(|cause| error::from_request(&cause))?;
        serde_json::from_str(&text).map_err(|_| unavailable(&"the answer is not a list"))
    }
}

/// RBAC objects may have these characters in their names.
fn escape(value: &str) -> String {
    value.replace('\\', r"\\").replace(',', r"\,").replace('=', r"\=")
}
