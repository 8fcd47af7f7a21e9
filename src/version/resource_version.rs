//! Kubernetes' rules for comparing resource versions.

use derive_more::Display;
use std::cmp::Ordering;

/// An object's `metadata.resourceVersion`, ordered where Kubernetes allows it.
///
/// A version that matches `[1-9][0-9]*` is orderable, at any width. Any other (`""`, `"0"`, `"007"`,
/// an extension server's token) is equal to itself and unordered against the rest. Order means
/// something only within one group and resource. `Display` gives back the server's text unchanged.
/// A value that fits a `u64` does not allocate.
///
/// ```
/// use kube_lockfree_core::ResourceVersion;
///
/// assert!(ResourceVersion::new("10") > ResourceVersion::new("9"));
/// assert_eq!(ResourceVersion::new("007").partial_cmp(&ResourceVersion::new("7")), None);
/// ```
#[derive(Clone, derive_more::Debug, Display, PartialEq, Eq, Hash)]
#[debug("ResourceVersion({self})")]
pub struct ResourceVersion(Form<Box<str>>);

impl ResourceVersion {
    /// Takes any text: what is not orderable is kept for equality.
    #[must_use]
    pub fn new(version: &str) -> Self {
        Form::parse(version).into()
    }

    /// Whether this version can be ordered against others.
    #[must_use]
    pub fn is_orderable(&self) -> bool {
        matches!(self.0, Form::Number(1..) | Form::Wide(_))
    }

    /// A number that never falls as orderable versions rise.
    pub(crate) fn rank(&self) -> u64 {
        if let Form::Number(number) = self.0 { number } else { u64::MAX }
    }

    fn form(&self) -> Form<&str> {
        match &self.0 {
            Form::Number(number) => Form::Number(*number),
            Form::Wide(digits) => Form::Wide(digits),
            Form::Opaque(text) => Form::Opaque(text),
        }
    }
}

#[derive(Clone, Copy, Display, PartialEq, Eq, Hash)]
pub(crate) enum Form<Text> {
    /// Zero stands for `"0"`, which is not orderable.
    Number(u64),
    /// Orderable, and greater than any `Number`.
    Wide(Text),
    Opaque(Text),
}

impl<'a> Form<&'a str> {
    #[inline]
    pub(crate) fn parse(text: &'a str) -> Self {
        match text.as_bytes() {
            b"0" => Self::Number(0),
            [b'1'..=b'9', rest @ ..] => match text.parse() {
                Ok(number) => Self::Number(number),
                Err(_) if rest.iter().all(u8::is_ascii_digit) => Self::Wide(text),
                Err(_) => Self::Opaque(text),
            },
            _ => Self::Opaque(text),
        }
    }

    #[inline]
    pub(crate) fn compare(self, other: Form<&str>) -> Option<Ordering> {
        match (self, other) {
            (Form::Number(ours @ 1..), Form::Number(theirs @ 1..)) => Some(ours.cmp(&theirs)),
            (Form::Number(1..), Form::Wide(_)) => Some(Ordering::Less),
            (Form::Wide(_), Form::Number(1..)) => Some(Ordering::Greater),
            (Form::Wide(ours), Form::Wide(theirs)) => Some((ours.len(), ours).cmp(&(theirs.len(), theirs))),
            _ => (self == other).then_some(Ordering::Equal),
        }
    }
}

impl From<Form<&str>> for ResourceVersion {
    fn from(form: Form<&str>) -> Self {
        Self(match form {
            Form::Number(number) => Form::Number(number),
            Form::Wide(digits) => Form::Wide(digits.into()),
            Form::Opaque(text) => Form::Opaque(text.into()),
        })
    }
}

impl From<&str> for ResourceVersion {
    fn from(version: &str) -> Self {
        Self::new(version)
    }
}

impl From<u64> for ResourceVersion {
    fn from(version: u64) -> Self {
        Self(Form::Number(version))
    }
}

impl PartialOrd for ResourceVersion {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        self.form().compare(other.form())
    }
}
