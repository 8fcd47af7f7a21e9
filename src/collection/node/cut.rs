//! One state of several collections, in which each derived one follows from the same states of the others.
//!
//! A *root* is a collection that is not derived. Each state of a derived collection names its *basis*: the editions of
//! the roots that it follows from. A *cut* is taken like this:
//!
//! 1. Take a snapshot of each root in the lineage.
//! 2. A derived collection whose state has that basis is in the cut as it is.
//! 3. Ask each of the others for its state at this cut. It takes its own inputs from the cut, runs a round, and answers.
//!
//! A collection that has passed the cut already answers with the state that it has. So whoever uses a cut checks that
//! the bases agree, and otherwise takes a new one.
//!
//! # Invariants
//!
//! - A collection waits only for older ones, and answers every request after one round. So nothing waits for ever.
//! - It serves the cuts that it is asked for before it takes one of its own. So it passes a cut only if a root changes,
//!   and another cut is taken, between steps 1 and 3. A steady stream of changes is not enough.
//! - No root waits for anybody, and no collection waits for one that it does not read.

use super::{Node, Role, lineage};
use crate::{
    coverage::Coverage,
    table::{Basis, TableSnapshot, TermSpace},
};
use futures::{
    FutureExt,
    channel::oneshot::{self, Receiver, Sender},
    future::Shared,
};
use std::{any::Any, collections::BTreeMap, sync::Arc};

/// A [`TableSnapshot`] without its types.
pub(crate) type AnyState = Arc<dyn AnySnapshot>;

pub(crate) trait AnySnapshot: Any + Send + Sync {
    fn edition(&self) -> u64;
    fn basis(&self) -> Option<&Basis>;
    fn coverage(&self) -> &Coverage;
}

impl<K: Send + Sync + 'static, V: Send + Sync + 'static, T: 'static> AnySnapshot for TableSnapshot<K, V, T> {
    fn edition(&self) -> u64 {
        self.edition
    }

    fn basis(&self) -> Option<&Basis> {
        self.basis.as_deref()
    }

    fn coverage(&self) -> &Coverage {
        self.coverage()
    }
}

pub(crate) fn downcast<K: 'static, V: 'static, T: 'static>(state: &AnyState) -> &TableSnapshot<K, V, T> {
    (&**state as &dyn Any).downcast_ref().expect("a state is kept under the id of its own table")
}

/// Asks a derived collection for a round, at this cut or for `None` at any, and then for its state.
pub(crate) struct Request {
    pub(crate) cut: Option<Arc<Cut>>,
    pub(crate) reply: Sender<AnyState>,
}

#[derive(Default)]
pub(crate) struct Cut {
    taken: BTreeMap<TermSpace, AnyState>,
    asked: BTreeMap<TermSpace, Shared<Receiver<AnyState>>>,
}

impl Cut {
    /// A cut of these collections and all that they are derived from, as of now.
    pub(crate) fn take(nodes: impl IntoIterator<Item = Arc<Node>>) -> Arc<Self> {
        let (nodes, mut cut, mut replies) = (lineage(nodes), Self::default(), Vec::new());
        let roots = nodes.values().filter(|node| !node.is_derived());
        cut.taken.extend(roots.filter_map(|root| Some((root.id, root.state()?))));
        for node in nodes.values().filter(|node| node.is_derived()) {
            let is_in_cut = |(root, edition): &(TermSpace, u64)| {
                cut.taken.get(root).is_none_or(|it| it.edition() == *edition)
            };
            if let Some(state) =
                node.state().filter(|state| state.basis().is_some_and(|it| it.iter().all(is_in_cut)))
            {
                cut.taken.insert(node.id, state);
            } else {
                let (reply, state) = oneshot::channel();
                cut.asked.insert(node.id, state.shared());
                replies.push((node, reply));
            }
        }
        let cut = Arc::new(cut);
        for (node, reply) in replies {
            node.ask(Request { cut: Some(Arc::clone(&cut)), reply });
        }
        cut
    }

    /// The state of `node`. If the cut lacks that, or the node has ended, it is the current one.
    pub(crate) async fn state_of(&self, node: &Node) -> Option<AnyState> {
        let state = match self.asked.get(&node.id) {
            Some(reply) => reply.clone().await.ok(),
            None => self.taken.get(&node.id).cloned(),
        };
        state.or_else(|| node.state())
    }
}

impl Node {
    /// Waits until a derived collection follows from what its roots show now or from something later, or has ended.
    ///
    /// That takes the round under way, those at cuts that were taken before, and one more.
    pub(crate) async fn catch_up(self: &Arc<Self>) {
        if !self.is_derived() {
            return;
        }
        let roots = lineage([Arc::clone(self)]).into_values().filter(|node| !node.is_derived());
        let wanted: BTreeMap<TermSpace, u64> =
            roots.filter_map(|root| Some((root.id, root.edition()?))).collect();
        let is_new_enough =
            |(root, edition): &(TermSpace, u64)| wanted.get(root).is_none_or(|wanted| wanted <= edition);
        let mut state = self.state();
        while state.take().is_some_and(|state| !state.basis().is_some_and(|it| it.iter().all(is_new_enough)))
        {
            let (reply, next) = oneshot::channel();
            self.ask(Request { cut: None, reply });
            state = next.await.ok();
        }
    }

    fn ask(&self, request: Request) {
        if let Role::Derived(requests, _) = &self.role {
            requests.send(request).ok();
        }
    }
}
