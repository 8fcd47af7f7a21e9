//! The subscriptions that a function's reads have opened, and the lists that they wait for.

use super::output::Report;
use crate::{
    cache::RowUpdate,
    collection::{Collection, Probe},
    error::Error,
    reads::{dropped, wake},
    watch::Notice,
};
use futures::{FutureExt, StreamExt, future::BoxFuture, stream::FuturesUnordered};
use kube_lockfree_core::{
    DefaultHashBuilder,
    dependency::{Dependencies, Topic},
    derivation::RowId,
    table::{Term, TermSpace},
};
use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
    task::{Context, Poll},
};

/// The updates that are taken from one subscription before the next has its turn.
pub(super) const TURN: usize = 64;

/// What the inputs have said, besides making readers due.
#[derive(Default)]
pub(super) struct Notes {
    pub(super) report: Report,
    pub(super) has_missed_changes: bool,
    pub(super) stopped: Option<Error>,
    /// The inputs that were followed, or for `None` were dropped.
    pub(super) inputs: Vec<(TermSpace, Option<Arc<dyn Probe>>)>,
}

impl Notes {
    pub(super) fn note<Key, Row>(&mut self, update: &RowUpdate<Key, Row>) {
        match update {
            RowUpdate::Resync(_) => self.has_missed_changes = true,
            RowUpdate::Notice(Notice::Failed(error)) => self.report.add(error),
            RowUpdate::Stopped(error) => self.stopped = Some(error.clone()),
            _ => {}
        }
    }
}

/// Deals with an input's next update, and says whether that was not its last.
type Subscription =
    Box<dyn FnMut(&mut Context<'_>, &mut Dependencies<RowId>, &mut Notes) -> Poll<bool> + Send>;

#[derive(Default)]
pub(super) struct Wiring {
    subscriptions: HashMap<TermSpace, Subscription, DefaultHashBuilder>,
    lists: FuturesUnordered<BoxFuture<'static, Term>>,
    /// What each of `lists` will give.
    awaited: HashSet<Term, DefaultHashBuilder>,
    pub(super) notes: Notes,
}

impl Wiring {
    pub(super) fn follow(&mut self, input: &impl Collection) {
        let space = input.table().term_space();
        self.subscriptions.entry(space).or_insert_with(|| {
            let (mut updates, name) = (input.updates(), Arc::clone(input.probe().name()));
            self.notes.inputs.push((space, Some(input.probe())));
            Box::new(move |cx, dependencies, notes| {
                updates.poll_next_unpin(cx).map(|update| {
                    let goes_on = update.is_some();
                    let update = update.unwrap_or_else(dropped);
                    wake(dependencies, (&name, space), &update, drop);
                    notes.note(&update);
                    goes_on
                })
            })
        });
    }

    /// The result is woken once `input` has a verdict for `namespace`.
    pub(super) fn wait_for(&mut self, input: &impl Collection, namespace: Option<&str>) -> Topic {
        let term = input.table().term_space().term(("list", namespace));
        if self.awaited.insert(term) {
            let (input, namespace) = (input.clone(), namespace.map(String::from));
            self.lists.push(async move { input.settled(namespace.as_deref()).map(|()| term).await }.boxed());
        }
        Topic { term, group: term }
    }

    pub(super) fn is_waiting(&self) -> bool {
        !self.awaited.is_empty()
    }

    /// Gives each input a turn, and says whether any had something.
    pub(super) fn take_turns(
        &mut self,
        cx: &mut Context<'_>,
        dependencies: &mut Dependencies<RowId>,
    ) -> bool {
        let mut took_any = false;
        while self.is_waiting()
            && let Poll::Ready(Some(term)) = self.lists.poll_next_unpin(cx)
        {
            self.awaited.remove(&term);
            dependencies.wake_topic(term, || ());
            took_any = true;
        }
        self.subscriptions.retain(|space, subscription| {
            for _ in 0..TURN {
                let Poll::Ready(goes_on) = subscription(cx, dependencies, &mut self.notes) else { break };
                took_any = true;
                if !goes_on {
                    self.notes.inputs.push((*space, None));
                    return false;
                }
            }
            true
        });
        took_any
    }
}
