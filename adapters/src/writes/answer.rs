//! What a write's answer says of its effect. Both functions also give the name of the object.

use super::target::Target;
use http::{Method, StatusCode};
use kube_lockfree_core::{
    ResourceVersion,
    schedule::{Effect, State},
    table::Term,
};
use serde::{Deserialize, de::IgnoredAny};

/// As much of an object, or of a `Status`, as is needed. The rest is skipped unread.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Object {
    kind: String,
    metadata: Metadata,
    details: Option<Details>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Metadata {
    name: Option<String>,
    generate_name: Option<String>,
    uid: Option<String>,
    resource_version: Option<String>,
    finalizers: Option<Vec<IgnoredAny>>,
    deletion_timestamp: Option<IgnoredAny>,
}

/// A `Status` has a UID here. A custom resource may have anything.
#[derive(Deserialize)]
#[serde(untagged)]
enum Details {
    Deleted { uid: String },
    Other(IgnoredAny),
}

/// `None` if a successful answer does not say.
pub(super) fn effect_of(
    target: &Target,
    status: StatusCode,
    answer: &[u8],
    precondition: Option<ResourceVersion>,
) -> Option<(String, Effect)> {
    let Object { kind, metadata, details } = serde_json::from_slice(answer).ok()?;
    let is_delete = target.method == Method::DELETE;
    if let ("Status", Some(Details::Deleted { uid })) = (kind.as_str(), details) {
        return (is_delete && !target.name().is_empty())
            .then(|| (target.name().into(), Effect::Deleted(Term::of(&uid))));
    }
    // A list has no name, and neither has the `Status` of an eviction or a binding. A `Scale` has its object's.
    let name = metadata.name.filter(|name| target.name().is_empty() || name == target.name())?;
    let state = State {
        uid: Term::of(metadata.uid.unwrap_or_default()),
        version: Some(ResourceVersion::new(&metadata.resource_version?)),
        has_finalizers: metadata.finalizers.is_some_and(|finalizers| !finalizers.is_empty()),
        is_terminating: metadata.deletion_timestamp.is_some(),
    };
    let effect = match () {
        () if target.method == Method::POST && !target.name().is_empty() => return None,
        () if is_delete && !state.is_terminating => Effect::Deleted(state.uid),
        () if status == StatusCode::CREATED => Effect::Created(state),
        () => Effect::Stored { state, precondition },
    };
    Some((name, effect))
}

/// What may have been written, by the `request` alone. `None` if that names nothing, as an access review does.
pub(super) fn unknown_effect_of(target: &Target, request: &[u8]) -> Option<(String, Effect)> {
    if !target.name().is_empty() {
        return Some((target.name().into(), Effect::Unknown));
    }
    let metadata = match serde_json::from_slice::<Object>(request) {
        Ok(object) if target.method == Method::POST => object.metadata,
        _ => return Some((String::new(), Effect::UnknownNames("".into()))),
    };
    if let Some(name) = metadata.name.filter(|name| !name.is_empty()) {
        return Some((name, Effect::Unknown));
    }
    // The server shortens a prefix, so that the name fits a label.
    const LONGEST_PREFIX: usize = 58;
    let prefix = metadata.generate_name?;
    Some((String::new(), Effect::UnknownNames(prefix[..prefix.floor_char_boundary(LONGEST_PREFIX)].into())))
}
