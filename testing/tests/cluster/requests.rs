//! Random requests, good and bad, for a few kinds and a few names.

use crate::{APPLY, Call, MERGE};
use fastrand::Rng;
use serde_json::{Value, json};
use std::collections::HashMap;

pub const METADATA: &str = "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1";
const METADATA_LIST: &str = "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1";

pub struct Kind {
    pub api_version: &'static str,
    pub name: &'static str,
    plural: &'static str,
    is_namespaced: bool,
    /// The fields that an object may have besides its metadata.
    contents: fn(&mut Rng) -> Value,
}

pub const KINDS: [Kind; 6] = [
    Kind {
        api_version: "v1",
        name: "ConfigMap",
        plural: "configmaps",
        is_namespaced: true,
        contents: config_map,
    },
    Kind { api_version: "v1", name: "Secret", plural: "secrets", is_namespaced: true, contents: secret },
    Kind {
        api_version: "coordination.k8s.io/v1",
        name: "Lease",
        plural: "leases",
        is_namespaced: true,
        contents: lease,
    },
    Kind {
        api_version: "policy/v1",
        name: "PodDisruptionBudget",
        plural: "poddisruptionbudgets",
        is_namespaced: true,
        contents: budget,
    },
    Kind {
        api_version: "example.com/v1",
        name: "Widget",
        plural: "widgets",
        is_namespaced: true,
        contents: widget,
    },
    Kind {
        api_version: "example.com/v1",
        name: "Mouse",
        plural: "mice",
        is_namespaced: false,
        contents: widget,
    },
];

impl Kind {
    pub fn url(&self, namespace: Option<&str>) -> String {
        let root = if self.api_version == "v1" { "api" } else { "apis" };
        let namespace = namespace.filter(|_| self.is_namespaced).map(|it| format!("/namespaces/{it}"));
        format!("/{root}/{}{}/{}", self.api_version, namespace.unwrap_or_default(), self.plural)
    }

    /// Only the namespaced one has the status subresource.
    pub fn crd(&self) -> Option<Value> {
        let (text, number) = (json!({ "type": "string" }), json!({ "type": "integer" }));
        let object = |properties: Value| json!({ "type": "object", "properties": properties });
        let keyed = |key: &str, properties: Value| {
            let mut item = object(properties);
            item["required"] = json!([key]);
            json!({ "type": "array", "items": item, "x-kubernetes-list-type": "map", "x-kubernetes-list-map-keys": [key] })
        };
        let spec = object(json!({
            "size": { "type": "integer", "default": 1 },
            "colour": { "type": "string", "enum": ["red", "green"] },
            "note": { "type": "string", "nullable": true },
            "arguments": { "type": "array", "items": text },
            "tags": { "type": "array", "items": text, "x-kubernetes-list-type": "set" },
            "ports": keyed("name", json!({ "name": text, "number": number, "host": text })),
            "limits": { "type": "object", "additionalProperties": number },
            "selector": { "type": "object", "additionalProperties": text, "x-kubernetes-map-type": "atomic" },
            "extra": { "type": "object", "x-kubernetes-preserve-unknown-fields": true },
        }));
        let status = object(
            json!({ "phase": text, "conditions": keyed("type", json!({ "type": text, "status": text })) }),
        );
        (self.api_version == "example.com/v1").then(|| {
            json!({
                "apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition",
                "metadata": { "name": format!("{}.example.com", self.plural) },
                "spec": {
                    "group": "example.com", "names": { "kind": self.name, "plural": self.plural },
                    "scope": if self.is_namespaced { "Namespaced" } else { "Cluster" },
                    "versions": [{
                        "name": "v1", "served": true, "storage": true,
                        "schema": { "openAPIV3Schema": object(json!({ "spec": spec, "status": status })) },
                        "subresources": if self.is_namespaced { json!({ "status": {} }) } else { json!({}) },
                        "selectableFields": [{ "jsonPath": ".spec.colour" }],
                    }],
                },
            })
        })
    }
}

