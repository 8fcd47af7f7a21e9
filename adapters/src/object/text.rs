//! A JSON value that is read without being parsed.

use serde::{
    Deserialize, Deserializer,
    de::{self, IgnoredAny, MapAccess, Visitor},
};
use serde_json::Value;
use std::{borrow::Cow, fmt};

/// A value's text. `RawValue` would fail on a watch event whose object comes before its type, as serde has
/// parsed that object already.
pub(crate) struct Text<'de>(pub(crate) Cow<'de, str>);

/// A string that is borrowed where it can be.
#[derive(Deserialize)]
#[serde(transparent)]
struct Str<'a>(#[serde(borrow)] Cow<'a, str>);

impl<'a> Deserialize<'a> for Text<'a> {
    fn deserialize<D: Deserializer<'a>>(deserializer: D) -> Result<Self, D::Error> {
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
        let text = raw.next_entry()?.map(|(IgnoredAny, Str(text))| Self(text));
        text.ok_or_else(|| de::Error::custom("no JSON"))
    }

    fn visit_newtype_struct<D: Deserializer<'de>>(self, parsed: D) -> Result<Self, D::Error> {
        Ok(Self(Value::deserialize(parsed)?.to_string().into()))
    }
}
