//! The whole operator, on an in-memory cluster.

use crate::{app::App, operator};
use anyhow::Result;
use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use kube::{CustomResourceExt, ResourceExt};
use kube_lockfree_testing::{Answer, Cluster, Request, Verb};

const NOTHING: [&str; 0] = [];

const WEB: &str = "
apiVersion: example.com/v1
kind: App
metadata: { name: web }
spec:
  publish: true
  secrets: [{ name: tls }, { name: token, namespace: shared }]
";

const TLS: &str = "{ apiVersion: v1, kind: Secret, metadata: { name: tls }, stringData: { key: first } }";

/// The operator, at rest on a cluster that has no Apps yet.
async fn start(secrets_on_demand: bool) -> Result<Cluster> {
    let cluster = Cluster::new();
    cluster.apply(&App::crd())?;
    tokio::spawn(operator(cluster.client(), secrets_on_demand, false));
    cluster.settle().await?;
    Ok(cluster)
}

async fn with_web(secrets_on_demand: bool) -> Result<Cluster> {
    let cluster: Cluster = start(secrets_on_demand).await?;
    cluster.apply_yaml(WEB)?;
    cluster.settle().await?;
    drop((cluster.take_writes(), cluster.take_reconciles()));
    Ok(cluster)
}

fn web(cluster: &Cluster) -> Option<App> {
    cluster.get("default", "web")
}

/// The namespaces of all ConfigMaps. Each must list what the App's status does.
fn published(cluster: &Cluster) -> Vec<String> {
    let inputs: Option<String> = web(cluster).and_then(|app| Some(app.status?.inputs.join("\n")));
    let maps: Vec<ConfigMap> = cluster.list();
    for map in &maps {
        assert_eq!(map.data.as_ref().map(|data| &data["inputs"]), inputs.as_ref());
    }
    maps.iter().filter_map(ConfigMap::namespace).collect()
}

#[tokio::test]
async fn the_status_and_both_lists_follow_the_secrets_that_an_app_names() -> Result<()> {
    for secrets_on_demand in [false, true] {
        let cluster: Cluster = with_web(secrets_on_demand).await?;
        cluster.apply_yaml(&TLS.replace("tls", "unnamed"))?;
        cluster.settle().await?;
        assert_eq!(cluster.take_reconciles(), NOTHING);

        cluster.apply_yaml(TLS)?;
        cluster.settle().await?;
        assert_eq!(cluster.take_reconciles()[0], "App.example.com default/web: Secret default/tls added");
        let version: String = cluster.get::<Secret>("default", "tls").unwrap().resource_version().unwrap();
        let tls: String = format!("Secret/default/tls@{version}");
        assert_eq!(web(&cluster).unwrap().status.unwrap().inputs, [&tls, "Secret/shared/token@missing"]);
        assert_eq!(published(&cluster), ["default", "kube-public"]);
    }
    Ok(())
}

#[tokio::test]
async fn a_second_run_writes_nothing() -> Result<()> {
    let cluster: Cluster = with_web(false).await?;
    tokio::spawn(operator(cluster.client(), false, false));
    cluster.settle().await?;
    assert_eq!(cluster.take_reconciles(), ["App.example.com default/web: start"]);
    assert_eq!(cluster.take_writes(), NOTHING);
    Ok(())
}

#[tokio::test]
async fn an_app_that_is_no_longer_published_has_no_lists() -> Result<()> {
    let cluster: Cluster = with_web(false).await?;
    cluster.apply_yaml(&WEB.replace("publish: true", ""))?;
    cluster.settle().await?;
    assert_eq!(published(&cluster), NOTHING);
    Ok(())
}

#[tokio::test]
async fn a_lagging_watch_causes_no_second_child() -> Result<()> {
    let cluster: Cluster = with_web(false).await?;
    let child: ConfigMap = cluster.list().remove(0);
    cluster.delete::<ConfigMap>("default", &child.name_any())?;
    // The watch has sent the delete, and will hold back the new child.
    cluster.lag::<ConfigMap>();
    cluster.settle().await?;
    cluster.apply_yaml(TLS)?;
    cluster.settle().await?;
    cluster.mend();
    cluster.settle().await?;
    assert_eq!(published(&cluster), ["default", "kube-public"]);
    Ok(())
}

#[tokio::test]
async fn a_create_that_fails_or_whose_answer_is_lost_leaves_one_child() -> Result<()> {
    for answer in [Answer::Status(500), Answer::Lost] {
        let cluster: Cluster = start(false).await?;
        cluster.answer_once(|request| request.verb() == Verb::Create, answer);
        cluster.apply_yaml(WEB)?;
        cluster.settle().await?;
        assert!(cluster.take_reconciles().iter().any(|reconcile| reconcile.error.is_some()));
        assert_eq!(published(&cluster), ["default", "kube-public"]);
    }
    Ok(())
}

#[tokio::test]
async fn the_finalizer_removes_a_public_copy_that_a_lagging_watch_has_yet_to_show() -> Result<()> {
    let cluster: Cluster = start(false).await?;
    cluster.lag::<ConfigMap>();
    cluster.apply_yaml(WEB)?;
    cluster.settle().await?;
    cluster.delete::<App>("default", "web")?;
    cluster.settle().await?;
    assert_eq!(web(&cluster).unwrap().finalizers(), ["example.com/public-copy"]);

    cluster.mend();
    cluster.settle().await?;
    assert!(web(&cluster).is_none());
    assert_eq!(published(&cluster), NOTHING);
    Ok(())
}

#[tokio::test]
async fn the_finalizer_stays_until_the_public_copy_is_gone() -> Result<()> {
    let cluster: Cluster = with_web(false).await?;
    let copy: String = format!("configmaps kube-public/app-{}", web(&cluster).unwrap().uid().unwrap());
    cluster.answer_once(Request::is_write, Answer::Status(500));
    cluster.delete::<App>("default", "web")?;
    cluster.settle().await?;
    assert_eq!(
        cluster.take_writes(),
        [&format!("delete {copy} (500)"), &format!("delete {copy}"), "patch apps default/web"]
    );
    assert!(web(&cluster).is_none());
    assert_eq!(published(&cluster), NOTHING);
    Ok(())
}
