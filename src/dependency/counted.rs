//! Values that stay for as long as some edge needs them.

use crate::{
    plain::{Map, Trim},
    table::Term,
};

/// The value of each subject, with its number of edges.
pub(super) struct Counted<T>(Map<Term, (T, usize)>);

impl<T: Clone> Counted<T> {
    pub(super) fn add_edge(&mut self, subject: Term, value: &T) {
        self.0.entry(subject).or_insert_with(|| (value.clone(), 0)).1 += 1;
    }

    pub(super) fn remove_edge(&mut self, subject: Term) {
        if let Some((_, edges)) = self.0.get_mut(&subject) {
            *edges -= 1;
            if *edges == 0 {
                self.0.remove(&subject);
                self.0.trim();
            }
        }
    }
}

impl<T> Default for Counted<T> {
    fn default() -> Self {
        Self(Map::default())
    }
}
