//! OpenAPI schemas, and the pruning, defaulting and validation that follow from them.

use super::failure::Violation;
use k8s_openapi::ByteString;
use serde::Deserialize;
use serde_json::{Map, Value};
use std::{
    collections::{BTreeMap, HashMap, HashSet},
    sync::LazyLock,
};

/// The schema of a value of which nothing is known.
pub(super) static ANY: LazyLock<Schema> = LazyLock::new(Schema::default);

static BUILT_IN: LazyLock<HashMap<String, Schema>> = LazyLock::new(|| {
    serde_json::from_str(include_str!("built_in_schemas.json")).expect("a test has made the file")
});

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Schema {
    /// The name of a built-in type, which is the rest of this schema.
    #[serde(rename = "$ref")]
    reference: Option<String>,
    #[serde(rename = "type")]
    type_name: String,
    format: String,
    properties: BTreeMap<String, Schema>,
    additional_properties: Option<Additional>,
    items: Option<Box<Schema>>,
    required: Vec<String>,
    #[serde(rename = "enum")]
    choices: Vec<Value>,
    default: Value,
    nullable: bool,
    #[serde(rename = "x-kubernetes-list-type")]
    pub(super) list_type: String,
    #[serde(rename = "x-kubernetes-list-map-keys")]
    list_keys: Vec<String>,
    #[serde(rename = "x-kubernetes-map-type")]
    map_type: Option<String>,
    #[serde(rename = "x-kubernetes-preserve-unknown-fields")]
    preserves_unknown_fields: bool,
    #[serde(rename = "x-kubernetes-embedded-resource")]
    is_resource: bool,
}

#[derive(Debug, Deserialize)]
#[serde(untagged)]
enum Additional {
    Allowed(bool),
    Schema(Box<Schema>),
}

/// What [`Schema::normalize`] has found.
#[derive(Default)]
pub(super) struct Findings {
    /// The fields that it has pruned.
    pub(super) unknown: Vec<String>,
    /// A real server cannot even decode these.
    pub(super) undecodable: Vec<Violation>,
    pub(super) mistyped: Vec<Violation>,
    /// What only a whole object must get right, and a patch need not.
    pub(super) invalid: Vec<Violation>,
    /// The nulls that it has dropped from a custom object.
    pub(super) nulls: Vec<Violation>,
    /// The elements of a list that share their key with an earlier one.
    pub(super) repeated: Vec<Violation>,
}

impl Schema {
    pub(super) fn of_built_in(name: &str) -> Self {
        Self { reference: Some(name.into()), ..Self::default() }
    }

    /// The same, for a whole object, whose schema need not list its type and metadata.
    pub(super) fn into_resource(self) -> Self {
        Self { is_resource: true, ..self }
    }

    pub(super) fn resolved(&self) -> &Self {
        self.reference.as_deref().and_then(|name| BUILT_IN.get(name)).unwrap_or(self)
    }

    pub(super) fn is_atomic_map(&self) -> bool {
        self.map_type.as_ref().or(self.resolved().map_type.as_ref()).is_some_and(|it| it == "atomic")
    }

    /// A field that it declares by name.
    pub(super) fn property(&self, name: &str) -> Option<&Self> {
        static METADATA: LazyLock<Schema> = LazyLock::new(|| Schema::of_built_in("meta.v1.ObjectMeta"));
        match name {
            "metadata" if self.is_resource => Some(&METADATA),
            "apiVersion" | "kind" if self.is_resource => Some(&ANY),
            _ => self.resolved().properties.get(name),
        }
    }

    /// `None` for a field that is pruned.
    pub(super) fn field(&self, name: &str) -> Option<&Self> {
        let this = self.resolved();
        self.property(name).or(match &this.additional_properties {
            Some(Additional::Schema(schema)) => Some(schema),
            Some(Additional::Allowed(is_allowed)) => is_allowed.then_some(&*ANY),
            None => (this.preserves_unknown_fields || this.type_name.is_empty()).then_some(&*ANY),
        })
    }

    pub(super) fn element(&self) -> &Self {
        self.items.as_deref().unwrap_or(&ANY)
    }

