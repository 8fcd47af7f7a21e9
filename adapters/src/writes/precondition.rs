//! Makes a write conditional on a version, which proves where it began.
//!
//! A write that changes nothing is answered with the current version, which may be another writer's. Without a
//! precondition, that writer's change could not be told from an echo.

use bytes::Bytes;
use http::{Method, Request, header::CONTENT_TYPE};
use kube_lockfree_core::ResourceVersion;
use serde_json::{
    json,
    value::{RawValue, to_raw_value},
};
use std::collections::BTreeMap;

/// A JSON object whose values keep their text.
type Fields<'a> = BTreeMap<String, &'a RawValue>;

const VERSION: &str = "resourceVersion";

/// The field of the request's body that has the version.
fn holder(request: &Request<Bytes>) -> &'static str {
    if request.method() == Method::DELETE { "preconditions" } else { "metadata" }
}

fn fields(json: &[u8]) -> Option<Fields<'_>> {
    serde_json::from_slice::<Option<Fields<'_>>>(json).ok().map(Option::unwrap_or_default)
}

/// The version that the request is conditional on already.
pub(super) fn of(request: &Request<Bytes>) -> Option<ResourceVersion> {
    let holder = fields(fields(request.body())?.get(holder(request))?.get().as_bytes())?;
    let version: String = serde_json::from_str(holder.get(VERSION)?.get()).ok()?;
    (!version.is_empty()).then(|| ResourceVersion::new(&version))
}

/// `None` if the body is not JSON.
pub(super) fn added_to(request: &Request<Bytes>, version: &ResourceVersion) -> Option<Request<Bytes>> {
    let version = to_raw_value(&version.to_string()).ok()?;
    let body = if request.headers().get(CONTENT_TYPE).is_some_and(|it| it == "application/json-patch+json") {
        let mut operations: Vec<&RawValue> = serde_json::from_slice(request.body()).ok()?;
        // A `test` that fails is answered with 422, and this with 409. It is last, so the caller's tests see no change.
        let operation = json!({ "op": "replace", "path": "/metadata/resourceVersion", "value": version });
        let operation = to_raw_value(&operation).ok()?;
        operations.push(&operation);
        serde_json::to_vec(&operations)
    } else {
        let mut body = fields(request.body())?;
        let mut inner = fields(body.get(holder(request)).map_or("null", |it| it.get()).as_bytes())?;
        inner.insert(VERSION.into(), &version);
        let inner = to_raw_value(&inner).ok()?;
        body.insert(holder(request).into(), &inner);
        serde_json::to_vec(&body)
    };
    let body = Bytes::from(body.ok()?);
    Some(request.clone().map(|_| body))
}
