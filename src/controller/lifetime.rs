//! A controller's place in the health of its process.

use super::handle::ControllerHandle;
use crate::{
    Error, ErrorKind, Health,
    collection::{Node, Role},
    table::TermSpace,
};
use std::sync::Arc;

/// One controller, from its start to its end. Dropping it says that it has ended.
#[derive(Debug)]
pub struct Lifetime {
    /// That of the collection whose rows it reconciles.
    owners: Arc<Node>,
    pub(super) node: Arc<Node>,
    pub(super) handle: ControllerHandle,
}

impl Lifetime {
    /// For a controller of the rows of `owners`.
    pub fn begin(name: &Arc<str>, owners: Arc<Node>, handle: ControllerHandle) -> Self {
        let status = Arc::clone(&handle.0);
        let role = Role::Controller(Box::new(move || status.health.snapshot()));
        let node = Arc::new(Node::new(TermSpace::unique(), name, role));
        node.inputs.insert(owners.id, Arc::clone(&owners));
        handle.0.node.get_or_init(|| Arc::downgrade(&node));
        Self { owners, node, handle }
    }

    /// Makes it count in the health [around](Node::health_around) its collection, in place of any of its name that has
    /// failed.
    pub fn announce(&self) {
        self.owners.dependents.insert(self.node.id, Arc::downgrade(&self.node));
        self.owners.stopped_controllers.remove(self.node.name());
    }

    /// Says that it has stopped on an error, which stays in that health.
    pub fn fail(&self, error: &Error) {
        tracing::error!(source = %self.node.name(), %error, "controller stopped");
        self.owners.stopped_controllers.insert(Arc::clone(self.node.name()), error.clone());
        self.handle.set_health(Health::Stopped(error.clone()));
    }
}

impl Drop for Lifetime {
    fn drop(&mut self) {
        self.owners.dependents.remove(&self.node.id);
        let ended = Error::new(ErrorKind::Stopped, self.node.name(), "the controller has ended");
        self.handle.set_health(Health::Stopped(ended));
    }
}
