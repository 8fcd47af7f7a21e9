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

    fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }

    pub(crate) fn has_stopped(&self) -> bool {
        !self.0.read(Health::is_live)
    }
}

/// Each with its name.
#[derive(Default)]
pub(crate) struct Controllers(Feed<Vec<(Arc<str>, ControllerHealth)>, ()>);

impl Controllers {
    /// It takes the place of any of that name which has stopped on an error.
    pub(crate) fn add(&self, name: &Arc<str>, controller: &ControllerHealth) {
        let (name, controller) = (Arc::clone(name), controller.clone());
        self.edit(move |all| {
            all.retain(|(of_other, other)| {
                !(*of_other == name && other.has_stopped() || other.is(&controller))
            });
            all.push((Arc::clone(&name), controller.clone()));
        });
    }

    pub(crate) fn remove(&self, controller: &ControllerHealth) {
        let controller = controller.clone();
        self.edit(move |all| all.retain(|(_, other)| !other.is(&controller)));
    }

    /// The worst of their healths and their cache's.
    pub(crate) fn health_beside(&self, of_cache: Health) -> Health {
        self.0.read(|all| [of_cache].into_iter().chain(all.iter().map(|(_, it)| it.get())).collect())
    }

    fn edit(&self, edit: impl Fn(&mut Vec<(Arc<str>, ControllerHealth)>) + Send + Sync + 'static) {
        self.0.update(move |all| {
            let mut all = all.clone();
            edit(&mut all);
            Some((all, Vec::new()))
        });
    }
}
