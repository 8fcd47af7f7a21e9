//! The requests that a watch can make besides watching.

use crate::object::{Watchable, restore_kind, scope_of, version_of};
use futures::{StreamExt, stream::BoxStream};
use kube::{Api, api::ListParams};
use kube_lockfree_core::{ResourceVersion, Scope, ledger::KeyRef};
use kube_runtime::watcher;

pub(crate) type Events<K> = BoxStream<'static, watcher::Result<watcher::Event<K>>>;

/// One watch's view of the API server.
#[derive(Clone)]
pub(crate) struct Server<K: Watchable> {
    pub(crate) api: Api<K>,
    pub(crate) config: watcher::Config,
    pub(crate) dyntype: K::DynamicType,
}

impl<K: Watchable> Server<K> {
    pub(super) fn scope(&self) -> Scope {
        let selectors = [&self.config.label_selector, &self.config.field_selector].into_iter().flatten();
        let scope =
            selectors.fold(scope_of::<K>(&self.dyntype), |scope, selector| scope.with_selector(selector));
        self.api.namespace().into_iter().fold(scope, Scope::in_namespace)
    }

    pub(super) fn watch(&self) -> Events<K> {
        restore_kind(watcher(self.api.clone(), self.config.clone()), &self.dyntype).boxed()
    }

    /// The storage's current revision, for the price of one object's metadata.
    pub(super) async fn revision(&self) -> Option<ResourceVersion> {
        // A selector makes the server scan for a match, but RBAC by `resourceNames` needs the name.
        let field_selector =
            self.config.field_selector.clone().filter(|fields| fields.contains("metadata.name="));
        let params = ListParams { field_selector, limit: Some(1), ..ListParams::default() };
        let list = self.api.list_metadata(&params).await.ok()?;
        Some(ResourceVersion::new(&list.metadata.resource_version?))
    }

    /// The version at which this watch should hold an object now, or `None` if it should not.
    pub(crate) async fn current_version(&self, key: KeyRef<'_>) -> kube::Result<Option<ResourceVersion>> {
        let mut fields = vec![format!("metadata.name={}", escape(key.name))];
        if !key.namespace.is_empty() {
            fields.push(format!("metadata.namespace={}", escape(key.namespace)));
        }
        fields.extend(self.config.field_selector.clone().filter(|fields| !fields.is_empty()));
        let params = ListParams {
            label_selector: self.config.label_selector.clone(),
            field_selector: Some(fields.join(",")),
            ..ListParams::default()
        };
        Ok(self.api.list_metadata(&params).await?.items.first().and_then(version_of))
    }
}

/// RBAC objects may have these characters in their names.
fn escape(value: &str) -> String {
    value.replace('\\', r"\\").replace(',', r"\,").replace('=', r"\=")
}
