//! Objects from YAML.

use crate::{object::Watchable, redact};
use kube_lockfree_core::{Error, ErrorKind};
use serde_json::Value;

/// The objects of kind `K` in a manifest of one or more YAML documents. Other kinds are passed over.
///
/// As for kubectl, a document may be a `List`, and a number such as `0644` is octal.
///
/// # Errors
/// [`ErrorKind::Undecodable`] if the text is not YAML, an object has no `kind`, or one of this kind is no valid `K`.
/// The message does not quote it.
pub fn from_yaml<K: Watchable<DynamicType: Default>>(manifest: &str) -> Result<Vec<K>, Error> {
    let fail = |message: String| Error::new(ErrorKind::Undecodable, &"manifest".into(), message);
    let options = serde_saphyr::options! { legacy_octal_numbers: true };
    let documents: Vec<Value> =
        serde_saphyr::from_multiple_with_options(manifest, options).map_err(|cause| {
            let place = cause.location().map(|it| format!(" at line {} column {}", it.line(), it.column()));
            fail(format!("it is not valid YAML{}", place.unwrap_or_default()))
        })?;
    let mut objects: Vec<K> = Vec::new();
    for (number, document) in (1..).zip(&documents) {
        collect(document, &mut objects).map_err(|reason| fail(format!("document {number}: {reason}")))?;
    }
    Ok(objects)
}

fn collect<K: Watchable<DynamicType: Default>>(object: &Value, objects: &mut Vec<K>) -> Result<(), String> {
    let kind = object["kind"].as_str().ok_or("it has no kind")?;
    let api_version = object["apiVersion"].as_str().ok_or("it has no apiVersion")?;
    let (group, dyntype) = (api_version.split_once('/').map_or("", |(group, _)| group), Default::default());
    if kind == K::kind(&dyntype) && group == K::group(&dyntype) {
        objects
            .push(serde_json::from_str(&object.to_string()).map_err(|cause| redact::decode_error(&cause))?);
    } else if let Some(items) = object["items"].as_array().filter(|_| kind.ends_with("List")) {
        items.iter().try_for_each(|item| collect(item, objects))?;
    }
    Ok(())
}
