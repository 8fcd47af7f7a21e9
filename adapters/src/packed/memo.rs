//! What each index has made of one packed object, so that none has to unpack it twice.

use once_cell::race::OnceBox;
use std::{
    any::Any,
    marker::PhantomData,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
};

/// A list that only grows. Nobody waits: threads that race both compute, and one result is kept.
#[derive(Clone, Default)]
pub(super) struct Memo(OnceBox<Entry>);

#[derive(Clone)]
struct Entry {
    question: u64,
    answer: Arc<dyn Any + Send + Sync>,
    next: Memo,
}

/// Tells one function, whose results are `T`, from every other.
pub(super) struct Question<T>(u64, PhantomData<fn() -> T>);

impl<T> Question<T> {
    pub(super) fn unique() -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        Self(NEXT.fetch_add(1, Relaxed), PhantomData)
    }
}

impl Memo {
    pub(super) fn get_or_insert_with<T: Any + Send + Sync>(
        &self,
        Question(question, _): &Question<T>,
        answer: impl Fn() -> T,
    ) -> &T {
        let mut list = self;
        loop {
            let new =
                || Box::new(Entry { question: *question, answer: Arc::new(answer()), next: Self::default() });
            let entry = list.0.get_or_init(new);
            match entry.answer.downcast_ref() {
                Some(answer) if entry.question == *question => return answer,
                _ => list = &entry.next,
            }
        }
    }
}
