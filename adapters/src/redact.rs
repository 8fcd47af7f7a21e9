//! Says why an object does not deserialize without quoting it.

/// serde's messages quote the offending value, which may be a secret. Only the parts that come from
/// the Rust type are kept: the class of the mismatch, what was expected, and field names.
pub(crate) fn decode_error(error: &serde_json::Error) -> String {
    const FROM_THE_TYPE: [&str; 3] = ["missing field `", "duplicate field `", "invalid length "];
    const QUOTING: [&str; 4] = ["invalid type", "invalid value", "unknown variant", "unknown field"];

    let text = error.to_string();
    if error.is_syntax() || FROM_THE_TYPE.iter().any(|start| text.starts_with(start)) {
        return text;
    }
    let class = QUOTING.iter().find(|start| text.starts_with(**start));
    // A type with no fields or variants expects nothing, so a match there would be inside the value.
    let expected = text.rsplit_once(", expected ").filter(|(_, rest)| !rest.contains("`, there are no "));
    match (class, expected) {
        (Some(class), Some((_, expected))) => format!("{class}, expected {expected}"),
        _ => format!("a value was rejected at line {} column {}", error.line(), error.column()),
    }
}

#[cfg(test)]
mod tests {
    use serde::{Deserialize, de::Error};

    #[derive(Debug, Deserialize)]
    #[serde(deny_unknown_fields)]
    #[expect(dead_code, reason = "only its errors matter")]
    struct Spec {
        replicas: u8,
        mode: Option<Mode>,
        never: Option<Never>,
    }

    #[derive(Debug, Deserialize)]
    enum Mode {
        Fast,
    }

    #[derive(Debug, Deserialize)]
    enum Never {}

    #[test]
    fn the_cause_is_named_and_the_value_is_not() {
        let cases = [
            (r#"{"replicas":"hunter2"}"#, "invalid type, expected u8"),
            (r#"{"replicas":"x, expected hunter2"}"#, "invalid type, expected u8"),
            (r#"{"replicas":4242}"#, "invalid value, expected u8"),
            (r#"{"replicas":1,"mode":"hunter2"}"#, "unknown variant, expected `Fast`"),
            (r#"{"replicas":1,"never":"x, expected hunter2"}"#, "a value was rejected"),
            (r#"{"hunter2":1}"#, "unknown field, expected one of"),
            ("{}", "missing field `replicas`"),
            ("{hunter2}", "key must be a string"),
        ];
        for (json, cause) in cases {
            let message = super::decode_error(&serde_json::from_str::<Spec>(json).unwrap_err());
            assert!(message.starts_with(cause), "{message}");
            assert!(!message.contains("hunter2") && !message.contains("4242"), "{message}");
        }
        assert!(!super::decode_error(&serde_json::Error::custom("bad date hunter2")).contains("hunter2"));
    }
}
