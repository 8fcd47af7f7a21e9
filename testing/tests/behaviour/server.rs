//! What the comparison with a real server does not reach.

use crate::*;
use k8s_openapi::{
    api::{autoscaling, core::v1::Pod},
    apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition,
};
use kube::{
    CustomResource, CustomResourceExt,
    api::ListParams,
    runtime::{conditions, wait::await_condition, watcher::Config},
};
use kube_lockfree::Cache;

#[derive(
    CustomResource, Clone, Debug, Default, serde::Deserialize, serde::Serialize, schemars::JsonSchema,
)]
#[kube(group = "example.com", version = "v1", kind = "Route", namespaced)]
struct RouteSpec {
    host: String,
}

fn code<T>(outcome: kube::Result<T>) -> u16 {
    match outcome {
        Ok(_) => 200,
        Err(kube::Error::Api(status)) => status.code,
        Err(other) => panic!("{other}"),
    }
}

#[tokio::test(start_paused = true)]
async fn what_is_not_modelled_is_an_error_for_the_client_and_for_the_next_settle() -> Result<()> {
    let cluster = Cluster::from_yaml(
        "{ apiVersion: autoscaling/v2, kind: HorizontalPodAutoscaler, metadata: { name: a } }",
    )?;
    let (client, all) = (cluster.client(), ListParams::default());
    let pods: Api<Pod> = Api::default_namespaced(client.clone());
    let check = async |code: u16, what: &str| {
        let error = cluster.settle().await.unwrap_err();
        assert!(
            code == 501 && matches!(&error, Error::Unmodelled(text) if text.contains(what)),
            "{code}: {error}"
        );
    };
    check(
        code(pods.patch("a", &PatchParams::default(), &Patch::Strategic(json!({}))).await),
        "strategic merge",
    )
    .await;
    check(code(pods.get_subresource("log", "a").await), "\"log\"").await;
    check(code(pods.list(&all.clone().labels("a>1")).await), "compare numbers").await;
    check(code(pods.list(&all.clone().fields("spec.hostNetwork=false")).await), "spec.hostNetwork").await;
    check(code(client.list_api_groups().await), "GET /apis").await;
    check(code(Api::<autoscaling::v1::HorizontalPodAutoscaler>::all(client).list(&all).await), "conversion")
        .await;
    Ok(cluster.settle().await?)
}

#[tokio::test(start_paused = true)]
async fn a_custom_kind_is_served_from_its_crd_or_its_first_fixture_on_and_goes_with_its_crd() -> Result<()> {
    let (cluster, route) = (Cluster::new(), Route::new("web", RouteSpec::default()));
    let routes: Api<Route> = Api::default_namespaced(cluster.client());
    let optional: Cache<Route> = Cache::builder().optional().watch(routes.clone(), Config::default()).build();
    cluster.settle().await?;
    let required: Cache<Route> = Cache::watch(routes.clone(), Config::default());
    let text = cluster.settle().await.unwrap_err().to_string();
    assert!(text.contains("A custom kind needs its CRD, or a fixture"), "{text}");
    drop((optional, required));

    let crds: Api<CustomResourceDefinition> = Api::all(cluster.client());
    crds.patch(Route::crd_name(), &PatchParams::apply("operator"), &Patch::Apply(Route::crd())).await?;
    await_condition(crds.clone(), Route::crd_name(), conditions::is_crd_established()).await?;
    routes.create(&Default::default(), &route).await?;
    assert_eq!(code(routes.get_status("web").await), 404);
    crds.delete(Route::crd_name(), &Default::default()).await?;
    assert_eq!(code(routes.list(&ListParams::default()).await), 404);

    cluster.apply(&Route::new("other", RouteSpec::default()))?;
    assert_eq!((code(routes.get_status("other").await), cluster.list::<Route>().len()), (200, 1));
    assert_eq!(cluster.take_writes()[1], "create routes default/web");
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_later_page_shows_the_instant_of_the_first_until_that_is_compacted() -> Result<()> {
    let named = |name: &str| WEB.replace("web", name);
    let cluster = Cluster::from_yaml(&["a", "b", "c"].map(named).join("\n---\n"))?;
    let (maps, first) = (Api::<ConfigMap>::all(cluster.client()), ListParams::default().limit(1));
    let token = maps.list(&first).await?.metadata.continue_.unwrap();
    cluster.delete::<ConfigMap>("default", "b")?;
    cluster.apply_yaml(&named("d"))?;
    let rest = ListParams::default().limit(9).continue_token(&token);
    assert_eq!(Vec::from_iter(maps.list(&rest).await?.iter().map(ConfigMap::name_any)), ["b", "c"]);
    cluster.compact();
    assert_eq!(code(maps.list(&rest).await), 410);
    Ok(())
}

/// Each value of a valid request in turn is replaced with one of another shape.
#[tokio::test(start_paused = true)]
async fn no_body_makes_the_server_panic() -> Result<()> {
    let metadata = json!({
        "name": "a", "namespace": "default", "labels": { "a": "x" }, "finalizers": ["example.com/a"], "generation": 1,
        "ownerReferences": [{ "apiVersion": "v1", "kind": "Other", "name": "a", "uid": "a" }],
        "managedFields": [{ "operation": "Update", "fieldsV1": { "f:data": { "k:é": {} } } }],
    });
    let secret = json!({ "apiVersion": "v1", "kind": "Secret", "metadata": metadata, "data": { "a": "" }, "stringData": { "b": "" } });
    let route = json!({ "apiVersion": "example.com/v1", "kind": "Route", "metadata": metadata, "spec": {}, "status": { "a": 1 } });
    let namespace =
        json!({ "apiVersion": "v1", "kind": "Namespace", "metadata": metadata, "spec": {}, "status": {} });
    let mut answers = 0;
    for (url, valid) in [
        ("/api/v1/namespaces/default/secrets", secret),
        ("/apis/example.com/v1/namespaces/default/routes", route),
        ("/api/v1/namespaces", namespace),
    ] {
        let mut paths = vec![String::new()];
        while let Some(path) = paths.pop() {
            let value = valid.pointer(&path).unwrap();
            paths.extend(value.as_object().into_iter().flatten().map(|(name, _)| format!("{path}/{name}")));
            paths.extend(value.is_array().then(|| format!("{path}/0")));
            for other in [json!(null), json!("é"), json!(i64::MAX), json!([null]), json!({ "a": null })] {
                let (cluster, mut body) = (Cluster::new(), valid.clone());
                *body.pointer_mut(&path).unwrap() = other;
                cluster.apply(&body).ok();
                cluster.apply(&valid).ok();
                cluster.store(&body).ok();
                for (method, tail, content_type) in [
                    ("PUT", "/a", "json"),
                    ("PATCH", "/a?fieldManager=a", "apply-patch+yaml"),
                    ("PATCH", "/a/status", "merge-patch+json"),
                    ("DELETE", "/a", "json"),
                    ("POST", "", "json"),
                ] {
                    let request = http::Request::builder().method(method).uri(format!("{url}{tail}"));
                    let request = request.header("content-type", format!("application/{content_type}"));
                    let response =
                        cluster.client().send(request.body(body.to_string().into_bytes().into())?).await?;
                    answers += usize::from(response.status().is_success());
                }
            }
        }
    }
    assert!(answers > 300, "{answers}");
    Ok(())
}
