//! Decides whether a cache has caught up with a write.

use crate::{
    object::{Stored, Watchable, version_of},
    watch::WatchId,
};
use futures::channel::oneshot;
use kube_lockfree_core::{
    ResourceVersion,
    ledger::{Ledger, ObjectKey},
};

#[derive(Clone)]
pub(super) enum Goal {
    Written,
    Deleted { uid: Option<String> },
}

/// By watch, the version at which the server says it should hold the object.
pub(super) type Answers = Vec<(WatchId, Option<ResourceVersion>)>;

pub(super) struct Waiter {
    pub(super) key: ObjectKey,
    pub(super) goal: Goal,
    pub(super) version: Option<ResourceVersion>,
    pub(super) answers: Answers,
    pub(super) done: oneshot::Sender<()>,
}

impl Waiter {
    pub(super) fn is_satisfied<K: Watchable>(&self, ledger: &Ledger<WatchId, Stored<K>>) -> bool {
        let (mut is_held, mut have_the_rest_caught_up) = (false, true);
        for view in ledger.views(&self.key) {
            let held_version = view.held.and_then(|held| version_of(&*held.0));
            let has_caught_up = self.is_at_most(view.reached)
                || self.is_at_most(held_version.as_ref())
                || self.answers.contains(&(view.watch, held_version));
            match view.held {
                Some(held) if !has_caught_up || self.is_still_alive(&*held.0) => return false,
                Some(_) => is_held = true,
                None => have_the_rest_caught_up &= has_caught_up,
            }
        }
        // The ledger lets no watch that lags behind a holder take the cache back.
        is_held || have_the_rest_caught_up
    }

    fn is_at_most(&self, version: Option<&ResourceVersion>) -> bool {
        self.version.is_some() && self.version.as_ref() <= version
    }

    fn is_still_alive<K: Watchable>(&self, held: &K) -> bool {
        let meta = held.meta();
        let is_doomed = |uid: &Option<String>| uid.is_none() || *uid == meta.uid;
        matches!(&self.goal, Goal::Deleted { uid } if is_doomed(uid) && meta.deletion_timestamp.is_none())
    }
}
