//! What is news. The version map and the ledger both decide by this.

use std::cmp::Ordering;

/// What an event says, set against the last one seen for its key.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Observation {
    /// The key was unknown.
    New,
    /// The same object has a later version, or a different one that cannot be ordered.
    Changed,
    /// Another object, with a new UID, has taken the name.
    Recreated,
    /// The same UID and version as before.
    Duplicate,
    /// An earlier version than the one held, under any UID.
    Stale,
}

impl Observation {
    /// Whether the event was recorded, and should be passed on.
    #[must_use]
    pub fn is_news(self) -> bool {
        matches!(self, Self::New | Self::Changed | Self::Recreated)
    }
}

/// What brought a state.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Origin {
    Event,
    /// A list is the truth, so even an earlier version is news: the cluster may have been restored.
    List,
}

/// Judges a state against the one held, from their UIDs and the order of their versions.
#[inline]
pub(crate) fn judge(is_same_object: bool, order: Option<Ordering>, origin: Origin) -> Observation {
    match order {
        Some(Ordering::Equal) if is_same_object => Observation::Duplicate,
        Some(Ordering::Less) if origin == Origin::Event => Observation::Stale,
        _ if is_same_object => Observation::Changed,
        _ => Observation::Recreated,
    }
}

/// What a delete says, set against the state held for its key.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Deletion {
    /// It ends the held object.
    Effective,
    /// Nothing is held: another watch was quicker, or the delete repeats.
    Repeated,
    /// The name is alive: it has been taken again since.
    Late,
}

/// Judges a delete by UID alone, because it may repeat the last version. `None` says that nothing is held.
pub(crate) fn judge_delete(is_same_object: Option<bool>) -> Deletion {
    match is_same_object {
        Some(true) => Deletion::Effective,
        Some(false) => Deletion::Late,
        None => Deletion::Repeated,
    }
}
