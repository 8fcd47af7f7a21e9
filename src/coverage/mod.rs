//! What a table can vouch for, given the watches that feed it. Start at [`Coverage`].

mod gaps;
mod standing;
mod watch;
mod watch_set;

pub(crate) use gaps::{Gaps, Readers, Reliance};
pub use standing::{PATIENCE, Report, Standing};
pub use watch::{Extent, WatchChange, WatchId};

use crate::{CauseKind, Error, Health, latch::Latch};
use std::{sync::Arc, time::SystemTime};
use watch_set::WatchSet;

/// Where a table's rows are complete and current, and why they are not elsewhere. It is part of each
/// [snapshot](crate::table::TableSnapshot::coverage), and changes in the same commits as the rows.
///
/// A plain table covers everything. One that mirrors a server covers what its watches do. A derived collection covers
/// what its sources do.
#[derive(Clone, Default)]
pub struct Coverage {
    /// A mirror has one. A derived collection has those of the sources whose keys it keeps.
    watch_sets: Vec<Arc<WatchSet>>,
    /// Whether a namespace that none of those cover is unknown, and not empty.
    needs_a_watch: bool,
    /// Those that concern every key.
    pub(crate) gaps: Gaps,
    /// `None` unless the table is a derived collection.
    pub(crate) progress: Option<Progress>,
    stopped: Option<(Error, SystemTime)>,
}

/// How far a derived collection has come.
#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) struct Progress {
    /// It stays so.
    pub(crate) is_ready: bool,
    pub(crate) has_pending_rows: bool,
}

/// Says that some reads of a table would now go otherwise, whether or not any row has changed.
#[derive(Clone, Debug)]
pub struct CoverageChange {
    pub(crate) readers: Arc<[Readers]>,
    pub(crate) kind: CauseKind,
}

impl CoverageChange {
    pub(crate) fn for_all(kind: CauseKind) -> Self {
        Self { readers: Readers::ALL.into(), kind }
    }
}

impl Coverage {
    /// That of a mirror with no watches yet.
    pub(crate) fn unwatched(name: &Arc<str>) -> Self {
        Self { watch_sets: vec![Arc::new(WatchSet::named(name))], needs_a_watch: true, ..Self::default() }
    }

