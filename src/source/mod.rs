//! Named streams of events, and the ways to combine them.

mod channel;
mod filter;
mod named;

pub use channel::{Receiver, SendError, Sender, channel};
pub use filter::Filter;
pub use named::{Named, named};

use futures::{
    Stream, TryStreamExt,
    stream::{self, MapOk, Select},
};
use std::{fmt::Display, pin::Pin};

/// An [`EventSource`] of any type, from [`EventSource::boxed_source`].
pub type BoxSource<T, E> = Pin<Box<dyn EventSource<Event = T, Error = E, Item = Result<T, E>> + Send>>;

/// The source that [`EventSource::map_events`] returns.
pub type Map<S, F> = Named<MapOk<S, F>>;

/// The source that [`EventSource::merge_with`] returns. It displays as `first + second`.
pub type Merge<A, B> = Named<Select<Named<A>, Named<B>>>;

/// A stream of events or errors that can say what it is.
///
/// Any [`Stream`] of `Result`s that implements [`Display`] is one, and [`named`] makes one from any
/// other. `Display` should print a fixed name and read no state that changes, so that logging a
/// source is always safe. Every wrapper here forwards errors, ends when its input ends, and drops
/// its input when it is dropped.
///
/// ```
/// use futures::stream;
/// use kube_lockfree_core::{EventSource, source};
///
/// fn describe(source: impl EventSource) -> String {
///     source.to_string()
/// }
///
/// let ticks = source::named("ticks", stream::iter([Ok::<u8, ()>(1), Ok(2)]));
/// assert_eq!(describe(ticks.map_events(|tick| tick * 2).boxed_source()), "ticks");
/// ```
///
/// A stream without `Display` is refused:
///
/// ```compile_fail,E0277
/// use futures::stream;
/// use kube_lockfree_core::EventSource;
///
/// fn accept(_: impl EventSource) {}
///
/// accept(stream::iter([Ok::<u8, ()>(1), Ok(2)]));
/// ```
pub trait EventSource:
    Display + Stream<Item = Result<<Self as EventSource>::Event, <Self as EventSource>::Error>>
{
    /// What the source reports.
    type Event;
    /// What goes wrong. A source may go on after an error.
    type Error;

    /// Turns each event into another.
    fn map_events<T, F: FnMut(Self::Event) -> T>(self, map: F) -> Map<Self, F>
    where
        Self: Sized,
    {
        named(self.to_string(), self.map_ok(map))
    }

    /// Drops the events that `keep` rejects.
    fn filter_events<F: FnMut(&Self::Event) -> bool>(self, keep: F) -> Filter<Self, F>
    where
        Self: Sized,
    {
        Filter { source: self, keep }
    }

    /// Takes from both sources in turn, and ends when both have ended.
    fn merge_with<Other>(self, other: Other) -> Merge<Self, Other>
    where
        Self: Sized,
        Other: EventSource<Event = Self::Event, Error = Self::Error>,
    {
        // Each is named so that it is dropped as soon as it ends.
        named(format!("{self} + {other}"), stream::select(named("", self), named("", other)))
    }

    /// Erases the source's type and keeps its name.
    fn boxed_source(self) -> BoxSource<Self::Event, Self::Error>
    where
        Self: Sized + Send + 'static,
    {
        Box::pin(self)
    }
}

impl<S, T, E> EventSource for S
where
    S: Display + Stream<Item = Result<T, E>> + ?Sized,
{
    type Event = T;
    type Error = E;
}
