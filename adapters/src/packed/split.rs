//! Splits an object's JSON into the parts of a [`Packed`], in one pass.

use super::{
    Packed,
    codec::{Compressed, Dictionary},
    memo::Memo,
};
use crate::object::Text;
use serde::{
    Deserialize, Deserializer,
    de::{self, DeserializeSeed, MapAccess, Visitor},
};
use std::{fmt, marker::PhantomData};

/// Members of JSON objects, each after a comma.
#[derive(Default)]
struct Parts {
    metadata: String,
    managed_fields: Option<Compressed>,
    rest: String,
}

/// It checks the metadata, and that the rest is JSON.
impl<'de, K> Deserialize<'de> for Packed<K> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let mut parts = Parts::default();
        deserializer.deserialize_map(Splitter { parts: &mut parts, is_metadata: false })?;
        let metadata = ["{", parts.metadata.trim_start_matches(','), "}"].concat();
        Ok(Self {
            metadata: serde_json::from_str(&metadata).map_err(de::Error::custom)?,
            managed_fields: parts.managed_fields,
            rest: Ok(Compressed::new(&parts.rest, Dictionary::OBJECTS)),
            index_keys: Memo::default(),
            kind: PhantomData,
        })
    }
}

struct Splitter<'a> {
    parts: &'a mut Parts,
    is_metadata: bool,
}

impl<'de> DeserializeSeed<'de> for Splitter<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<(), D::Error> {
        deserializer.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for Splitter<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a JSON object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut fields: A) -> Result<(), A::Error> {
        let Self { parts, is_metadata } = self;
        while let Some(Text(field)) = fields.next_key()? {
            if !is_metadata && field == r#""metadata""# {
                fields.next_value_seed(Splitter { parts, is_metadata: true })?;
                continue;
            }
            let Text(value) = fields.next_value()?;
            if is_metadata && field == r#""managedFields""# {
                parts.managed_fields =
                    (value != "null").then(|| Compressed::new(&value, Dictionary::MANAGED_FIELDS));
            } else {
                let part = if is_metadata { &mut parts.metadata } else { &mut parts.rest };
                part.extend([",", &field, ":", &value]);
            }
        }
        Ok(())
    }

    fn visit_unit<E: de::Error>(self) -> Result<(), E> {
        Ok(())
    }
}