    /// That of a derived collection which has the keys of these sources.
    pub(crate) fn union<'a>(sources: impl IntoIterator<Item = &'a Self>) -> Self {
        let mut union = Self { needs_a_watch: true, ..Self::default() };
        for source in sources {
            union.watch_sets.extend(source.watch_sets.iter().cloned());
            union.needs_a_watch &= source.needs_a_watch;
            for error in source.gaps.errors() {
                union.gaps.add(error);
            }
        }
        union
    }

    /// That of the watches, without the errors of single rows.
    #[must_use]
    pub fn health(&self) -> Health {
        match (self.stopped(), self.progress, self.watch_sets.first()) {
            (Some(error), ..) => Health::Stopped(error.clone()),
            (None, None, Some(watches)) => watches.health(),
            _ if self.is_ready() => Health::Healthy,
            _ => Health::Starting(Vec::new()),
        }
    }

    /// Why the table will never change again.
    #[must_use]
    pub fn stopped(&self) -> Option<&Error> {
        self.stopped.as_ref().map(|(error, _)| error)
    }

    /// Whether some watch has found its optional kind absent.
    #[must_use]
    pub fn is_absent(&self) -> bool {
        self.watch_sets.iter().any(|watches| !watches.absent.is_empty())
    }

    /// Since when some watch has not been known to be current.
    #[must_use]
    pub fn stale_since(&self) -> Option<SystemTime> {
        let of_watches = self.watch_sets.iter().filter_map(|watches| watches.stale_since());
        of_watches.chain(self.stopped.as_ref().map(|(_, since)| *since)).min()
    }

    /// The watches that may bring rows of `namespace`.
    pub fn covering(&self, namespace: &str) -> impl Iterator<Item = WatchId> {
        self.watch_sets.iter().flat_map(move |watches| watches.covering(Some(namespace))).map(|(id, _)| *id)
    }

    /// The watches of all namespaces that leave this one out.
    pub fn excluding(&self, namespace: &str) -> impl Iterator<Item = WatchId> {
        let cluster_wide = self.watch_sets.iter().flat_map(|watches| &watches.cluster_wide).copied();
        cluster_wide.filter(|id| !self.covering(namespace).any(|covering| covering == *id))
    }

    pub(crate) fn is_ready(&self) -> bool {
        self.progress.map_or_else(|| self.watch_sets.iter().all(|it| it.is_ready()), |it| it.is_ready)
    }

    /// Whether it is ready, and waits for no watch that was added since.
    pub(crate) fn is_settled(&self) -> bool {
        self.progress.map_or_else(|| self.watch_sets.iter().all(|it| it.is_settled()), |it| it.is_ready)
    }

    /// Whether some watch has listed, and has not lapsed.
    pub(crate) fn is_working(&self) -> bool {
        self.watch_sets.iter().any(|watches| watches.is_working())
    }

    /// False if no read would have to wait.
    pub(crate) fn may_be_pending(&self) -> bool {
        self.gaps.pending.is_some()
            || self.progress.is_some_and(|progress| progress.has_pending_rows)
            || self.watch_sets.iter().any(|watches| !watches.awaited.is_empty())
    }

    /// Why the rows of `namespace` may be outdated. The rows of a derived collection report that themselves.
    pub(crate) fn stale_reason<'a>(&self, namespace: impl FnOnce() -> &'a str) -> Option<&Error> {
        let watches =
            self.watch_sets.first().filter(|it| self.progress.is_none() && !it.lapsed.is_empty())?;
        watches.stale_reason(namespace())
    }

    /// Why rows of `namespace`, or for `None` of any, may be missing.
    pub(crate) fn gaps_in(&self, namespace: Option<&str>) -> Gaps {
        let mut gaps = self.gaps.clone();
        for watches in &self.watch_sets {
            watches.add_gaps(namespace, &mut gaps);
        }
        if self.needs_a_watch
            && !self.watch_sets.iter().any(|watches| watches.is_watched(namespace))
            && let Some(watches) = self.watch_sets.first()
        {
            gaps.add(&watches.unwatched(namespace));
        }
        gaps
    }

    /// Returns what the readers must hear.
    pub(crate) fn change_watch(&mut self, id: WatchId, change: &WatchChange) -> Vec<CoverageChange> {
        let Some(watches) = self.watch_sets.first_mut() else { return Vec::new() };
        let before = Arc::clone(watches);
        Arc::make_mut(watches).apply(id, change);
        let kind = match change {
            // No read goes otherwise, so a watch that keeps failing wakes nobody.
            WatchChange::Failing(..) => return Vec::new(),
            WatchChange::Lapsed(_) | WatchChange::Removed => CauseKind::Failure,
            _ => CauseKind::Recovery,
        };
        let absence = match (before.absent.is_empty(), watches.absent.is_empty()) {
            (true, false) => Some(CoverageChange::for_all(CauseKind::Uninstalled)),
            (false, true) => Some(CoverageChange::for_all(CauseKind::Installed)),
            _ => None,
        };
        let readers = watches.outdated_readers(&before, id).into();
        absence.into_iter().chain([CoverageChange { readers, kind }]).collect()
    }

    pub(crate) fn stop(&mut self, error: &Error) {
        self.stopped = Some((error.clone(), SystemTime::now()));
    }

    /// What the reads wait on that need the first list of watch `id`, or for `None` of any of a mirror's watches.
    pub(crate) fn lists(&self, id: Option<WatchId>) -> Vec<Latch> {
        let Some(watches) = self.watch_sets.first().filter(|_| self.progress.is_none()) else {
            return Vec::new();
        };
        match id {
            Some(id) => watches.awaited.get(&id).and_then(Error::list).cloned().into_iter().collect(),
            None => watches.awaited.values().filter_map(Error::list).cloned().collect(),
        }
    }
}

opaque_debug!(Coverage, health: |it| it.health());
