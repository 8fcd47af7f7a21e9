//! Short ways to work an in-memory cluster, for tests of this library's own requests.

use k8s_openapi::api::core::v1::ConfigMap;
use kube_lockfree_testing::{Answer, Cluster, Request, Verb};
use serde_json::{Value, json};

/// What a cache or a reconcile sends a request for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Purpose {
    /// A page of a list.
    List,
    /// A watch, perhaps with a streaming list.
    Watch,
    /// A list of one object's metadata, as a rewind check or a wait for a write makes.
    Probe,
    /// The same at an exact revision, which only the storage can answer.
    ExactProbe,
    /// One object.
    Get,
    /// A create, update, patch or delete.
    Write,
}

impl Purpose {
    /// That of `request`.
    pub fn of(request: &Request) -> Self {
        match request.verb() {
            Verb::Get => Self::Get,
            Verb::Watch => Self::Watch,
            Verb::List if request.parameter("resourceVersionMatch") == "Exact" => Self::ExactProbe,
            Verb::List if matches!(request.parameter("limit"), "1" | "") && !request.accept().is_empty() => {
                Self::Probe
            }
            Verb::List => Self::List,
            _ => Self::Write,
        }
    }
}

/// The namespace and the name in `NAMESPACE/NAME`, or in a name alone.
fn split(path: &str) -> (&str, &str) {
    path.split_once('/').unwrap_or(("", path))
}

/// Objects are named by their paths, and are ConfigMaps unless they say otherwise.
pub trait Shorthand {
    /// [Stores](Cluster::store) an object under this path.
    fn put(&self, path: &str, object: Value) -> Value;

    /// [Removes](Cluster::expire) ConfigMaps, all at one version.
    fn remove(&self, paths: &[&str]);

    /// From now on answers each request with this purpose so, and serves the rest.
    fn answer_each(&self, purpose: Purpose, answer: Answer);

    /// The requests with this purpose so far.
    fn requests_to(&self, purpose: Purpose) -> Vec<Request>;

    /// How many watches are open.
    fn watches(&self) -> usize;
}

impl Shorthand for Cluster {
    fn put(&self, path: &str, mut object: Value) -> Value {
        if object["kind"].is_null() {
            (object["apiVersion"], object["kind"]) = (json!("v1"), json!("ConfigMap"));
        }
        let (namespace, name) = split(path);
        (object["metadata"]["namespace"], object["metadata"]["name"]) = (json!(namespace), json!(name));
        self.store(&object).expect("it has a kind and a name")
    }

    fn remove(&self, paths: &[&str]) {
        self.expire::<ConfigMap>(paths.iter().copied().map(split));
    }

    fn answer_each(&self, purpose: Purpose, answer: Answer) {
        self.answer(
            move |request| if Purpose::of(request) == purpose { answer.clone() } else { Answer::Serve },
        );
    }

    fn requests_to(&self, purpose: Purpose) -> Vec<Request> {
        self.requests().into_iter().filter(|request| Purpose::of(request) == purpose).collect()
    }

    fn watches(&self) -> usize {
        let mut count = 0;
        self.each_watch(|_| count += 1);
        count
    }
}
