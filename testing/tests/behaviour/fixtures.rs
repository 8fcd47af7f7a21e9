//! Manifests as people save them.

use crate::*;
use k8s_openapi::api::{
    apps::v1::Deployment,
    core::v1::{Namespace, Node, Pod},
};

fn map(name: usize) -> Value {
    json!({ "apiVersion": "v1", "kind": "ConfigMap", "metadata": { "name": format!("m{name}") } })
}

fn count(manifest: &str) -> usize {
    Cluster::from_yaml(manifest).unwrap().list::<ConfigMap>().len()
}

#[test]
fn what_kubectl_reads_is_read() {
    let documents = |count: usize, between: &str| {
        Vec::from_iter((0..count).map(|it| format!("{:#}", map(it)))).join(between)
    };
    assert_eq!(count(&documents(1025, "\n---\n")), 1025);
    assert_eq!([count(&documents(3, "\n")), count(&documents(3, ""))], [3; 2]);
    assert_eq!(count(&format!("\u{feff}# A comment.\r\n---\r\n---\r\n{WEB}\r\n...\r\n---\r\n")), 1);
    assert_eq!(count(&format!("\u{feff}{}", documents(2, "\r\n"))), 2);
    assert_eq!(
        [count(""), count("# Nothing."), count("{ apiVersion: v1, kind: List, items: null }")],
        [0; 3]
    );
    assert_eq!(
        count(
            "{ apiVersion: v1, kind: ConfigMapList, items: [{ metadata: { name: a } }, { metadata: { name: b } }] }"
        ),
        2
    );

    let head = "apiVersion: v1\nkind: List\nitems:\n";
    let item = |name: usize, data: &str| {
        format!("- {{ apiVersion: v1, kind: ConfigMap, metadata: {{ name: m{name} }}, data: {data} }}\n")
    };
    let aliases = String::from_iter((1..=200).map(|name| item(name, "{ <<: *shared, b: x }")));
    assert_eq!(count(&format!("{head}{}{aliases}", item(0, "&shared { a: x }"))), 201);
    let data =
        format!("{{ {} }}", String::from_iter((0..700).map(|key| format!("k{key}: {}, ", "x".repeat(70)))));
    let large = String::from_iter([head.into()].into_iter().chain((0..200).map(|name| item(name, &data))));
    assert!(large.len() > 10 << 20 && count(&large) == 200);
}

#[test]
fn values_are_read_as_kubectl_reads_them() -> Result<()> {
    let cluster = Cluster::from_yaml(
        "
apiVersion: v1
kind: Pod
metadata:
  name: web
  namespace: prod
  creationTimestamp: null
  labels: { version: '009', day: 2020-01-01 }
  labels: { version: '010', day: 2020-01-02 }
spec:
  containers: [{ name: a, resources: { limits: { cpu: 1 } } }]
  hostNetwork: yes
  volumes: [{ name: tls, secret: { defaultMode: 0644 } }]
---
{ apiVersion: v1, kind: Node, metadata: { name: worker, namespace: prod } }
---
{ apiVersion: v1, kind: Namespace, metadata: { name: prod, labels: { a: x } } }
",
    )?;
    let pod = json!(cluster.get::<Pod>("prod", "web"));
    assert_eq!(pod["metadata"]["labels"], json!({ "version": "010", "day": "2020-01-02" }));
    let paths = ["/hostNetwork", "/volumes/0/secret/defaultMode", "/containers/0/resources/limits/cpu"];
    assert_eq!(json!(paths.map(|path| pod["spec"].pointer(path))), json!([true, 420, "1"]));
    assert_eq!(cluster.get::<Node>("", "worker").unwrap().namespace(), None);
    assert_eq!(cluster.get::<Namespace>("", "prod").unwrap().labels()["a"], "x");
    Ok(())
}

