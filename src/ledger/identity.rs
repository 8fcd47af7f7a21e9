//! What tells one state of an object from another, without decoding it.

use crate::{
    Observation, ResourceVersion,
    version::{
        Form,
        rules::{Origin, judge},
    },
};
use std::cmp::Ordering;

/// One state of the object under some key.
#[derive(Clone, Copy, Debug)]
pub struct Identity<'a> {
    /// The object's UID.
    pub uid: &'a str,
    /// Empty if it has none. Such a state is never known to be the same as another.
    pub version: &'a str,
    /// A hash of its bytes, where they were seen. One UID and version can stand for several contents.
    pub fingerprint: Option<u64>,
}

impl Identity<'_> {
    /// The version, unless there is none.
    pub fn resource_version(self) -> Option<ResourceVersion> {
        (!self.version.is_empty()).then(|| ResourceVersion::new(self.version))
    }

    /// How this state's version compares with that of `other`.
    pub fn order(self, other: Identity<'_>) -> Option<Ordering> {
        Form::parse(self.version).compare(Form::parse(other.version)).filter(|_| !self.version.is_empty())
    }

    /// Judges this state against the one held. After a rewind, an equal version proves nothing.
    pub(super) fn judge(
        self,
        held: Option<Identity<'_>>,
        origin: Origin,
        trusts_versions: bool,
    ) -> Observation {
        let Some(held) = held else { return Observation::New };
        let is_proven_equal = self.fingerprint.zip(held.fingerprint).map_or(trusts_versions, |(a, b)| a == b);
        match judge(self.uid == held.uid, self.order(held), origin) {
            Observation::Duplicate if !is_proven_equal => Observation::Changed,
            observation => observation,
        }
    }

    /// Whether both are known to stand for the same contents.
    pub(super) fn is_twin_of(self, other: Identity<'_>, trusts_versions: bool) -> bool {
        self.judge(Some(other), Origin::List, trusts_versions) == Observation::Duplicate
    }
}

/// Raises `newest` to `version`, if that is orderable and later.
pub fn raise(newest: &mut Option<ResourceVersion>, version: Option<ResourceVersion>) {
    if version.as_ref().is_some_and(ResourceVersion::is_orderable) && version > *newest {
        *newest = version;
    }
}
