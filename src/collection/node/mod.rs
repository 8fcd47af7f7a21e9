//! The graph of a process's collections and controllers, without their types.

mod cut;
mod mirror;

pub(crate) use cut::{AnyState, Cut, Request, downcast};
pub use mirror::Mirror;

use super::RowKey;
use crate::{
    Error, Health, SnapshotMap,
    source::Sender,
    table::{Table, TermSpace},
};
use futures::{FutureExt, future::BoxFuture};
use std::{
    collections::BTreeMap,
    sync::{Arc, Weak},
};

/// A collection or a controller, with what it reads and what reads it. It holds no rows, and keeps nothing running.
pub struct Node {
    /// For a collection, that of its table.
    pub(crate) id: TermSpace,
    name: Arc<str>,
    pub(crate) role: Role,
    table: Option<Weak<dyn AnyTable>>,
    pub(crate) inputs: SnapshotMap<TermSpace, Arc<Node>>,
    /// The derived collections that read it, and the controllers that reconcile its rows.
    pub(crate) dependents: SnapshotMap<TermSpace, Weak<Node>>,
    /// Why each of those controllers has stopped, by its name. It stays until another of that name starts.
    pub(crate) stopped_controllers: SnapshotMap<Arc<str>, Error>,
}

type OwnHealth = Box<dyn Fn() -> Health + Send + Sync>;

pub(crate) enum Role {
    Table,
    Mirror(Weak<dyn Mirror>),
    Derived(Sender<Request>, OwnHealth),
    Controller(OwnHealth),
}

trait AnyTable: Send + Sync {
    fn state(&self) -> AnyState;
    fn edition(&self) -> u64;
    fn ready(&self) -> BoxFuture<'_, Result<(), Error>>;
}

impl<K: RowKey, V: Send + Sync + 'static, T: 'static> AnyTable for Table<K, V, T> {
    fn state(&self) -> AnyState {
        Arc::new(self.snapshot())
    }

    fn edition(&self) -> u64 {
        self.read(|state| state.edition)
    }

    fn ready(&self) -> BoxFuture<'_, Result<(), Error>> {
        self.ready().boxed()
    }
}

impl Node {
    /// For a [mirror's table](Table::mirror), which `mirror` keeps current.
    pub fn of_mirror<K: RowKey, V: Send + Sync + 'static, T: 'static>(
        name: &Arc<str>,
        table: &Arc<Table<K, V, T>>,
        mirror: Weak<dyn Mirror>,
    ) -> Arc<Self> {
        Self::of_table(name, table, Role::Mirror(mirror))
    }

    /// Its name in logs, errors and metrics.
    #[must_use]
    pub fn name(&self) -> &Arc<str> {
        &self.name
    }

    /// As [`Table::ready`].
    ///
    /// # Errors
    /// As for [`Table::ready`].
    pub async fn ready(&self) -> Result<(), Error> {
        let Some(table) = self.table() else { return Ok(()) };
        table.ready().await
    }

    /// The worst health of this node, its inputs, and theirs in turn.
    #[must_use]
    pub fn health(self: &Arc<Self>) -> Health {
        lineage([Arc::clone(self)]).values().map(|node| node.own_health()).collect()
    }

    /// The worst health of `nodes`, of all that depends on them, and of all that those depend on.
    pub fn health_around(nodes: impl IntoIterator<Item = Arc<Self>>) -> Health {
        let downstream =
            reachable(nodes, |node| node.dependents.snapshot().values().filter_map(Weak::upgrade).collect());
        let stopped = downstream.values().flat_map(|node| node.stopped_controllers.snapshot());
        let all = lineage(downstream.values().cloned());
        all.values()
            .map(|node| node.own_health())
            .chain(stopped.map(|(_, error)| Health::Stopped(error)))
            .collect()
    }

    pub(crate) fn new(id: TermSpace, name: &Arc<str>, role: Role) -> Self {
        Self {
            id,
            name: Arc::clone(name),
            role,
            table: None,
            inputs: SnapshotMap::new(),
            dependents: SnapshotMap::new(),
            stopped_controllers: SnapshotMap::new(),
        }
    }

    pub(crate) fn of_table<K: RowKey, V: Send + Sync + 'static, T: 'static>(
        name: &Arc<str>,
        table: &Arc<Table<K, V, T>>,
        role: Role,
    ) -> Arc<Self> {
        let mut node = Self::new(table.term_space(), name, role);
        node.table = Some(Arc::downgrade(table) as _);
        Arc::new(node)
    }

    pub(crate) fn is_derived(&self) -> bool {
        matches!(self.role, Role::Derived(..))
    }

    /// `None` once its table is dropped.
    pub(crate) fn state(&self) -> Option<AnyState> {
        Some(self.table()?.state())
    }

    fn edition(&self) -> Option<u64> {
        Some(self.table()?.edition())
    }

    fn table(&self) -> Option<Arc<dyn AnyTable>> {
        self.table.as_ref()?.upgrade()
    }

    fn own_health(&self) -> Health {
        match &self.role {
            Role::Table => Health::Healthy,
            Role::Mirror(mirror) => mirror.upgrade().map_or(Health::Healthy, |mirror| mirror.health()),
            Role::Derived(_, health) | Role::Controller(health) => health(),
        }
    }
}

/// These nodes and all that they are derived from, oldest first.
pub(crate) fn lineage(nodes: impl IntoIterator<Item = Arc<Node>>) -> BTreeMap<TermSpace, Arc<Node>> {
    reachable(nodes, |node| node.inputs.snapshot().values().cloned().collect())
}

fn reachable(
    nodes: impl IntoIterator<Item = Arc<Node>>,
    neighbours: fn(&Node) -> Vec<Arc<Node>>,
) -> BTreeMap<TermSpace, Arc<Node>> {
    let (mut found, mut next) = (BTreeMap::new(), Vec::from_iter(nodes));
    while let Some(node) = next.pop() {
        found.entry(node.id).or_insert_with(|| {
            next.extend(neighbours(&node));
            node
        });
    }
    found
}

impl Drop for Node {
    fn drop(&mut self) {
        for input in self.inputs.snapshot().values() {
            input.dependents.remove(&self.id);
        }
    }
}

opaque_debug!(Node, name: |it| it.name);
