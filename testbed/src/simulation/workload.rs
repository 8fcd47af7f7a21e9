//! What the simulated owners read, through the adapters and straight from the server's truth.

use super::{
    forms::Form,
    server::{Server, locate},
};
use fastrand::Rng;
use k8s_openapi::{api::core::v1::ConfigMap, apimachinery::pkg::apis::meta::v1::OwnerReference};
use kube::{
    ResourceExt,
    core::{Expression, ObjectMeta},
};
use kube_lockfree::{Error, Index, Query, Reads};
use std::{collections::BTreeSet, sync::Arc, time::Duration};

const TIERS: [&str; 3] = ["web", "db", "batch"];

/// The versions of all that one reconcile read, with a note for each absent object.
pub(super) type Seen = BTreeSet<String>;

/// All that a reconcile saw if a read failed on a bad object.
pub(super) const UNDECODABLE: &str = "Undecodable";

/// An object that names another (`next`), has a `tier`, and is owned by an owner in its namespace.
pub(super) fn random_object(number: usize, names: usize, rng: &mut Rng) -> ConfigMap {
    let (namespace, name) = locate(number);
    let owner = OwnerReference {
        api_version: "v1".into(),
        kind: "ConfigMap".into(),
        name: locate(rng.usize(..names / 2) * 2 + number % 2).1,
        uid: "any".into(),
        ..OwnerReference::default()
    };
    let labels = [("tier", TIERS[rng.usize(..3)].to_owned()), ("group", rng.usize(..names / 2).to_string())];
    let data = [("next", rng.usize(..names)), ("plan", rng.usize(..4))];
    ConfigMap {
        metadata: ObjectMeta {
            namespace: Some(namespace),
            name: Some(name),
            labels: Some(labels.map(|(key, value)| (key.into(), value)).into()),
            annotations: Some([("next".into(), data[0].1.to_string())].into()),
            owner_references: Some(vec![owner]),
            ..ObjectMeta::default()
        },
        data: Some(data.map(|(key, value)| (key.into(), value.to_string())).into()),
        ..ConfigMap::default()
    }
}

pub(super) fn field(object: &ConfigMap, key: &str) -> usize {
    object.data.as_ref().and_then(|data| data[key].parse().ok()).expect("every object has its fields")
}

pub(super) fn stamp(object: &impl ResourceExt) -> String {
    format!("{}@{}", object.name_any(), object.resource_version().unwrap_or_default())
}

pub(super) fn stamps<'a, K: ResourceExt + 'a>(objects: impl IntoIterator<Item = &'a Arc<K>>) -> Vec<String> {
    objects.into_iter().map(|object| stamp(&**object)).collect()
}

/// An owner's state, apart from its own writes.
fn edition(owner: &ConfigMap) -> String {
    format!("self {}", owner.annotations()["edition"])
}

fn parent(child: &impl ResourceExt) -> String {
    child.owner_references()[0].name.clone()
}

pub(super) struct Inputs<F: Form> {
    pub(super) form: F,
    by_next: Index<F::Stored, usize>,
    by_parent: Index<F::Stored, String>,
}

impl<F: Form> Inputs<F> {
    pub(super) fn new(form: F) -> Self {
        Self {
            by_next: form.index_by_next(),
            by_parent: form.cache().add_index(|input| [parent(input)]),
            form,
        }
    }

    /// Reads what `owner`'s plan says, pausing between reads so that the cluster changes under it.
    pub(super) async fn read(
        &self,
        owner: &ConfigMap,
        reads: &Reads,
        pause: Duration,
    ) -> Result<Seen, Error> {
        let mut seen = Seen::from([edition(owner)]);
        let mut next = field(owner, "next");
        let group = Expression::Equal("group".into(), owner.labels()["group"].clone());
        let listed: Vec<String> = match field(owner, "plan") {
            0 => Vec::new(),
            1 => {
                let query =
                    Query::all().matching(group).matching(Expression::NotEqual("tier".into(), "db".into()));
                stamps(&self.form.list(reads, &query).await?)
            }
            2 => {
                let query = Query::all().in_namespace("ns-0").indexed(&self.by_next, next);
                stamps(&self.form.list(reads, &query.skip_undecodable()).await?)
            }
            // Untracked: only `owns` keeps this one current.
            _ => stamps(&self.form.cache().list(&Query::all().indexed(&self.by_parent, owner.name_any()))),
        };
        seen.extend(listed.iter().map(|stamp| format!("listed {stamp}")));
        for _ in 0..2 {
            tokio::time::sleep(pause).await;
            let (namespace, name) = locate(next);
            let input = self.form.get(reads, &namespace, &name).await?;
            next = follow(next, input.as_deref(), &mut seen);
        }
        Ok(seen)
    }
}

fn follow(number: usize, input: Option<&ConfigMap>, seen: &mut Seen) -> usize {
    seen.insert(input.map_or(format!("missing {number}"), stamp));
    input.map_or(number, |input| field(input, "next"))
}

/// What [`Inputs::read`] must give once the cluster is quiet.
pub(super) fn truth(owner: &ConfigMap, inputs: &Server) -> Seen {
    let mut seen = Seen::from([edition(owner)]);
    let (mut next, plan) = (field(owner, "next"), field(owner, "plan"));
    let is_listed = |(number, input): &(&usize, &ConfigMap)| match plan {
        0 => false,
        1 => input.labels()["group"] == owner.labels()["group"] && input.labels()["tier"] != "db",
        2 => number.is_multiple_of(2) && field(input, "next") == next,
        _ => parent(*input) == owner.name_any(),
    };
    for (number, input) in inputs.objects.iter().filter(is_listed) {
        if !inputs.bad.contains(number) {
            seen.insert(format!("listed {}", stamp(input)));
        } else if plan == 1 {
            return Seen::from([UNDECODABLE.into()]);
        }
    }
    for _ in 0..2 {
        if inputs.bad.contains(&next) {
            return Seen::from([UNDECODABLE.into()]);
        }
        next = follow(next, inputs.objects.get(&next), &mut seen);
    }
    seen
}

/// Leaves out what an untracked list showed of objects that are bad now: any good state that they once had.
pub(super) fn without_last_good_states(seen: &Seen, owner: &ConfigMap, inputs: &Server) -> Seen {
    let is_bad =
        |entry: &str| entry.strip_prefix("listed ").is_some_and(|stamp| inputs.is_bad(name_in(stamp)));
    seen.iter().filter(|entry| field(owner, "plan") < 3 || !is_bad(entry)).cloned().collect()
}

/// The names of the inputs that were found by a tracked read.
pub(super) fn tracked_in(seen: &Seen, owner: &ConfigMap) -> Vec<String> {
    let tracked = seen
        .iter()
        .map(|entry| entry.strip_prefix("listed ").filter(|_| field(owner, "plan") < 3).unwrap_or(entry));
    tracked
        .filter(|stamp| stamp.contains('@') && !stamp.contains(' '))
        .map(|stamp| name_in(stamp).into())
        .collect()
}

pub(super) fn name_in(stamp: &str) -> &str {
    stamp.split_once('@').map_or(stamp, |(name, _)| name)
}
