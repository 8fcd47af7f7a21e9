//! Which object a request writes.

use crate::object::resource_term;
use bytes::Bytes;
use http::{Method, Request};
use kube_lockfree_core::{ObjectKey, table::Term};
use serde::Deserialize;

/// Requests to these leave their object as it is, and some have streams for bodies.
const SUBRESOURCES_THAT_STORE_NOTHING: [&str; 5] = ["attach", "exec", "portforward", "proxy", "token"];

pub(super) struct Target {
    pub(super) method: Method,
    pub(super) resource: Term,
    /// The name is empty for a create, and for the delete of a collection.
    pub(super) key: ObjectKey,
    subresource: Option<String>,
}

impl Target {
    /// `None` for a request that writes no object.
    pub(super) fn of<B>(request: &Request<B>) -> Option<Self> {
        if request.method().is_safe() {
            return None;
        }
        let path = Vec::from_iter(request.uri().path().split('/').filter(|segment| !segment.is_empty()));
        let (group, rest) = match &path[..] {
            ["api", _, rest @ ..] => ("", rest),
            ["apis", group, _, rest @ ..] => (*group, rest),
            _ => return None,
        };
        let (namespace, rest) = match rest {
            // These are of a Namespace, and not in one.
            ["namespaces", _] | ["namespaces", _, "status" | "finalize"] => ("", rest),
            ["namespaces", namespace, rest @ ..] => (*namespace, rest),
            _ => ("", rest),
        };
        let (plural, name, subresource) = match rest {
            [plural] => (plural, "", None),
            [plural, name] => (plural, *name, None),
            [plural, name, it] if !SUBRESOURCES_THAT_STORE_NOTHING.contains(it) => (plural, *name, Some(*it)),
            _ => return None,
        };
        Some(Self {
            method: request.method().clone(),
            resource: resource_term(group, plural),
            key: ObjectKey::new(namespace, &percent_encoding::percent_decode_str(name).decode_utf8_lossy()),
            subresource: subresource.map(Into::into),
        })
    }

    /// Empty for a collection.
    pub(super) fn name(&self) -> &str {
        self.key.as_key_ref().name
    }

    pub(super) fn with_name(&self, name: &str) -> ObjectKey {
        ObjectKey::new(self.key.as_key_ref().namespace, name)
    }

    pub(super) fn is_dry_run(&self, request: &Request<Bytes>) -> bool {
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct DeleteOptions {
            dry_run: Vec<String>,
        }

        let mut parameters = request.uri().query().unwrap_or_default().split('&');
        let options = || serde_json::from_slice::<DeleteOptions>(request.body());
        parameters.any(|parameter| parameter == "dryRun=All")
            || (self.method == Method::DELETE && options().is_ok_and(|options| !options.dry_run.is_empty()))
    }

    /// Whether the server is known to refuse this write if it names another version than the object's.
    pub(super) fn takes_a_precondition(&self) -> bool {
        self.method != Method::POST
            && !self.name().is_empty()
            && matches!(self.subresource.as_deref(), None | Some("status" | "scale"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn target(request: &str) -> Option<(Term, String)> {
        let (method, uri) = request.split_once(' ').unwrap();
        let target = Target::of(&Request::builder().method(method).uri(uri).body(()).unwrap())?;
        Some((target.resource, target.key.to_string()))
    }

    #[test]
    fn a_path_names_its_resource_and_its_object() {
        let cases = [
            ("POST /api/v1/namespaces/ns/pods?", ("", "pods"), "ns/"),
            ("POST /api/v1/namespaces/ns/pods/a/eviction", ("", "pods"), "ns/a"),
            ("PATCH /apis/apps/v1/namespaces/ns/deployments/a/scale?force", ("apps", "deployments"), "ns/a"),
            ("POST /api/v1/namespaces", ("", "namespaces"), ""),
            ("DELETE /api/v1/namespaces/ns", ("", "namespaces"), "ns"),
            ("PUT /api/v1/namespaces/ns/finalize", ("", "namespaces"), "ns"),
            ("PUT /api/v1/nodes/a/status", ("", "nodes"), "a"),
            ("PUT /apis/rbac/v1/clusterroles/system%3Aa%20b", ("rbac", "clusterroles"), "system:a b"),
        ];
        for (request, (group, plural), key) in cases {
            assert_eq!(target(request), Some((resource_term(group, plural), key.into())), "{request}");
        }
    }

    #[test]
    fn a_request_that_stores_nothing_has_no_target() {
        let pod = "/api/v1/namespaces/ns/pods/a";
        for request in
            [format!("GET {pod}"), format!("POST {pod}/exec"), format!("PUT {pod}/proxy/b"), "POST /".into()]
        {
            assert_eq!(target(&request), None, "{request}");
        }
    }
}
