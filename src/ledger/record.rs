//! What goes into a ledger, and what comes out.

use super::{KeyRef, ObjectKey, identity::Identity};
use crate::Observation;

/// An object as a watch brings it, perhaps not yet decoded.
pub trait Incoming {
    /// Its namespace and name.
    fn key(&self) -> KeyRef<'_>;
    /// Its state.
    fn identity(&self) -> Identity<'_>;
}

impl<O: Incoming> Incoming for &O {
    fn key(&self) -> KeyRef<'_> {
        O::key(self)
    }

    fn identity(&self) -> Identity<'_> {
        O::identity(self)
    }
}

/// What a ledger keeps of one state. A clone must be a handle to the same thing.
pub trait Held: Clone {
    /// The identity that it came with.
    fn identity(&self) -> Identity<'_>;
    /// Whether both are handles to the same thing.
    fn ptr_eq(&self, other: &Self) -> bool;
}

/// One thing that happened on a watch.
#[derive(Clone, Copy, Debug)]
pub enum Record<O> {
    /// A list begins. Any that was under way is abandoned.
    Init,
    /// The list has this object.
    InitApply(O),
    /// The list is complete.
    InitDone,
    /// The object was added or changed.
    Apply(O),
    /// The object was deleted, or left the selector.
    Delete(O),
    /// The watch failed, so any list under way is abandoned.
    Interrupted,
    /// The cluster's revision went backwards. Until the next list is complete, versions may be reused.
    Rewound,
}

impl<O> Record<O> {
    /// Its object, if it has one.
    pub fn into_object(self) -> Option<O> {
        match self {
            Self::InitApply(object) | Self::Apply(object) | Self::Delete(object) => Some(object),
            Self::Init | Self::InitDone | Self::Interrupted | Self::Rewound => None,
        }
    }

    pub(super) fn as_ref(&self) -> Record<&O> {
        match self {
            Self::Init => Record::Init,
            Self::InitApply(object) => Record::InitApply(object),
            Self::InitDone => Record::InitDone,
            Self::Apply(object) => Record::Apply(object),
            Self::Delete(object) => Record::Delete(object),
            Self::Interrupted => Record::Interrupted,
            Self::Rewound => Record::Rewound,
        }
    }
}

/// What a ledger made of a [`Record`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    /// The object was new, changed or re-created.
    News(Observation),
    /// The delete counts.
    Deleted,
    /// The object or delete was repeated or late.
    Dropped,
    /// A list was completed.
    Listed {
        /// Whether the watch had completed none before.
        is_first: bool,
    },
    /// There was no object to judge, or it was part of an abandoned list.
    Nothing,
}

impl From<Observation> for Outcome {
    fn from(observation: Observation) -> Self {
        if observation.is_news() { Self::News(observation) } else { Self::Dropped }
    }
}

/// Takes the differences in what a ledger shows, in order.
pub trait Sink<V> {
    /// `state` is now shown.
    fn show(&mut self, key: &ObjectKey, state: &V, observation: Observation);
    /// Nothing is shown any more in place of `state`.
    fn hide(&mut self, key: &ObjectKey, state: &V);
}
