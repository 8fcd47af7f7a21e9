//! The reconciler's unit tests, which need no cluster.

use super::{Action, App, AppStatus, Context, reconcile, status_of};
use anyhow::Result;
use k8s_openapi::api::core::v1::Secret;
use kube::ResourceExt;
use kube_lockfree::testing::{self, TestCache, TestTracker, from_yaml};
use std::sync::Arc;

const MANIFEST: &str = "
apiVersion: example.com/v1
kind: App
metadata: { name: web }
spec:
  secrets: [{ name: tls }, { name: token, namespace: shared }]
  configMaps: [{ name: settings }]
---
apiVersion: v1
kind: Secret
metadata: { name: tls }
stringData: { key: first }
";

struct Fixture {
    apps: TestCache<App>,
    secrets: TestCache<Secret>,
    tracker: TestTracker<App>,
    context: Arc<Context>,
}

impl Fixture {
    async fn new(secrets_on_demand: bool) -> Result<Self> {
        let apps: TestCache<App> = TestCache::new(from_yaml(MANIFEST)?).await?;
        let secrets: TestCache<Secret> = TestCache::new(from_yaml(MANIFEST)?).await?;
        let (caches, tracker) = (testing::caches(), TestTracker::new(apps.controller()).await?);
        secrets.add_to(&caches)?;
        let context = Arc::new(Context { caches, secrets_on_demand });
        Ok(Self { apps, secrets, tracker, context })
    }

    fn web(&self) -> Arc<App> {
        self.apps.get("default", "web").expect("it is in the manifest")
    }

    async fn status(&mut self) -> Result<AppStatus> {
        let web: Arc<App> = self.web();
        status_of(&web, &self.tracker.reads(&web), &self.context).await
    }

    async fn reconcile(&mut self) -> Result<Action> {
        let web: Arc<App> = self.web();
        reconcile(Arc::clone(&web), self.tracker.reads(&web), Arc::clone(&self.context)).await
    }
}

fn secret(namespace: &str, name: &str) -> Secret {
    let mut secret = Secret::default();
    (secret.metadata.namespace, secret.metadata.name) = (Some(namespace.into()), Some(name.into()));
    secret
}

#[tokio::test]
async fn the_status_has_the_version_of_each_input_or_says_that_it_is_missing() -> Result<()> {
    for secrets_on_demand in [false, true] {
        let mut fixture = Fixture::new(secrets_on_demand).await?;
        let version = fixture.secrets.apply(secret("default", "tls")).await?.resource_version().unwrap();
        let tls = format!("Secret/default/tls@{version}");
        assert_eq!(
            fixture.status().await?.inputs,
            ["ConfigMap/default/settings@missing", &tls, "Secret/shared/token@missing"]
        );
    }
    Ok(())
}

#[tokio::test]
async fn only_the_secrets_that_an_app_names_trigger_it() -> Result<()> {
    for secrets_on_demand in [false, true] {
        let mut fixture = Fixture::new(secrets_on_demand).await?;
        fixture.status().await?;
        fixture.secrets.apply(secret("default", "token")).await?;
        assert!(fixture.tracker.take_triggered()?.is_empty());

        fixture.secrets.apply(secret("shared", "token")).await?;
        fixture.secrets.delete("default", "tls").await?;
        assert_eq!(fixture.tracker.take_triggered()?, ["default/web"]);
        let causes = fixture.tracker.causes(&fixture.web());
        assert_eq!(causes.to_string(), "Secret shared/token added, Secret default/tls deleted");
        assert_eq!(fixture.status().await?.inputs[1], "Secret/default/tls@missing");
    }
    Ok(())
}

#[tokio::test]
async fn only_an_outdated_status_is_written() -> Result<()> {
    let mut fixture = Fixture::new(false).await?;
    // With no server, a write fails.
    let outcome: Result<Action> = fixture.reconcile().await;
    assert!(outcome.as_ref().is_err_and(|error| error.is::<kube::Error>()), "{outcome:?}");

    let status: Option<AppStatus> = Some(fixture.status().await?);
    fixture.apps.apply(App { status, ..App::clone(&fixture.web()) }).await?;
    fixture.reconcile().await?;
    Ok(())
}
