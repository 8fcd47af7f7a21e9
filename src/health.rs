//! The answer to a readiness probe.

use crate::error::Error;
use std::fmt;

/// Whether a cache, a derived collection or a controller can be trusted, with the current error of each failing watch,
/// and of up to 10 objects.
///
/// ```
/// # use kube_lockfree_core::Health;
/// fn readyz(health: Health) -> (u16, String) {
///     (if health.is_ready() { 200 } else { 503 }, health.to_string())
/// }
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Health {
    /// Every watch has listed and works, and every object deserializes.
    Healthy,
    /// Some watches fail or are new and have yet to list, or some objects do not deserialize or cannot be fetched, or their reconciles hang or panic.
    /// The rest is current.
    Degraded(Vec<Error>),
    /// The cache has never been ready: it waits for its first lists.
    Starting(Vec<Error>),
    /// Every watch that has listed fails. The cache shows its last good state. Or hung reconciles leave a controller no slot.
    Stale(Vec<Error>),
    /// The cache will never change again.
    Stopped(Error),
    /// As `Healthy`, but the server lacks the optional kind of each cache named.
    Absent(Vec<String>),
}

const MOST_OBJECTS_NAMED: usize = 10;

impl Health {
    /// Adds the first 10 of these errors. If there are any, it is degraded at best.
    #[must_use]
    pub fn with_errors_of_objects<'a>(mut self, objects: impl Iterator<Item = &'a Error>) -> Self {
        let mut objects = Vec::from_iter(objects.take(MOST_OBJECTS_NAMED).cloned());
        objects.sort_by(|a, b| a.object().cmp(&b.object()));
        match &mut self {
            Self::Healthy | Self::Absent(_) if !objects.is_empty() => return Self::Degraded(objects),
            Self::Degraded(errors) | Self::Starting(errors) | Self::Stale(errors) => errors.extend(objects),
            Self::Healthy | Self::Absent(_) | Self::Stopped(_) => {}
        }
        self
    }

    /// Whether a readiness probe should pass: the cache is healthy or degraded, or its optional kind is absent.
    #[must_use]
    pub fn is_ready(&self) -> bool {
        matches!(self, Self::Healthy | Self::Absent(_) | Self::Degraded(_))
    }

    /// Whether a liveness probe should pass: the cache or controller has not stopped. Any other state can pass
    /// by itself.
    #[must_use]
    pub fn is_live(&self) -> bool {
        !matches!(self, Self::Stopped(_))
    }

    /// What is wrong, if anything.
    #[must_use]
    pub fn errors(&self) -> &[Error] {
        match self {
            Self::Healthy | Self::Absent(_) => &[],
            Self::Degraded(errors) | Self::Starting(errors) | Self::Stale(errors) => errors,
            Self::Stopped(error) => std::slice::from_ref(error),
        }
    }
}

/// The worst of several caches' healths, with the errors of them all. In order, that is the first `Stopped`, then
/// `Starting`, `Stale`, `Degraded` and `Absent`.
impl FromIterator<Self> for Health {
    fn from_iter<I: IntoIterator<Item = Self>>(healths: I) -> Self {
        let (mut errors, mut absent, mut is_starting, mut is_stale) = (Vec::new(), Vec::new(), false, false);
        for health in healths {
            is_starting |= matches!(health, Self::Starting(_));
            is_stale |= matches!(health, Self::Stale(_));
            match health {
                Self::Healthy => {}
                Self::Absent(caches) => absent.extend(caches),
                Self::Degraded(more) | Self::Starting(more) | Self::Stale(more) => errors.extend(more),
                Self::Stopped(_) => return health,
            }
        }
        errors.sort_by(|a, b| a.origin().cmp(b.origin()));
        absent.sort();
        match () {
            () if is_starting => Self::Starting(errors),
            () if is_stale => Self::Stale(errors),
            () if !errors.is_empty() => Self::Degraded(errors),
            () if !absent.is_empty() => Self::Absent(absent),
            () => Self::Healthy,
        }
    }
}

impl fmt::Display for Health {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Healthy => "healthy",
            Self::Absent(caches) => return write!(f, "healthy; not installed: {}", caches.join(", ")),
            Self::Degraded(_) => "degraded",
            Self::Starting(_) => "starting",
            Self::Stale(_) => "stale",
            Self::Stopped(_) => "stopped",
        })?;
        self.errors().iter().try_for_each(|error| write!(f, "; {error}"))
    }
}