#[test]
fn an_error_names_the_document_and_its_line_and_quotes_nothing() {
    let bomb = String::from_iter(
        (1..12).map(|it| format!("a{it}: &a{it} [{}]\n", format!("*a{}, ", it - 1).repeat(9))),
    );
    let wide = format!("a: &a {}\nb: [{}]", "x".repeat(1 << 20), "*a, ".repeat(300));
    let cases = [
        ("data: [hunter2\nkind: {", 4, "it is not valid YAML"),
        ("hunter2", 3, "it has no kind"),
        ("kind: Secret", 3, "it has no apiVersion"),
        ("\n\n{ apiVersion: v1, kind: Secret, metadata: hunter2 }", 5, "it has no name"),
        (
            "{ apiVersion: v1, kind: Secret, metadata: { name: a }, immutable: hunter2 }",
            3,
            "immutable: must be of type boolean",
        ),
        (
            "{ apiVersion: v1, kind: Secret, metadata: { name: a }, data: { a: hunter2! } }",
            3,
            "data.a: must be of type Base64",
        ),
        (
            "{ apiVersion: v1, kind: Secret, metadata: { name: a }, date: hunter2 }",
            3,
            "date: field not declared",
        ),
        (
            "{ apiVersion: v1, kind: Secret, metadata: { name: a, labels: { a: hunter2! } } }",
            3,
            "Secret \"a\" is invalid",
        ),
        (
            "{ apiVersion: v1, kind: Secert, metadata: { name: a } }",
            3,
            "the cluster serves no kind \"Secert\"",
        ),
        ("{ apiVersion: v1, kind: List, items: [hunter2] }", 3, "item 1: it has no kind"),
        (&format!("a0: &a0 hunter2\n{bomb}"), 10, "its aliases"),
        (&wide, 4, "its aliases"),
        (&format!("a: {}", "[".repeat(100_000)), 3, "it is"),
    ];
    for (document, line, start) in cases {
        let error = Cluster::from_yaml(&format!("{WEB}\n---\n{document}")).unwrap_err();
        assert!(error.to_string().starts_with(&format!("document 2, at line {line}: {start}")), "{error}");
        assert!(!format!("{error:?}").contains("hunter2"), "{error}");
    }
    let error = |tail: &str| Cluster::from_yaml(&format!("{:#}\n\n{tail}", map(0))).unwrap_err().to_string();
    assert_eq!(error("{}"), "document 2, at line 9: it has no kind");
    assert_eq!(error("{\n\"a\" 1 }"), "document 2, at line 10: it is not valid JSON");
}

#[test]
fn the_deepest_object_that_is_read_fits_a_test_threads_stack() {
    for (start, end) in [("{ a: ", " }"), ("[", "]")] {
        let read = |levels: usize| {
            // The object itself is the first level.
            let nested = format!("{}1{}", start.repeat(levels - 1), end.repeat(levels - 1));
            Cluster::from_yaml(&format!(
                "{{ apiVersion: example.com/v1, kind: Route, metadata: {{ name: a }}, spec: {nested} }}"
            ))
        };
        read(128).unwrap();
        assert!(read(129).unwrap_err().to_string().ends_with("nested deeper than 128 levels"));
    }
}

#[test]
fn a_saved_object_keeps_its_identity_and_status_and_goes_only_with_an_owner_that_was_there() -> Result<()> {
    let cluster = Cluster::from_yaml("
apiVersion: v1
kind: Pod
metadata: { name: web, ownerReferences: [{ apiVersion: apps/v1, kind: Deployment, name: web, uid: one }] }
---
apiVersion: v1
kind: Pod
metadata: { name: stray, ownerReferences: [{ apiVersion: apps/v1, kind: ReplicaSet, name: unsaved, uid: two }] }
---
apiVersion: apps/v1
kind: Deployment
metadata: { name: web, uid: one, generation: 7, resourceVersion: '991', managedFields: [{ manager: kubectl }] }
status: { observedGeneration: 7 }
")?;
    let saved: Deployment = cluster.get("default", "web").unwrap();
    assert_eq!(
        (saved.metadata.generation, saved.status.as_ref().unwrap().observed_generation),
        (Some(7), Some(7))
    );
    let mut edited = json!(saved);
    (edited["spec"]["replicas"], edited["status"]["replicas"]) = (json!(2), json!(1));
    cluster.apply(&edited)?;
    let edited = json!(cluster.get::<Deployment>("default", "web"));
    assert_eq!(
        json!([edited["metadata"]["generation"], edited["spec"]["replicas"], edited["status"]["replicas"]]),
        json!([8, 2, 1])
    );
    assert_eq!(cluster.list::<Pod>().len(), 2);
    cluster.delete::<Deployment>("default", "web")?;
    assert_eq!(Vec::from_iter(cluster.list::<Pod>().iter().map(Pod::name_any)), ["stray"]);
    assert!(matches!(cluster.delete::<Deployment>("default", "web"), Err(Error::Refused { code: 404, .. })));
    Ok(())
}

#[tokio::test]
async fn applying_again_drops_what_the_test_left_out_and_keeps_what_the_operator_added() -> Result<()> {
    let cluster = copying().await?;
    let labelled = |key: &str| {
        format!("{{ apiVersion: v1, kind: ConfigMap, metadata: {{ name: web, labels: {{ {key}: x }} }} }}")
    };
    cluster.apply_yaml(&labelled("a"))?;
    cluster.apply_yaml(&labelled("b"))?;
    assert_eq!(
        (json!(cluster.get::<ConfigMap>("default", "web").unwrap().labels()), copied(&cluster)),
        (json!({ "b": "x" }), "none".into())
    );

    cluster.apply_yaml(&secret("hunter2"))?;
    let raw: Value = cluster
        .client()
        .request(http::Request::get("/api/v1/namespaces/default/secrets/tls").body(Vec::new())?)
        .await?;
    assert_eq!((&raw["data"], &raw["stringData"]), (&json!({ "key": "aHVudGVyMg==" }), &Value::Null));
    Ok(())
}
