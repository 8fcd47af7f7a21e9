//! Whether a ledger has caught up with a write.
//!
//! A watch delivers changes in order, so it has caught up once it has reached the write's version.

use super::{Ledger, ObjectKey, record::Held};
use crate::ResourceVersion;
use std::hash::Hash;

/// A write that somebody waits for.
#[derive(Clone, Debug)]
pub struct Write<W> {
    /// The object that was written.
    pub key: ObjectKey,
    /// The version in the response.
    pub version: Option<ResourceVersion>,
    /// By watch, the version at which the server has since said that it should hold the object, if at all.
    pub answers: Vec<(W, Option<ResourceVersion>)>,
}

impl<W: Copy + Hash + Eq, V: Held> Ledger<W, V> {
    /// Whether the view shows `write` or something later, and no watch holds a state that `predates_it`.
    pub fn has_caught_up(&self, write: &Write<W>, predates_it: impl Fn(&V) -> bool) -> bool {
        self.laggard(write, predates_it).is_none()
    }

    /// A watch that holds `write` up. It will until it reaches that version, or any watch has news of the key.
    pub(super) fn laggard(&self, write: &Write<W>, predates_it: impl Fn(&V) -> bool) -> Option<W> {
        let is_reached =
            |version: &Option<ResourceVersion>| write.version.is_some() && write.version <= *version;
        let (mut is_held, mut laggard) = (false, None);
        for (watch, progress) in self.watches.covering(write.key.as_key_ref().namespace) {
            let held = self.holdings.held_by(watch, &write.key);
            let held_version = held.and_then(|held| held.identity().resource_version());
            let has_caught_up = is_reached(&progress.reached)
                || is_reached(&held_version)
                || write.answers.contains(&(watch, held_version));
            match held {
                Some(held) if !has_caught_up || predates_it(held) => return Some(watch),
                Some(_) => is_held = true,
                None if !has_caught_up => laggard = Some(watch),
                None => {}
            }
        }
        // One holder is enough: its state, and then its floor, hides whatever the slower watches bring.
        laggard.filter(|_| !is_held)
    }
}