fn one_of<T: Clone>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())].clone()
}

/// The first choice, but for one time in `odds`.
fn rarely<T>(rng: &mut Rng, odds: u8, usual: T, rare: T) -> T {
    if rng.u8(..odds) == 0 { rare } else { usual }
}

/// An object with about half of these fields.
fn some_of(rng: &mut Rng, fields: Value) -> Value {
    fields
        .as_object()
        .into_iter()
        .flatten()
        .filter(|_| rng.bool())
        .map(|(name, it)| (name.clone(), it.clone()))
        .collect()
}

/// About half of these, in any order.
fn several(rng: &mut Rng, mut choices: Vec<Value>) -> Value {
    rng.shuffle(&mut choices);
    choices.into_iter().filter(|_| rng.bool()).collect()
}

fn map_of(rng: &mut Rng, values: &[Value]) -> Value {
    let all = json!({ "a": one_of(rng, values), "b": one_of(rng, values), "c": one_of(rng, values) });
    some_of(rng, all)
}

fn texts(rng: &mut Rng) -> Value {
    map_of(rng, &[json!("x"), json!("y")])
}

fn config_map(rng: &mut Rng) -> Value {
    let data = texts(rng);
    let wrong = one_of(
        rng,
        &[
            json!({ "data": { "a": 1 } }),
            json!({ "data": { "a b": "" } }),
            json!({ "immutable": true }),
            json!({ "odd": 1 }),
        ],
    );
    rarely(rng, 25, json!({ "data": data }), wrong)
}

fn secret(rng: &mut Rng) -> Value {
    let all = json!({ "data": map_of(rng, &[json!("eA=="), json!("eQ==")]), "stringData": texts(rng) });
    let (usual, wrong) = (
        some_of(rng, all),
        one_of(rng, &[json!({ "type": "example.com/other" }), json!({ "data": { "a": "?" } })]),
    );
    rarely(rng, 25, usual, wrong)
}

fn lease(rng: &mut Rng) -> Value {
    let spec = json!({ "holderIdentity": one_of(rng, &["x", "y"]), "leaseDurationSeconds": rng.u8(1..3) });
    json!({ "spec": some_of(rng, spec) })
}

fn budget(rng: &mut Rng) -> Value {
    let spec = json!({ "minAvailable": one_of(rng, &[json!(1), json!("50%")]), "selector": { "matchLabels": { "a": one_of(rng, &["x", "y"]) } } });
    let all = json!({ "spec": some_of(rng, spec), "status": { "expectedPods": rng.u8(..3), "observedGeneration": rng.u8(1..3) } });
    some_of(rng, all)
}

fn widget(rng: &mut Rng) -> Value {
    let keyed = |rng: &mut Rng, key: &str, fields: fn(&mut Rng) -> Value| {
        let element = |name: &str| {
            let fields = fields(rng);
            let mut element = some_of(rng, fields);
            element[key] = json!(name);
            element
        };
        let all = ["a", "b", "c", "d"].map(element).into();
        several(rng, all)
    };
    let letters = || vec![json!("x"), json!("y"), json!("z")];
    let spec = json!({
        "size": rng.u8(1..3), "colour": one_of(rng, &["red", "green"]), "note": one_of(rng, &[Some("x"), None]),
        "arguments": several(rng, letters()), "tags": several(rng, letters()),
        "ports": keyed(rng, "name", |rng| json!({ "number": rng.u8(..2), "host": "x" })),
        "limits": map_of(rng, &[json!(1), json!(2)]), "selector": texts(rng),
        "extra": map_of(rng, &[json!(1), json!([1]), json!({ "a": 1 }), json!({ "b": 2 })]),
    });
    let status = json!({ "phase": one_of(rng, &["x", "y"]), "conditions": keyed(rng, "type", |rng| json!({ "status": one_of(rng, &["True", "False"]) })) });
    let all = json!({ "spec": some_of(rng, spec), "status": some_of(rng, status) });
    let wrong = [
        json!({ "size": "big" }),
        json!({ "colour": "blue" }),
        json!({ "odd": 1 }),
        json!({ "tags": ["x", "x"] }),
    ];
    let (usual, wrong) =
        (if rng.bool() { all } else { some_of(rng, all) }, json!({ "spec": one_of(rng, &wrong) }));
    rarely(rng, 25, usual, wrong)
}

