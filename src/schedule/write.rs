//! One write to the server: whether a cache shows it yet, and whether a change is its echo.

use crate::{
    ObjectKey, ResourceVersion,
    table::{Term, TermSpace},
};
use smallvec::SmallVec;

/// As much of an object's state as tells one write from another.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct State {
    /// A hash of its UID.
    pub uid: Term,
    /// `None` if it has none.
    pub version: Option<ResourceVersion>,
    /// Whether it has finalizers.
    pub has_finalizers: bool,
    /// Whether it has a deletion timestamp.
    pub is_terminating: bool,
}

/// What the server's answer says of a write.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Effect {
    /// The object is new, with this state.
    Created(State),
    /// The object has this state. If the write changed nothing, that may be the work of another writer.
    Stored {
        /// The state in the answer.
        state: State,
        /// The version on which the write was conditional.
        precondition: Option<ResourceVersion>,
    },
    /// The object with this UID is gone.
    Deleted(Term),
    /// The answer was lost, or does not say.
    Unknown,
    /// As `Unknown`, for every object in the namespace whose name begins with this.
    UnknownNames(Box<str>),
}

/// What a cache held just before a write was sent.
#[derive(Clone, Debug)]
pub struct Before {
    /// Which cache.
    pub cache: TermSpace,
    /// The newest version that it had seen of any object.
    pub newest: Option<ResourceVersion>,
    /// Its state of the object.
    pub held: Option<State>,
}

/// A write that has ended.
#[derive(Clone, Debug)]
pub struct Write {
    /// Stands for the object's group and resource.
    pub resource: Term,
    /// With an empty name for [`Effect::UnknownNames`].
    pub key: ObjectKey,
    /// What came of it.
    pub effect: Effect,
    /// For each cache of that resource which the controller followed.
    pub before: SmallVec<[Before; 1]>,
}

/// A change of an object in a cache.
#[derive(Clone, Debug)]
pub struct Transition {
    /// As in a [`Write`].
    pub resource: Term,
    /// Which object.
    pub key: ObjectKey,
    /// `None` if it was added.
    pub old: Option<State>,
    /// `None` if it was removed.
    pub new: Option<State>,
}

/// Who made a change, as far as one object's writes tell.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Author {
    Other,
    /// It ends in the state that a write's answer had, but it may hold another writer's work.
    ProbablySelf,
    CertainlySelf,
}

impl Write {
    fn before(&self, cache: TermSpace) -> Option<&Before> {
        self.before.iter().find(|before| before.cache == cache)
    }

    /// The state in the answer.
    pub fn state(&self) -> Option<&State> {
        match &self.effect {
            Effect::Created(state) | Effect::Stored { state, .. } => Some(state),
            Effect::Deleted(_) | Effect::Unknown | Effect::UnknownNames(_) => None,
        }
    }

    /// Whether `cache` can tell by `version` alone that it has come as far as the server had.
    ///
    /// A write that changes something gets a version that nobody has seen. Any other version comes from a write that
    /// changed nothing, or from a restored cluster, whose versions the cache has passed without seeing these states.
    pub fn is_new_to(&self, cache: TermSpace, version: &ResourceVersion) -> bool {
        version.is_orderable()
            && self.before(cache).is_none_or(|before| Some(version) > before.newest.as_ref())
    }

    /// A version that a watch of `cache` must reach. Without one, only the server can say what that cache should hold.
    pub fn version_for(&self, cache: TermSpace) -> Option<&ResourceVersion> {
        if let Effect::Deleted(uid) = self.effect {
            return self.before(cache)?.held.as_ref().filter(|held| held.uid == uid)?.version.as_ref();
        }
        self.state()?.version.as_ref().filter(|version| self.is_new_to(cache, version))
    }

    /// Whether the write removed `state`, whatever its version says.
    pub fn has_removed(&self, state: &State) -> bool {
        match &self.effect {
            Effect::Deleted(uid) => state.uid == *uid,
            // Removing the last finalizer deletes the object, and the answer has the version from before.
            Effect::Stored { state: answer, .. } => {
                (answer.is_terminating && !answer.has_finalizers && state.has_finalizers)
                    && is_same(answer, state)
            }
            _ => false,
        }
    }

    /// Whether the state that `cache` holds now is enough to prove that it shows this write, or something later.
    pub fn is_shown_by(&self, cache: TermSpace, held: Option<&State>) -> bool {
        if held.is_some_and(|held| self.has_removed(held)) {
            return false;
        }
        if self.before(cache).and_then(|it| it.held.as_ref()).is_some_and(|it| self.has_removed(it)) {
            return true;
        }
        self.state().zip(held).is_some_and(|(state, held)| {
            let is_later =
                held.version > state.version && held.version.iter().all(|it| self.is_new_to(cache, it));
            is_same(held, state) || is_later
        })
    }

    /// False if it is known to have changed nothing.
    pub(super) fn may_have_changed(&self) -> bool {
        let Effect::Stored { state, .. } = &self.effect else { return true };
        !self.before.iter().any(|before| before.held.as_ref() == Some(state))
    }

    /// `change` must be of this write's object.
    pub(super) fn author_of(&self, change: &Transition) -> Author {
        match (&self.effect, &change.old, &change.new) {
            (_, Some(old), None) if self.has_removed(old) => Author::CertainlySelf,
            (Effect::Created(state), None, Some(new)) if is_same(state, new) => Author::CertainlySelf,
            (Effect::Stored { state, precondition }, old, Some(new)) if is_same(state, new) => {
                match precondition {
                    // The write changed nothing, so somebody else made this state.
                    Some(_) if *precondition == new.version => Author::Other,
                    Some(_) if old.as_ref().is_some_and(|old| old.version == *precondition) => {
                        Author::CertainlySelf
                    }
                    _ if self.may_have_changed() => Author::ProbablySelf,
                    _ => Author::Other,
                }
            }
            _ => Author::Other,
        }
    }
}

/// Not by every field, as a cache's transform may have edited the others.
fn is_same(one: &State, other: &State) -> bool {
    (one.uid, &one.version) == (other.uid, &other.version)
}
