//! Label and field selectors.

use super::{
    failure::Failure,
    kind::Kind,
    metadata::{is_label_key, is_label_value},
    object::Object,
    request::Request,
};
use serde_json::Value;
use std::mem;

#[derive(Debug)]
struct Requirement {
    key: String,
    /// `None` is any value.
    values: Option<Vec<String>>,
    is_negated: bool,
}

impl Requirement {
    fn admits(&self, value: Option<&str>) -> bool {
        let is_listed = |value: &str| self.values.as_ref().is_none_or(|all| all.iter().any(|it| it == value));
        value.is_some_and(is_listed) != self.is_negated
    }
}

#[derive(Debug)]
pub(super) struct Selector {
    labels: Vec<Requirement>,
    fields: Vec<Requirement>,
}

impl Selector {
    pub(super) fn of(request: &Request, kind: &Kind) -> Result<Self, Failure> {
        let labels =
            split(request.parameter("labelSelector").trim(), true).into_iter().map(label_requirement);
        let fields = split(request.parameter("fieldSelector"), false).into_iter().filter(|it| !it.is_empty());
        Ok(Self {
            labels: labels.collect::<Result<_, _>>()?,
            fields: fields.map(|text| field_requirement(text, kind)).collect::<Result<_, _>>()?,
        })
    }

    pub(super) fn is_empty(&self) -> bool {
        self.labels.is_empty() && self.fields.is_empty()
    }

    pub(super) fn names_one(&self) -> bool {
        self.fields.iter().any(|it| it.key == "metadata.name" && !it.is_negated)
    }

    pub(super) fn selects(&self, object: &Value) -> bool {
        let admits_field = |requirement: &Requirement| match requirement
            .key
            .split('.')
            .fold(object, |value, field| &value[field])
        {
            scalar @ (Value::Bool(_) | Value::Number(_)) => requirement.admits(Some(&scalar.to_string())),
            other => requirement.admits(Some(other.text())),
        };
        self.labels.iter().all(|it| it.admits(object["metadata"]["labels"][&it.key].as_str()))
            && self.fields.iter().all(admits_field)
    }
}

/// Splits at each comma that is not escaped, and not in a set of values if there can be any.
fn split(selector: &str, has_sets: bool) -> Vec<&str> {
    let (mut is_in_set, mut is_escaped) = (false, false);
    let is_separator = |next: char| {
        let was_escaped = mem::replace(&mut is_escaped, false);
        is_escaped = next == '\\' && !was_escaped;
        is_in_set = has_sets && (next == '(' || is_in_set && next != ')');
        next == ',' && !was_escaped && !is_in_set
    };
    if selector.is_empty() { Vec::new() } else { selector.split(is_separator).collect() }
}

/// The key, the value, and whether the operator is `!=`.
fn comparison(text: &str) -> Option<(&str, &str, bool)> {
    let (key, value) = text.split_once('=')?;
    Some(match key.strip_suffix('!') {
        Some(key) => (key, value, true),
        None => (key, value.strip_prefix('=').unwrap_or(value), false),
    })
}

fn label_requirement(text: &str) -> Result<Requirement, Failure> {
    let (text, bad) = (text.trim(), || Failure::new(400, format!("unable to parse requirement {text:?}")));
    let (key, values, is_negated) = if text.contains(['<', '>']) {
        return Err(Failure::unmodelled("label selectors that compare numbers"));
    } else if let Some((key, value, is_negated)) = comparison(text) {
        (key, Some(vec![value]), is_negated)
    } else if let Some((head, set)) = text.strip_suffix(')').and_then(|text| text.split_once('(')) {
        match Vec::from_iter(head.split_whitespace())[..] {
            [key, operator @ ("in" | "notin")] => (key, Some(set.split(',').collect()), operator == "notin"),
            _ => return Err(bad()),
        }
    } else {
        (text.strip_prefix('!').unwrap_or(text), None, text.starts_with('!'))
    };
    let values = values.map(|values| Vec::from_iter(values.into_iter().map(|it| it.trim().to_owned())));
    let is_valid = is_label_key(key.trim()) && values.iter().flatten().all(|it| is_label_value(it));
    is_valid.then(|| Requirement { key: key.trim().into(), values, is_negated }).ok_or_else(bad)
}

fn field_requirement(text: &str, kind: &Kind) -> Result<Requirement, Failure> {
    let Some((key, value, is_negated)) = comparison(text) else {
        return Err(Failure::new(400, format!("invalid selector: can't understand {text:?}")));
    };
    let is_selectable = matches!(key, "metadata.name" | "metadata.namespace")
        || kind.rules.selectable_fields.iter().any(|it| it == key);
    if !is_selectable {
        // These have fields whose value in a selector is worked out, and not just read.
        let has_more =
            ["Event", "Job", "Node", "Pod", "ReplicaSet", "ReplicationController", "ResourceSlice"];
        return Err(match !kind.rules.is_custom && has_more.contains(&&*kind.name) {
            true => Failure::unmodelled(format_args!("selecting {} by the field {key:?}", kind.plural)),
            false => Failure::new(400, format!("field label not supported: {}", key.escape_debug())),
        });
    }
    let value = Vec::from_iter(value.split(r"\\").map(|part| part.replace('\\', ""))).join(r"\");
    Ok(Requirement { key: key.into(), values: Some(vec![value]), is_negated })
}