/// What one server has answered so far, which later requests to it quote.
#[derive(Default)]
pub struct Seen {
    /// By URL, each state of an object.
    pub states: HashMap<String, Vec<Value>>,
    /// A reference to an object that stays.
    pub owner: Value,
}

fn object(rng: &mut Rng, kind: &Kind, name: &str, seen: &Seen) -> Value {
    let mut object = (kind.contents)(rng);
    let finalizers = several(rng, vec![json!("example.com/a"), json!("example.com/b")]);
    let metadata = json!({ "labels": texts(rng), "annotations": texts(rng), "ownerReferences": [seen.owner], "finalizers": finalizers });
    let wrong = one_of(
        rng,
        &[
            json!({ "labels": { "a": "x y" } }),
            json!({ "annotations": { "a/b/c": "" } }),
            json!({ "namespace": "other" }),
        ],
    );
    let usual = some_of(rng, metadata);
    object["metadata"] = rarely(rng, 40, usual, wrong);
    (object["apiVersion"], object["kind"]) = (json!(kind.api_version), json!(kind.name));
    object["metadata"]["name"] = json!(name);
    object
}

pub fn selector(rng: &mut Rng) -> String {
    let labels =
        ["", "", "", "a", "!a", "a=x", "a==x,b!=y", "a in (x, y),c", "b notin (x)", "a=x y", "a in x"];
    let fields = [
        "",
        "",
        "",
        "",
        "metadata.name=n0",
        "metadata.name!=n1",
        "spec.colour=red",
        "type=Opaque",
        "metadata.name",
    ];
    let fields = format!("metadata.name!=end,{}", one_of(rng, &fields));
    let mut query = form_urlencoded::Serializer::new(String::new());
    query
        .append_pair("labelSelector", one_of(rng, &labels))
        .append_pair("fieldSelector", fields.trim_end_matches(','))
        .finish()
}