    /// How `managedFields` names an element of this list, or `None` if the list is atomic.
    pub(super) fn step_to(&self, element: &Value) -> Option<String> {
        let key = |name: &String| {
            let default = || Some(&self.element().property(name)?.default).filter(|it| !it.is_null());
            Some((name.clone(), element.get(name).or_else(default)?.clone()))
        };
        match &*self.list_type {
            "set" => Some(format!("v:{element}")),
            "map" => {
                // Sorted here, as serde_json may have been built to keep the order of insertion.
                let keys = BTreeMap::from_iter(self.list_keys.iter().filter_map(key));
                Some(format!("k:{}", Value::from_iter(keys)))
            }
            _ => None,
        }
    }

    /// The position of the first element that has the key of an earlier one.
    fn first_repeated(&self, elements: &[Value]) -> Option<usize> {
        let mut seen: HashSet<String> = HashSet::new();
        elements.iter().position(|element| self.step_to(element).is_some_and(|step| !seen.insert(step)))
    }

    /// Prunes `value`, fills in its defaults, and checks it.
    pub(super) fn normalize(&self, value: &mut Value) -> Findings {
        let mut findings = Findings::default();
        findings.visit(self, value, "", false);
        findings
    }

    fn admits_type_of(&self, value: &Value) -> bool {
        match &*self.type_name {
            _ if value.is_null() && self.nullable => true,
            "object" => value.is_object(),
            "array" => value.is_array(),
            "string" if self.format == "byte" => ByteString::deserialize(value).is_ok(),
            "string" => value.is_string(),
            "integer" => value.is_i64(),
            "number" => value.is_number(),
            "boolean" => value.is_boolean(),
            _ => true,
        }
    }
}

impl Findings {
    /// A real server decodes a built-in type into a Go struct, and so forgets its nulls and its empty collections.
    fn visit(&mut self, schema: &Schema, value: &mut Value, path: &str, is_built_in: bool) {
        let (resolved, is_built_in) = (schema.resolved(), is_built_in || schema.reference.is_some());
        if resolved.format == "quantity" && value.is_number() {
            *value = value.to_string().into();
        }
        if !resolved.admits_type_of(value) {
            let expected = if resolved.format == "byte" { "Base64" } else { &resolved.type_name };
            let violation =
                Violation::new(path, "FieldValueTypeInvalid", format!("must be of type {expected}"));
            return if is_built_in { &mut self.undecodable } else { &mut self.mistyped }.push(violation);
        }
        if !value.is_null() && !resolved.choices.is_empty() && !resolved.choices.contains(value) {
            self.invalid.push(Violation::new(path, "FieldValueNotSupported", "Unsupported value"));
        }
        match value {
            Value::Object(fields) => self.visit_fields(schema, fields, path, is_built_in),
            Value::Array(elements) => {
                for (at, element) in elements.iter_mut().enumerate() {
                    self.visit(resolved.element(), element, &format!("{path}[{at}]"), is_built_in);
                }
                if let Some(at) = resolved.first_repeated(elements) {
                    let violation =
                        || Violation::new(format!("{path}[{at}]"), "FieldValueDuplicate", "Duplicate value");
                    self.repeated.push(violation());
                    self.invalid.extend((!is_built_in).then(violation));
                }
            }
            _ => {}
        }
    }

    fn visit_fields(
        &mut self,
        schema: &Schema,
        fields: &mut Map<String, Value>,
        path: &str,
        is_built_in: bool,
    ) {
        let path_of = |name: &str| if path.is_empty() { name.into() } else { format!("{path}.{name}") };
        for (name, property) in &schema.resolved().properties {
            if !property.default.is_null() && !fields.contains_key(name) {
                fields.insert(name.clone(), property.default.clone());
            }
        }
        fields.retain(|name, value| {
            let Some(field) = schema.field(name) else {
                self.unknown.push(path_of(name));
                return false;
            };
            if value.is_null() && !field.nullable && !std::ptr::eq(field, &*ANY) {
                if field.default.is_null() {
                    self.nulls.extend(
                        (!is_built_in).then(|| Violation::invalid(path_of(name), "it must not be null")),
                    );
                    return false;
                }
                value.clone_from(&field.default);
            }
            self.visit(field, value, &path_of(name), is_built_in);
            let is_empty = value.as_array().is_some_and(Vec::is_empty) && field.items.is_some()
                || value.as_object().is_some_and(Map::is_empty) && field.additional_properties.is_some();
            !(is_built_in && is_empty)
        });
        let missing = schema.required.iter().filter(|name| !fields.contains_key(*name));
        self.invalid.extend(missing.map(|name| Violation::required(path_of(name))));
    }
}
