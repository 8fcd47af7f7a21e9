//! A request to the fake server, and the ways in which it can be answered.

use super::Storage;
use serde_json::{Value, json};
use std::{collections::BTreeMap, time::Duration};
use tokio::time::Instant;

/// What a request asks for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verb {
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

/// A request that the server has received.
#[derive(Clone, Debug)]
pub struct Request {
    /// What it asks for.
    pub verb: Verb,
    /// When it arrived.
    pub at: Instant,
    namespace: Option<String>,
    name: Option<String>,
    pub(super) subresource: Option<String>,
    pub(super) method: http::Method,
    /// Its `Accept` header, or the empty string.
    pub accept: String,
    parameters: BTreeMap<String, String>,
}

/// What the server does with a request.
#[derive(Clone, Debug)]
pub enum Answer {
    /// What a real server would.
    Serve,
    /// An error with this code.
    Status(u16),
    /// Nothing, for ever.
    Hang,
    /// The connection is refused.
    Unreachable,
    /// 200 with this text, and then the end.
    Text(String),
    /// 200 with this text, and then nothing, for ever.
    Stall(String),
    /// Serves a page or an object as it is now, or makes a write and answers, in ten parts, with this long before each.
    Trickle(Duration),
    /// Serves a watch, but never marks the end of its initial events.
    EndlessList,
    /// Serves an object as it was before its last change, if that is still known.
    Outdated,
    /// Makes a write, and then breaks the connection.
    Lost,
    /// An error with this code, and a `Retry-After` of so many seconds.
    RetryAfter(u16, u64),
    /// Serves a watch as some proxies do: its headers come with its first event, or with its end.
    Buffered,
    /// Serves a list or a streaming list from an earlier state, as a watch cache that is out of step does.
    From(Box<Storage>),
    /// Another answer, after a delay.
    After(Duration, Box<Answer>),
}

impl Answer {
    /// This answer, after `seconds`.
    #[must_use]
    pub fn after(self, seconds: u64) -> Self {
        Self::After(Duration::from_secs(seconds), Box::new(self))
    }
}

impl Request {
    pub(super) fn parse<B>(request: &http::Request<B>) -> Self {
        let query = request.uri().query().unwrap_or_default();
        let parameters: BTreeMap<String, String> =
            form_urlencoded::parse(query.as_bytes()).into_owned().collect();
        let path = Vec::from_iter(request.uri().path().split('/'));
        let (namespace, name, subresource) = match path[if path[1] == "api" { 3 } else { 4 }..] {
            ["namespaces", namespace, _, ref rest @ ..] => {
                (Some(namespace), rest.first().copied(), rest.get(1).copied())
            }
            [_, name] => (None, Some(name), None),
            _ => (None, None, None),
        };
        let accept = request.headers().get(http::header::ACCEPT).and_then(|it| it.to_str().ok());
        let verb = match parameters.get("limit").map(String::as_str) {
            _ if !request.method().is_safe() => Verb::Write,
            _ if name.is_some() => Verb::Get,
            _ if parameters.contains_key("watch") => Verb::Watch,
            _ if parameters.get("resourceVersionMatch").is_some_and(|it| it == "Exact") => Verb::ExactProbe,
            Some("1") | None if accept.is_some() => Verb::Probe,
            _ => Verb::List,
        };
        let [namespace, name, subresource] = [namespace, name, subresource].map(|part| part.map(Into::into));
        Self {
            verb,
            at: Instant::now(),
            namespace,
            name,
            subresource,
            method: request.method().clone(),
            accept: accept.unwrap_or_default().into(),
            parameters,
        }
    }

    /// `NAMESPACE/NAME`, or the name alone, of the object that it is for. For a create, the namespace.
    pub fn path(&self) -> String {
        Vec::from_iter(self.namespace.iter().chain(&self.name).map(String::as_str)).join("/")
    }

    /// As much of `object` as it asks for.
    pub(super) fn view(&self, object: &Value) -> Value {
        if self.accept.is_empty() || object["kind"] == "Status" {
            return object.clone();
        }
        json!({ "apiVersion": "meta.k8s.io/v1", "kind": "PartialObjectMetadata", "metadata": object["metadata"] })
    }

    /// The namespace in its path.
    pub fn namespace(&self) -> Option<&str> {
        self.namespace.as_deref()
    }

    /// A parameter of its query, or the empty string.
    pub fn parameter(&self, name: &str) -> &str {
        self.parameters.get(name).map_or("", String::as_str)
    }

    /// Whether it is a watch that begins with a list.
    pub fn is_streaming_list(&self) -> bool {
        self.parameter("sendInitialEvents") == "true"
    }

    /// Understands `KEY`, `KEY=VALUE` and `KEY!=VALUE`.
    pub(super) fn selects(&self, object: &Value) -> bool {
        let meets = |selector: &str, value_of: &dyn Fn(&str) -> Option<String>| {
            self.parameter(selector).split_terminator(',').all(|requirement| {
                match requirement.split_once('=') {
                    None => value_of(requirement).is_some(),
                    Some((key, value)) => match key.strip_suffix('!') {
                        Some(key) => value_of(key).as_deref() != Some(value),
                        None => value_of(key).as_deref() == Some(value),
                    },
                }
            })
        };
        let text = |value: &Value| value.as_str().map(String::from);
        self.namespace().is_none_or(|namespace| object["metadata"]["namespace"] == namespace)
            && meets("labelSelector", &|key| text(&object["metadata"]["labels"][key]))
            && meets("fieldSelector", &|path| {
                text(path.split('.').fold(object, |value, field| &value[field]))
            })
    }
}
