//! One seeded sequence of requests, to both servers. `SEED=n` gives another.

use crate::{
    Call, both, elements,
    requests::{self, KINDS, METADATA, Seen},
};
use anyhow::{Result, ensure};
use fastrand::Rng;
use futures::{AsyncBufReadExt, TryStreamExt};
use kube::Client;
use serde_json::{Value, json};
use std::{
    collections::{BTreeMap, HashMap},
    env,
    time::Duration,
};
use testbed::eventually;
use tokio::{task::JoinHandle, time::timeout};

const REQUESTS: usize = 4000;

struct Side {
    client: Client,
    seen: Seen,
    /// UIDs, versions and generated names, numbered as they first appeared. So which of them are equal is compared.
    numbers: HashMap<String, usize>,
    watches: Vec<(String, JoinHandle<Result<Vec<Value>>>)>,
}

impl Side {
    async fn start(client: Client) -> Result<Self> {
        for crd in KINDS.iter().filter_map(|kind| kind.crd()) {
            Call::new("POST", "/apis/apiextensions.k8s.io/v1/customresourcedefinitions", crd)
                .expect_ok(&client)
                .await?;
        }
        let uid = Call::get("/api/v1/namespaces/one").expect_ok(&client).await?["metadata"]["uid"].take();
        let owner = json!({ "apiVersion": "v1", "kind": "Namespace", "name": "one", "uid": uid });
        let mut watches = Vec::new();
        for kind in &KINDS {
            let list = Call::get(kind.url(None));
            eventually("the kind is served", async || list.expect_ok(&client).await.is_ok()).await;
            let version = list.expect_ok(&client).await?["metadata"]["resourceVersion"].take();
            let url = |namespace, query: &str| {
                format!(
                    "{}?watch=true&resourceVersion={}&{query}",
                    kind.url(namespace),
                    version.as_str().unwrap()
                )
            };
            let calls = [
                Call::get(url(Some("one"), "")),
                Call::get(url(None, "labelSelector=a%3Dx")),
                Call {
                    accept: METADATA,
                    ..Call::get(url(None, "labelSelector=a,!b&fieldSelector=metadata.name!%3Dn1"))
                },
            ];
            for call in calls {
                let lines = client.request_stream(call.request()?).await?.lines();
                let events = lines.map_ok(|line| serde_json::from_str::<Value>(&line).unwrap());
                let events = events
                    .try_take_while(|it| std::future::ready(Ok(it["object"]["metadata"]["name"] != "end")));
                watches.push((call.url, tokio::spawn(async { Ok(events.try_collect().await?) })));
            }
        }
        Ok(Self { client, seen: Seen { owner, ..Seen::default() }, numbers: HashMap::new(), watches })
    }

    /// The answers to a call, and to those that it leads to.
    async fn play(&mut self, call: &Call) -> Result<Value> {
        let (mut answers, mut next) = (Vec::new(), Some(call.clone()));
        while let Some(sent) = next.take() {
            let (code, mut answer) = sent.send(&self.client).await?;
            let path = sent.url.split('?').next().unwrap().trim_end_matches("/status");
            let metadata = |field: &str| answer["metadata"][field].as_str().unwrap_or_default();
            let (name, is_real) = (metadata("name"), !sent.url.contains("dryRun"));
            let url = if sent.method == "POST" { format!("{path}/{name}") } else { path.into() };
            if !metadata("continue").is_empty() {
                let token =
                    String::from_iter(form_urlencoded::byte_serialize(metadata("continue").as_bytes()));
                next = Some(Call { url: format!("{}&continue={token}", call.url), ..sent });
            } else if name.starts_with("made-") && sent.method == "POST" && is_real {
                // It would have another place in each server's lists.
                next = Some(Call::new("DELETE", url, json!({})));
            } else if !name.is_empty() && is_real && sent.accept != METADATA {
                self.seen.states.entry(url).or_default().push(answer.clone());
            }
            self.normalize(&mut answer);
            answers.push(json!({ "code": code, "answer": answer }));
        }
        Ok(answers.into())
    }

    fn normalize(&mut self, answer: &mut Value) {
        if answer["status"] == "Failure" {
            // The wording of the others quotes values, or comes from Go's libraries.
            let message = answer["message"].as_str().filter(|it| {
                it.ends_with(" not found") || it.ends_with("exists") || it.ends_with("try again")
            });
            let cause = |it: &Value| {
                if answer["code"] == 409 {
                    it.to_string().replace(self.seen.owner["uid"].as_str().unwrap(), "owner")
                } else {
                    String::new()
                }
            };
            let mut conflicts = Vec::from_iter(
                elements(&answer["details"]["causes"]).iter().map(cause).filter(|it| !it.is_empty()),
            );
            conflicts.sort();
            *answer = json!({ "reason": answer["reason"].as_str().unwrap_or_default(), "message": message, "conflicts": conflicts });
        } else if answer.get("items").is_some() {
            let metadata = &answer["metadata"];
            let has_more = metadata["continue"].as_str().is_some_and(|it| !it.is_empty());
            answer["metadata"] = json!({ "hasMore": has_more, "remaining": metadata["remainingItemCount"] });
            answer["items"] = elements(&answer["items"]).into();
        }
        self.number(answer);
    }

