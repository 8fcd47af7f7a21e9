//! A runtime whose tasks run only when the test polls them, in the order that it chooses.

use futures::{
    FutureExt,
    future::BoxFuture,
    task::{ArcWake, waker},
};
use kube_lockfree_core::runtime::{Observer, Runtime};
use std::{
    cell::RefCell,
    future::poll_fn,
    mem,
    rc::Rc,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    task::{Context, Poll},
};

struct IsWoken(AtomicBool);

impl ArcWake for IsWoken {
    fn wake_by_ref(this: &Arc<Self>) {
        this.0.store(true, Relaxed);
    }
}

type Task = (Arc<IsWoken>, BoxFuture<'static, ()>);
type OnRound = Rc<dyn Fn(&str)>;

thread_local! {
    /// In the order of their start. One that has ended or is being polled is `None`.
    static TASKS: RefCell<Vec<Option<Task>>> = const { RefCell::new(Vec::new()) };
    /// Hears the name of each derived collection that has just published a state.
    pub static ON_ROUND: RefCell<Option<OnRound>> = const { RefCell::new(None) };
}

pub enum Manual {}

impl Runtime for Manual {
    fn spawn(task: BoxFuture<'static, ()>) {
        TASKS.with_borrow_mut(|tasks| tasks.push(Some((Arc::new(IsWoken(true.into())), task))));
    }

    async fn pause() {
        let mut has_paused = false;
        poll_fn(|cx| {
            if mem::replace(&mut has_paused, true) {
                return Poll::Ready(());
            }
            cx.waker().wake_by_ref();
            Poll::Pending
        })
        .await;
    }

    fn observer(name: &Arc<str>) -> Observer {
        let name = Arc::clone(name);
        Box::new(move |round| {
            if let Some(on_round) = round.and_then(|_| ON_ROUND.with_borrow(Clone::clone)) {
                on_round(&name);
            }
        })
    }
}

impl Manual {
    /// The positions of the tasks that were woken.
    pub fn woken() -> Vec<usize> {
        let is_woken =
            |task: &Option<Task>| task.as_ref().is_some_and(|(is_woken, _)| is_woken.0.load(Relaxed));
        TASKS.with_borrow(|tasks| (0..tasks.len()).filter(|at| is_woken(&tasks[*at])).collect())
    }

    pub fn poll(at: usize) {
        let Some((is_woken, mut task)) = TASKS.with_borrow_mut(|tasks| tasks[at].take()) else { return };
        is_woken.0.store(false, Relaxed);
        if task.poll_unpin(&mut Context::from_waker(&waker(Arc::clone(&is_woken)))).is_pending() {
            TASKS.with_borrow_mut(|tasks| tasks[at] = Some((is_woken, task)));
        }
    }

    /// Polls until no task is woken.
    pub fn settle() {
        while let woken @ [_, ..] = &Self::woken()[..] {
            woken.iter().copied().for_each(Self::poll);
        }
    }
}