/// It draws the same numbers for each server, for as long as they have agreed.
pub fn random(rng: &mut Rng, seen: &Seen) -> Call {
    let kind = &KINDS[one_of(rng, &[0, 0, 1, 2, 3, 4, 4, 4, 5])];
    let namespace = one_of(rng, &["one", "one", "one-two"]);
    let (collection, name) =
        (kind.url(Some(rarely(rng, 100, namespace, "absent"))), one_of(rng, &["n0", "n1", "n2"]));
    let url = format!("{collection}/{name}");
    let states = seen.states.get(&url).map_or(&[][..], Vec::as_slice);
    let known = states.iter().rev().nth(rarely(rng, 6, 0, 2)).cloned().unwrap_or_default();
    let target = if matches!(kind.name, "Widget" | "PodDisruptionBudget") {
        rarely(rng, 3, "", "/status")
    } else {
        rarely(rng, 50, "", "/status")
    };
    let options =
        [rarely(rng, 15, "", "&dryRun=All"), rarely(rng, 10, "", "&fieldValidation=Strict")].concat();
    let options = format!("fieldManager={}{options}", one_of(rng, &["m1", "m2", "m3"]));
    let (mut body, write_url) = (object(rng, kind, name, seen), format!("{url}{target}?{options}"));
    if kind.name == "PodDisruptionBudget" && !target.is_empty() {
        body["metadata"] = json!({ "name": name });
    }
    let mut call = match rng.u8(..24) {
        0 => Call::get(format!("{url}{target}")),
        1 | 2 => {
            let url = if rng.bool() {
                format!("{}?labelSelector=a", kind.url(None))
            } else {
                format!("{collection}?{}", selector(rng))
            };
            let url = rarely(rng, 4, url, format!("{collection}?"));
            let accept = rarely(rng, 3, "application/json", METADATA_LIST);
            return Call { accept, ..Call::get(format!("{url}&limit={}", rng.u8(..3))) };
        }
        3..6 => {
            if rng.u8(..6) == 0 {
                body["metadata"] = json!({ "generateName": "made-" });
            } else if rng.u8(..20) == 0 {
                body["metadata"]["name"] = json!(one_of(rng, &["", "Capital"]));
            }
            Call::new("POST", format!("{collection}?{options}"), body)
        }
        6..9 => {
            // As a controller does, it mostly sends back what it has read, with a change.
            let mut edited = if known.is_null() { body.clone() } else { rarely(rng, 4, known, body.clone()) };
            json_patch::merge(&mut edited, &rarely(rng, 4, body, json!({})));
            Call::new("PUT", write_url, edited)
        }
        9..12 => {
            let removal = one_of(
                rng,
                &[
                    json!({ "metadata": { "finalizers": null } }),
                    json!({ "metadata": { "labels": { "a": null } } }),
                    json!({ "data": null, "spec": null }),
                ],
            );
            let is_plain = !target.is_empty() || rng.bool();
            let mut patch = if is_plain { body } else { removal };
            if rng.u8(..5) == 0 {
                patch["metadata"]["resourceVersion"] = known["metadata"]["resourceVersion"].clone();
            }
            Call::patch(MERGE, write_url, patch)
        }
        12 | 13 => {
            let patches = [
                json!([{ "op": "test", "path": "/metadata/finalizers", "value": null }, { "op": "add", "path": "/metadata/finalizers", "value": ["example.com/a"] }]),
                json!([{ "op": "test", "path": "/metadata/finalizers/0", "value": "example.com/a" }, { "op": "remove", "path": "/metadata/finalizers/0" }]),
                json!([{ "op": "add", "path": "/metadata/labels/a", "value": "y" }]),
                json!([{ "op": "copy", "from": "/metadata/labels", "path": "/metadata/annotations" }]),
                json!([{ "op": "remove", "path": "/spec/ports/0" }]),
                json!([{ "op": "replace", "path": "/metadata/labels/b", "value": "x" }]),
                json!([]),
            ];
            Call::patch("application/json-patch+json", format!("{url}?{options}"), one_of(rng, &patches))
        }
        14..21 => {
            // A real server stores these again or not, by whether the clock has reached another second.
            body.as_object_mut().unwrap().retain(|field, _| match &**field {
                "stringData" => false,
                "spec" | "metadata" | "status" if matches!(kind.name, "Widget" | "PodDisruptionBudget") => {
                    (field == "status") != target.is_empty()
                }
                _ => true,
            });
            // It also stores a custom object's empty metadata, which no read shows and the next write drops.
            body["metadata"]
                .as_object_mut()
                .into_iter()
                .for_each(|it| it.retain(|_, it| *it != json!([]) && *it != json!({})));
            Call::patch(APPLY, format!("{write_url}&force={}", rng.u8(..3) == 0), body)
        }
        _ => {
            let preconditions = json!({ "uid": known["metadata"]["uid"], "resourceVersion": known["metadata"]["resourceVersion"] });
            let options = one_of(
                rng,
                &[
                    json!({}),
                    json!({}),
                    json!({ "preconditions": preconditions }),
                    json!({ "dryRun": ["All"] }),
                    json!({ "propagationPolicy": "Background" }),
                ],
            );
            if rng.u8(..12) == 0 {
                return Call::new("DELETE", format!("{collection}?labelSelector=b"), json!({}));
            }
            return Call::new("DELETE", url, options);
        }
    };
    call.accept = rarely(rng, 10, call.accept, METADATA);
    call
}
