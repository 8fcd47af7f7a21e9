//! What a client has asked for.

use super::{failure::Failure, kind::resource_name};
use http::{
    HeaderName, Method,
    header::{ACCEPT, CONTENT_TYPE},
    request::Parts,
};
use kube::Resource;
use percent_encoding::percent_decode_str;
use std::{collections::BTreeMap, fmt};
use tokio::time::Instant;

/// What a request does, as RBAC tells them apart. `Display` gives the name in a Role.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Verb {
    /// Reads one object.
    Get,
    /// Reads a page of a list.
    List,
    /// Opens a watch, which may begin with a list.
    Watch,
    /// Creates an object, or an eviction.
    Create,
    /// Replaces an object.
    Update,
    /// Patches or applies an object.
    Patch,
    /// Deletes an object.
    Delete,
    /// Deletes the objects that a selector names.
    DeleteCollection,
}

impl fmt::Display for Verb {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&format!("{self:?}").to_lowercase())
    }
}

/// A request, without its body. `Display` gives `patch deployments prod/web status`.
#[derive(Clone, Debug)]
pub struct Request {
    verb: Verb,
    at: Instant,
    api_version: String,
    plural: String,
    namespace: Option<String>,
    pub(crate) name: Option<String>,
    subresource: Option<String>,
    accept: String,
    content_type: String,
    parameters: BTreeMap<String, String>,
}

impl Request {
    pub(crate) fn parse(head: &Parts) -> Result<Self, Failure> {
        let unmodelled = || Failure::unmodelled(format_args!("{} {}", head.method, head.uri.path()));
        let segments =
            Vec::from_iter(head.uri.path().split('/').map(|it| percent_decode_str(it).decode_utf8_lossy()));
        let segments = Vec::from_iter(segments.iter().map(|it| &**it));
        let (api_version, rest) = match &segments[..] {
            ["", "api", version, rest @ ..] => (version.to_string(), rest),
            ["", "apis", group, version, rest @ ..] => (format!("{group}/{version}"), rest),
            _ => return Err(unmodelled()),
        };
        let (namespace, rest) = match rest {
            ["namespaces", _, "status" | "finalize"] => (None, rest),
            ["namespaces", namespace, rest @ ..] if !rest.is_empty() => (Some(namespace.to_string()), rest),
            _ => (None, rest),
        };
        let [plural, name, subresource] = [0, 1, 2].map(|at| rest.get(at).map(|it| it.to_string()));
        let parameters: BTreeMap<String, String> =
            form_urlencoded::parse(head.uri.query().unwrap_or_default().as_bytes()).into_owned().collect();
        let verb = match head.method {
            Method::GET if name.is_some() => Verb::Get,
            Method::GET if parameters.get("watch").is_some_and(|it| it == "true" || it == "1") => Verb::Watch,
            Method::GET => Verb::List,
            Method::POST => Verb::Create,
            Method::PUT => Verb::Update,
            Method::PATCH => Verb::Patch,
            Method::DELETE if name.is_some() => Verb::Delete,
            Method::DELETE => Verb::DeleteCollection,
            _ => return Err(unmodelled()),
        };
        let header = |name: HeaderName| {
            head.headers.get(name).and_then(|it| it.to_str().ok()).unwrap_or_default().to_owned()
        };
        let (accept, content_type) = (header(ACCEPT), header(CONTENT_TYPE));
        if accept.contains("as=Table") {
            return Err(Failure::unmodelled("tables"));
        }
        let plural = plural.ok_or_else(unmodelled)?;
        Ok(Self {
            verb,
            at: Instant::now(),
            api_version,
            plural,
            namespace,
            name,
            subresource,
            accept,
            content_type,
            parameters,
        })
    }

    /// What it does.
    #[must_use]
    pub fn verb(&self) -> Verb {
        self.verb
    }

    /// Whether it creates, changes or deletes.
    #[must_use]
    pub fn is_write(&self) -> bool {
        !matches!(self.verb, Verb::Get | Verb::List | Verb::Watch)
    }

    /// Whether it is for objects of this kind, in any version.
    #[must_use]
    pub fn is_for<K: Resource<DynamicType = ()>>(&self) -> bool {
        self.resource() == resource_of::<K>()
    }

    /// The namespace in its path.
    #[must_use]
    pub fn namespace(&self) -> Option<&str> {
        self.namespace.as_deref()
    }

    /// The name in its path. A create has none.
    #[must_use]
    pub fn name(&self) -> Option<&str> {
        self.name.as_deref()
    }

    /// Such as `status`.
    #[must_use]
    pub fn subresource(&self) -> Option<&str> {
        self.subresource.as_deref()
    }

    /// A parameter of its query, or the empty string.
    #[must_use]
    pub fn parameter(&self, name: &str) -> &str {
        self.parameters.get(name).map_or("", String::as_str)
    }

    /// Its `Accept` header, or the empty string. kube sets one to ask for the metadata alone.
    #[must_use]
    pub fn accept(&self) -> &str {
        &self.accept
    }

    /// Whether it is a watch that begins with a list.
    #[must_use]
    pub fn is_streaming_list(&self) -> bool {
        self.parameter("sendInitialEvents") == "true"
    }

    /// When it arrived.
    #[must_use]
    pub fn at(&self) -> Instant {
        self.at
    }

    pub(crate) fn is_metadata_only(&self) -> bool {
        self.accept.contains("as=PartialObjectMetadata")
    }

    pub(crate) fn api_version(&self) -> &str {
        &self.api_version
    }

    pub(crate) fn plural(&self) -> &str {
        &self.plural
    }

    pub(crate) fn resource(&self) -> String {
        resource_name(&self.api_version, &self.plural)
    }

    pub(crate) fn content_type(&self) -> &str {
        &self.content_type
    }

    pub(crate) fn number(&self, parameter: &str) -> Result<Option<u64>, Failure> {
        let text = Some(self.parameter(parameter)).filter(|text| !text.is_empty());
        text.map(str::parse)
            .transpose()
            .map_err(|_| Failure::new(400, format!("{parameter} must be a number")))
    }
}

pub(crate) fn resource_of<K: Resource<DynamicType = ()>>() -> String {
    resource_name(&K::api_version(&()), &K::plural(&()))
}

impl fmt::Display for Request {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let path = Vec::from_iter(self.namespace().into_iter().chain(self.name())).join("/");
        write!(f, "{}", self.verb)?;
        let words = [self.plural(), &path, self.subresource().unwrap_or_default()];
        words
            .iter()
            .filter(|word| !word.is_empty())
            .try_for_each(|word| write!(f, " {}", word.escape_debug()))
    }
}
