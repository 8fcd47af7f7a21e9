//! An object as the server sent it. Reading one never fails, so one bad object cannot fail its neighbours.
//!
//! One pass copies the text field by field, hashes it, and picks out the identity.

use super::text::Text;
use kube_lockfree_core::{
    DefaultHashBuilder, KeyRef,
    ledger::{Identity, Incoming},
};
use serde::{
    Deserialize, Deserializer,
    de::{self, DeserializeSeed, IgnoredAny, MapAccess, SeqAccess, Visitor},
};
use serde_json::value::RawValue;
use std::{collections::BTreeMap, fmt, hash::BuildHasher, ops::Range, sync::LazyLock};

/// An object's JSON, with the namespace, name, UID and version that could be read from it.
#[derive(Clone, Default)]
pub(crate) struct Raw {
    /// The JSON, and after it those parts of the identity that it spells with escapes.
    text: String,
    json_len: usize,
    /// Of the values of [`SPANNED`]. Empty for one that is absent.
    spans: [Range<usize>; 6],
    has_kind: bool,
    fingerprint: u64,
}

/// Fields of the metadata. The first four are the identity.
const SPANNED: [&str; 6] = [
    r#""namespace""#,
    r#""name""#,
    r#""uid""#,
    r#""resourceVersion""#,
    r#""annotations""#,
    r#""managedFields""#,
];
const ANNOTATIONS: usize = 4;
const MANAGED_FIELDS: usize = 5;

/// Where `kubectl apply` keeps a copy of the object.
pub(super) const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";

impl Raw {
    pub(crate) fn json(&self) -> &str {
        &self.text[..self.json_len]
    }

    fn part(&self, at: usize) -> &str {
        &self.text[self.spans[at].clone()]
    }

    pub(super) fn strip_apply_metadata(&mut self) {
        if !self.spans[MANAGED_FIELDS].is_empty() {
            self.replace(self.spans[MANAGED_FIELDS].clone(), "null");
        }
        // Annotations that do not parse are left for the decoder to report.
        if !self.spans[ANNOTATIONS].is_empty()
            && let Ok(mut annotations) =
                serde_json::from_str::<BTreeMap<String, &RawValue>>(self.part(ANNOTATIONS))
            && annotations.remove(LAST_APPLIED).is_some()
            && let Ok(rest) = serde_json::to_string(&Some(annotations).filter(|rest| !rest.is_empty()))
        {
            self.replace(self.spans[ANNOTATIONS].clone(), &rest);
        }
    }

    /// Puts `fields`, which end in a comma, before those of an object that has metadata but no kind.
    pub(super) fn add_kind(&mut self, fields: &str) {
        if !self.has_kind {
            self.replace(1..1, fields);
        }
    }

    fn replace(&mut self, old: Range<usize>, new: &str) {
        self.text.replace_range(old.clone(), new);
        let bounds = self.spans.iter_mut().flat_map(|span| [&mut span.start, &mut span.end]);
        for bound in bounds.chain([&mut self.json_len]).filter(|bound| **bound >= old.end) {
            *bound = *bound + new.len() - old.len();
        }
    }

    /// Turns the spans of JSON values into those of their text. What is no string counts as absent.
    fn unquote_identity(&mut self) {
        self.json_len = self.text.len();
        for span in &mut self.spans[..ANNOTATIONS] {
            let value = &self.text[span.clone()];
            *span = if value.starts_with('"') && !value.contains('\\') {
                span.start + 1..span.end - 1
            } else {
                let (start, text) = (self.text.len(), serde_json::from_str::<String>(value));
                self.text.extend(text);
                start..self.text.len()
            };
        }
    }
}

impl Incoming for Raw {
    fn key(&self) -> KeyRef<'_> {
        KeyRef { namespace: self.part(0), name: self.part(1) }
    }

    fn identity(&self) -> Identity<'_> {
        Identity { uid: self.part(2), version: self.part(3), fingerprint: Some(self.fingerprint) }
    }
}

impl<'de> Deserialize<'de> for Raw {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let mut raw = Self { text: String::with_capacity(1000), ..Self::default() };
        Copier { raw: &mut raw, is_metadata: false }.deserialize(deserializer)?;
        raw.unquote_identity();
        Ok(raw)
    }
}

/// Copies an object, or its metadata. Any other value becomes `null`.
struct Copier<'a> {
    raw: &'a mut Raw,
    is_metadata: bool,
}

impl<'de> DeserializeSeed<'de> for Copier<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<(), D::Error> {
        deserializer.deserialize_any(self)
    }
}

macro_rules! as_null {
    ($($visit:ident($value:ty)),*) => {$(
        fn $visit<E: de::Error>(self, _: $value) -> Result<(), E> {
            self.visit_unit()
        }
    )*};
}

