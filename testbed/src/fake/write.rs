//! What a create, update, patch or delete does to the stored object, and how it is answered.

use super::{connection::status, request::Request};
use http::Method;
use serde_json::{Value, json};

/// What a write comes to.
pub(super) enum Outcome {
    /// Nothing is stored, and this is the answer.
    Answer(u16, Value),
    /// This is stored, and answered with its new version.
    Store(u16, Value),
    /// The object is removed, and this is the answer.
    Remove(Value),
}

fn refusal(code: u16) -> Outcome {
    Outcome::Answer(code, status(code))
}

fn has_finalizers(object: &Value) -> bool {
    object["metadata"]["finalizers"].as_array().is_some_and(|finalizers| !finalizers.is_empty())
}

/// A subresource is written as its object is, but for an eviction.
pub(super) fn outcome_of(request: &Request, body: Value, stored: Option<Value>) -> Outcome {
    let is_eviction = request.subresource.as_deref() == Some("eviction");
    let Some(stored) = stored else {
        return if request.method == Method::POST && !is_eviction {
            Outcome::Store(201, body)
        } else {
            refusal(404)
        };
    };
    let names_another_version = |holder: &Value| {
        holder.get("resourceVersion").is_some_and(|it| *it != stored["metadata"]["resourceVersion"])
    };
    let mut next = stored.clone();
    match request.method {
        _ if is_eviction => {
            return Outcome::Remove(json!({ "kind": "Status", "status": "Success", "code": 201 }));
        }
        Method::POST => return refusal(409),
        Method::DELETE if names_another_version(&body["preconditions"]) => return refusal(409),
        Method::DELETE if has_finalizers(&stored) => {
            next["metadata"]["deletionTimestamp"] = json!("2020-01-01T00:00:00Z")
        }
        Method::DELETE => {
            let details = json!({ "uid": stored["metadata"]["uid"] });
            return Outcome::Remove(json!({ "kind": "Status", "status": "Success", "details": details }));
        }
        Method::PUT => next = body,
        _ if body.is_array() => {
            // The real server lets a test for `null` pass on a field that is absent.
            let mut operations: Vec<Value> = serde_json::from_value(body).expect("it is an array");
            operations.retain(|it| {
                it["op"] != "test"
                    || !it["value"].is_null()
                    || it["path"].as_str().and_then(|at| stored.pointer(at)).is_some()
            });
            let patch: json_patch::Patch =
                serde_json::from_value(operations.into()).expect("it is a JSON patch");
            if json_patch::patch(&mut next, &patch).is_err() {
                return refusal(422);
            }
        }
        _ => json_patch::merge(&mut next, &body),
    }
    if names_another_version(&next["metadata"]) {
        refusal(409)
    } else if !next["metadata"]["deletionTimestamp"].is_null() && !has_finalizers(&next) {
        Outcome::Remove(next)
    } else if next == stored {
        Outcome::Answer(200, stored)
    } else {
        Outcome::Store(200, next)
    }
}
