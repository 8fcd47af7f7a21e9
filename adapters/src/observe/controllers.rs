//! The health of the controllers that run on one cache.

use super::health::Health;
use kube_lockfree_core::Feed;
use std::sync::Arc;

/// One controller's health. Once it is `Stopped`, it stays so.
#[derive(Clone)]
pub(crate) struct ControllerHealth(Arc<Feed<Health, ()>>);

impl ControllerHealth {
    pub(crate) fn starting() -> Self {
        Self(Arc::new(Feed::new(Health::Starting(Vec::new()))))
    }

    pub(crate) fn get(&self) -> Health {
        self.0.snapshot()
    }

    pub(crate) fn set(&self, health: Health) {
        self.0.update(move |now| (now.is_live() && *now != health).then(|| (health.clone(), Vec::new())));
    }

    pub(crate) fn has_stopped(&self) -> bool {
        !self.0.read(Health::is_live)
    }
}

#[derive(Default)]
pub(crate) struct Controllers(Feed<Arc<[ControllerHealth]>, ()>);

impl Controllers {
    /// It takes the place of any that has stopped on an error.
    pub(crate) fn add(&self, controller: &ControllerHealth) {
        let controller = controller.clone();
        self.0.update(move |all| {
            let others =
                all.iter().filter(|other| !other.has_stopped() && !Arc::ptr_eq(&other.0, &controller.0));
            Some((others.chain([&controller]).cloned().collect(), Vec::new()))
        });
    }

    pub(crate) fn remove(&self, controller: &ControllerHealth) {
        let controller = controller.clone();
        self.0.update(move |all| {
            Some((
                all.iter().filter(|other| !Arc::ptr_eq(&other.0, &controller.0)).cloned().collect(),
                Vec::new(),
            ))
        });
    }

    /// The worst of their healths and their cache's.
    pub(crate) fn health_beside(&self, of_cache: Health) -> Health {
        [of_cache].into_iter().chain(self.0.snapshot().iter().map(ControllerHealth::get)).collect()
    }
}