impl<'de> Visitor<'de> for Copier<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("JSON")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut fields: A) -> Result<(), A::Error> {
        static HASHER: LazyLock<DefaultHashBuilder> = LazyLock::new(DefaultHashBuilder::default);
        let (raw, mut separator) = (self.raw, "");
        raw.text.push('{');
        while let Some(Text(field)) = fields.next_key()? {
            let field_at = raw.text.len() + separator.len();
            raw.text.extend([separator, &field, ":"]);
            separator = ",";
            let value_at = raw.text.len();
            if !self.is_metadata && field == r#""metadata""# {
                fields.next_value_seed(Copier { raw, is_metadata: true })?;
            } else {
                raw.text.push_str(&fields.next_value::<Text<'_>>()?.0);
            }
            if self.is_metadata {
                if let Some(part) = SPANNED.iter().position(|part| *part == field) {
                    raw.spans[part] = value_at..raw.text.len();
                }
            } else if matches!(&*field, r#""kind""# | r#""apiVersion""#) {
                raw.has_kind = true;
            } else {
                // An object has those two in a watch event, and may lack them in a list. Order does not count.
                raw.fingerprint = raw.fingerprint.wrapping_add(HASHER.hash_one(&raw.text[field_at..]));
            }
        }
        raw.text.push('}');
        Ok(())
    }

    fn visit_unit<E: de::Error>(self) -> Result<(), E> {
        self.raw.text.push_str("null");
        Ok(())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, items: A) -> Result<(), A::Error> {
        IgnoredAny.visit_seq(items)?;
        self.visit_unit()
    }

    as_null!(visit_bool(bool), visit_i64(i64), visit_u64(u64), visit_f64(f64), visit_str(&str));
}

#[cfg(test)]
mod tests {
    use super::*;
    use kube::core::WatchEvent;

    fn read(json: &str) -> Raw {
        serde_json::from_str(json).unwrap()
    }

    fn applied(event: &str) -> Raw {
        let WatchEvent::Added(raw) = serde_json::from_str(event).unwrap() else { panic!("{event}") };
        raw
    }

    #[test]
    fn an_event_is_read_whether_its_type_comes_first_or_last() {
        let object = r#"{"metadata":{"name":"a","labels":{"b":"c"}},"data":[1.5,null]}"#;
        for event in [r#"{"type":"ADDED","object":@}"#, r#"{"object":@,"type":"ADDED"}"#] {
            let raw = applied(&event.replace('@', object));
            assert_eq!(raw.json(), object);
            assert_eq!(raw.key().name, "a");
        }
    }

    #[test]
    fn a_fingerprint_ignores_the_kind_and_nothing_else() {
        let fingerprint = |json: &str| read(json).fingerprint;
        let listed = fingerprint(r#"{"data":{},"metadata":{}}"#);
        assert_eq!(listed, fingerprint(r#"{"apiVersion":"v1","data":{},"kind":"Secret","metadata":{}}"#));
        assert_ne!(listed, fingerprint(r#"{"data":{"kind":""},"metadata":{}}"#));
        assert_ne!(listed, fingerprint(r#"{"data":{},"metadata":{"kind":""}}"#));
        assert_ne!(listed, fingerprint(r#"{"spec":{},"metadata":{}}"#));
    }

    #[test]
    fn stripping_keeps_the_identity_and_every_other_field() {
        let cases = [
            (r#""managedFields":[{}],"annotations":{"@":"x"}"#, r#""managedFields":null,"annotations":null"#),
            (
                r#""annotations":{"@":"x","a\"":"\n"},"managedFields":7"#,
                r#""annotations":{"a\"":"\n"},"managedFields":null"#,
            ),
            (r#""annotations":{"a":"@"}"#, r#""annotations":{"a":"@"}"#),
            (r#""annotations":["@"]"#, r#""annotations":["@"]"#),
        ];
        for spelling in [LAST_APPLIED.to_owned(), LAST_APPLIED.replace('/', r"\/")] {
            let object = |fields: &str| {
                let json = r#"{"metadata":{"namespace":"n",FIELDS,"name":"\u0061","uid":"u"},"spec":{"managedFields":1}}"#;
                json.replace("FIELDS", fields).replace('@', &spelling)
            };
            for (before, after) in cases {
                let mut raw = read(&object(before));
                raw.strip_apply_metadata();
                assert_eq!(raw.json(), object(after));
                assert_eq!(raw.key(), KeyRef { namespace: "n", name: "a" });
                assert_eq!(raw.identity().uid, "u");
            }
        }
    }

    #[test]
    fn any_json_is_read_with_as_much_identity_as_it_has() {
        let nameless = ["null", "7", "[[]]", r#""a""#, r#"{"metadata":null}"#, r#"{"metadata":{"name":7}}"#];
        for json in nameless.into_iter().chain([r#"{"metadata":{"name":"\ud800"}}"#, r#"{"name":"a"}"#]) {
            assert_eq!(read(json).key(), KeyRef::default(), "{json}");
        }
        let json = r#"{"metadata":{"uid":{},"labels":7,"name":"\u0061","namespace":"é"}}"#;
        let raw = read(json);
        assert_eq!(raw.key(), KeyRef { namespace: "é", name: "a" });
        assert_eq!(raw.identity().uid, "");
        assert_eq!(raw.json(), json);
    }
}