    fn number(&mut self, value: &mut Value) {
        let Some(fields) = value.as_object_mut() else {
            return value.as_array_mut().into_iter().flatten().for_each(|element| self.number(element));
        };
        let is_empty = |name: &str, field: &Value| match name {
            "group" => field == "",
            // Only the answer to an apply that ends a deletion has such nulls.
            "finalizers" | "labels" | "annotations" | "ownerReferences" => field.is_null(),
            _ => false,
        };
        fields.retain(|name, field| name != "time" && !is_empty(name, field));
        for (name, field) in BTreeMap::from_iter(fields) {
            match (&**name, &*field) {
                ("creationTimestamp" | "deletionTimestamp", Value::String(_)) => *field = json!("a time"),
                (_, Value::String(text))
                    if matches!(&**name, "uid" | "resourceVersion")
                        || name == "name" && text.starts_with("made-") =>
                {
                    let next = self.numbers.len();
                    *field = json!(*self.numbers.entry(text.clone()).or_insert(next));
                }
                // Their order is that of their times.
                ("managedFields", _) => {
                    let owner = self.seen.owner["uid"].as_str().unwrap();
                    *field = field.to_string().replace(owner, "owner").parse().unwrap();
                    self.number(field);
                    field.as_array_mut().unwrap().sort_by_key(|it| {
                        ["manager", "operation", "subresource"].map(|field| it[field].to_string())
                    });
                }
                _ => self.number(field),
            }
        }
    }

    async fn events(&mut self) -> Result<Vec<(String, Vec<Value>)>> {
        for kind in &KINDS {
            let metadata = json!({ "name": "end", "labels": { "a": "x" } });
            let end = json!({ "apiVersion": kind.api_version, "kind": kind.name, "metadata": metadata });
            Call::new("POST", kind.url(Some("one")), end).expect_ok(&self.client).await?;
        }
        let mut all = Vec::new();
        for (url, watch) in std::mem::take(&mut self.watches) {
            let mut events = timeout(Duration::from_secs(60), watch).await???;
            events.iter_mut().for_each(|event| self.number(event));
            all.push((url, events));
        }
        Ok(all)
    }
}

fn require_equal(real: &Value, ours: &Value, context: impl FnOnce() -> String) -> Result<()> {
    let difference = || json!(json_patch::diff(real, ours));
    ensure!(
        real == ours,
        "{}\nreal: {real}\nours: {ours}\nfrom the real one to ours: {}",
        context(),
        difference()
    );
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs a control plane; run scripts/test"]
async fn the_answers_and_the_events_of_random_requests_agree() -> Result<()> {
    let (_plane, [real, ours]) = both().await?;
    let (mut real, mut ours) = (Side::start(real).await?, Side::start(ours).await?);
    let mut rng = Rng::with_seed(env::var("SEED").map_or(Ok(1), |seed| seed.parse())?);
    let (mut codes, mut last) = (BTreeMap::<u64, usize>::new(), HashMap::<String, Value>::new());
    for number in 0..REQUESTS {
        let calls = [requests::random(&mut rng.clone(), &real.seen), requests::random(&mut rng, &ours.seen)];
        let answers = [real.play(&calls[0]).await?, ours.play(&calls[1]).await?];
        let Call { method, url, content_type, body, .. } = &calls[0];
        let path = url.split('?').next().unwrap().trim_end_matches("/status").to_owned();
        let context = || {
            format!(
                "request {number}: {method} {url} {content_type}\nbody: {body}\nbefore: {}",
                json!(last.get(&path))
            )
        };
        require_equal(&answers[0], &answers[1], context)?;
        last.extend(
            real.seen.states.get(&path).and_then(|states| states.last()).map(|state| (path, state.clone())),
        );
        *codes.entry(answers[0][0]["code"].as_u64().unwrap()).or_default() += 1;
    }
    let mut events = 0;
    for ((url, real), (_, ours)) in real.events().await?.into_iter().zip(ours.events().await?) {
        for at in 0..real.len().max(ours.len()) {
            require_equal(&json!(real.get(at)), &json!(ours.get(at)), || format!("event {at} of {url}"))?;
        }
        events += real.len();
    }
    println!("answers by code: {codes:?}; events: {events}");
    assert!(
        [200, 201, 400, 404, 409, 422, 500].iter().all(|code| codes.get(code) > Some(&5)) && events > 1000
    );
    Ok(())
}
