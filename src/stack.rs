//! A persistent stack, for queues that live inside an immutable state and are taken whole.

use std::{collections::VecDeque, sync::Arc};

pub(crate) struct Stack<T>(Option<Arc<Link<T>>>);

struct Link<T> {
    item: T,
    below: Stack<T>,
}

impl<T> Stack<T> {
    pub(crate) const fn new() -> Self {
        Self(None)
    }

    pub(crate) fn pushed(&self, item: T) -> Self {
        Self(Some(Arc::new(Link { item, below: self.clone() })))
    }

    pub(crate) fn oldest_first(&self) -> VecDeque<T>
    where
        T: Clone,
    {
        let mut items = VecDeque::new();
        let mut rest = self;
        while let Some(link) = &rest.0 {
            items.push_front(link.item.clone());
            rest = &link.below;
        }
        items
    }
}

impl<T> Clone for Stack<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<T> Drop for Stack<T> {
    // A loop, because the derived recursion would overflow the call stack.
    fn drop(&mut self) {
        let mut rest = self.0.take();
        while let Some(mut link) = rest.and_then(Arc::into_inner) {
            rest = link.below.0.take();
        }
    }
}
