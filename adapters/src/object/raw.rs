//! An object as the server sent it. Reading one never fails, so one bad object cannot fail its neighbours.
//!
//! One pass copies the text field by field, hashes it, and picks out the identity.

use kube_lockfree_core::{
    DefaultHashBuilder,
    ledger::{Identity, Incoming, KeyRef},
};
use serde::{
    Deserialize, Deserializer,
    de::{self, DeserializeSeed, IgnoredAny, MapAccess, SeqAccess, Visitor},
};
use serde_json::Value;
use std::{borrow::Cow, fmt, hash::BuildHasher, ops::Range, sync::LazyLock};

/// An object's JSON, with the namespace, name, UID and version that could be read from it.
#[derive(Clone, Default)]
pub(crate) struct Raw {
    /// The JSON, and after it those parts of the identity that it spells with escapes.
    text: String,
    json_len: usize,
    identity: [Range<usize>; 4],
    fingerprint: u64,
}

const IDENTITY: [&str; 4] = [r#""namespace""#, r#""name""#, r#""uid""#, r#""resourceVersion""#];

impl Raw {
    pub(crate) fn json(&self) -> &str {
        &self.text[..self.json_len]
    }

    fn part(&self, at: usize) -> &str {
        &self.text[self.identity[at].clone()]
    }

    /// Turns the spans of JSON values into those of their text. What is no string counts as absent.
    fn unquote_identity(&mut self) {
        self.json_len = self.text.len();
        for span in &mut self.identity {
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
                if let Some(part) = IDENTITY.iter().position(|part| *part == field) {
                    raw.identity[part] = value_at..raw.text.len();
                }
            } else if !matches!(&*field, r#""kind""# | r#""apiVersion""#) {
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

/// A value's text. `RawValue` would fail on a watch event whose object comes before its type, as serde has
/// parsed that object already.
struct Text<'de>(Cow<'de, str>);

impl<'de> Deserialize<'de> for Text<'de> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        // serde_json answers this name with the text. If it ever stopped, values would come parsed.
        deserializer.deserialize_newtype_struct("$serde_json::private::RawValue", Text(Cow::default()))
    }
}

impl<'de> Visitor<'de> for Text<'de> {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("JSON")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut raw: A) -> Result<Self, A::Error> {
        let text = raw.next_entry()?.map(|(IgnoredAny, text)| Self(Cow::Borrowed(text)));
        text.ok_or_else(|| de::Error::custom("no JSON"))
    }

    fn visit_newtype_struct<D: Deserializer<'de>>(self, parsed: D) -> Result<Self, D::Error> {
        Ok(Self(Value::deserialize(parsed)?.to_string().into()))
    }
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
