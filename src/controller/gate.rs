//! Holds an object back, without a slot, until the controller's caches show the writes of its last reconcile.

use super::faults::Faults;
use crate::{
    Cause, ObjectKey,
    collection::Node,
    queue::Work,
    schedule::{Scheduler, Write},
};
use futures::{
    FutureExt, StreamExt,
    future::{AbortHandle, Abortable, BoxFuture, abortable},
    stream::FuturesUnordered,
};
use std::{
    collections::HashMap,
    sync::Arc,
    task::{Context, Poll},
    time::Duration,
};

/// Each write, with an input that must show it.
type Awaited = Vec<(Arc<Node>, Arc<Write>)>;

struct Held {
    work: Work<ObjectKey, Cause>,
    since: Duration,
    wait: AbortHandle,
}

#[derive(Default)]
pub(super) struct Gate {
    held: HashMap<ObjectKey, Held>,
    waits: FuturesUnordered<Abortable<BoxFuture<'static, (ObjectKey, Awaited)>>>,
}

impl Gate {
    /// Gives `work` back if it may begin now.
    pub(super) fn admit(
        &mut self,
        scheduler: &mut Scheduler<Cause>,
        controller: &Node,
        work: Work<ObjectKey, Cause>,
        now: Duration,
    ) -> Option<Work<ObjectKey, Cause>> {
        let object = &work.key;
        if !scheduler.has_written(object) {
            return Some(work);
        }
        let mut awaited = Awaited::new();
        for (space, input) in controller.inputs.snapshot() {
            for write in scheduler.awaited_by(object, space) {
                if input.shows(&write) {
                    scheduler.mark_shown(object, &write, space);
                } else {
                    awaited.push((Arc::clone(&input), write));
                }
            }
        }
        if awaited.is_empty() {
            return Some(work);
        }
        let (wait, handle) = abortable(wait_for(object.clone(), awaited).boxed());
        self.waits.push(wait);
        self.held.insert(object.clone(), Held { work, since: now, wait: handle });
        None
    }

    /// Makes ready the objects whose waits have ended, and says whether there were any.
    pub(super) fn release(
        &mut self,
        cx: &mut Context<'_>,
        scheduler: &mut Scheduler<Cause>,
        faults: &mut Faults,
    ) -> bool {
        let mut has_released = false;
        while !self.waits.is_empty()
            && let Poll::Ready(Some(ended)) = self.waits.poll_next_unpin(cx)
        {
            let Ok((object, shown)) = ended else { continue };
            for (input, write) in shown {
                scheduler.mark_shown(&object, &write, input.id);
            }
            if let Some(Held { work, .. }) = self.held.remove(&object) {
                scheduler.put_back(work);
                faults.on_release(&object);
                has_released = true;
            }
            if self.held.is_empty() {
                self.held.shrink_to(64);
            }
        }
        has_released
    }

    /// For an object that is gone.
    pub(super) fn forget(&mut self, object: &ObjectKey, scheduler: &mut Scheduler<Cause>) {
        if let Some(held) = self.held.remove(object) {
            held.wait.abort();
            scheduler.pass_over(object);
        }
    }

    pub(super) fn holds(&self, object: &ObjectKey) -> bool {
        self.held.contains_key(object)
    }

    /// Each object that is held back, and since when.
    pub(super) fn held(&self) -> impl ExactSizeIterator<Item = (&ObjectKey, Duration)> {
        self.held.iter().map(|(object, held)| (object, held.since))
    }
}

async fn wait_for(object: ObjectKey, awaited: Awaited) -> (ObjectKey, Awaited) {
    let waits = awaited.iter().map(|(input, write)| input.catch_up_with(write));
    FuturesUnordered::from_iter(waits).count().await;
    (object, awaited)
}
