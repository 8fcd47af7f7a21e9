//! How each request is answered.

use crate::{Backup, Request};
use std::{collections::BTreeSet, time::Duration};

/// What the server does with a request.
#[derive(Clone, derive_more::Debug)]
#[non_exhaustive]
pub enum Answer {
    /// What a real server would.
    Serve,
    /// An error with this HTTP status, and nothing is written. The [client](crate::Cluster::client) retries 429, 503 and 504.
    Status(u16),
    /// The same, with a `Retry-After` of so many seconds.
    RetryAfter(u16, u64),
    /// It serves the request, and then breaks the connection. So a write is made, and its writer does not know.
    Lost,
    /// The connection is refused.
    Unreachable,
    /// Nothing, for ever.
    Hang,
    /// Another answer, after a delay.
    After(Duration, Box<Answer>),
    /// It serves the request at once, and sends the answer in ten parts, with this long before each. A watch is served
    /// as usual.
    Trickle(Duration),
    /// 200 with this text, and then the end.
    #[debug("Text")]
    Text(String),
    /// 200 with this text, and then nothing, for ever.
    #[debug("Stall")]
    Stall(String),
    /// It serves a get with the object as it was before its last change, if that is still known.
    Outdated,
    /// It serves a read from an earlier state, as a watch cache that is out of step does.
    From(Backup),
    /// It serves a streaming list, but never marks the end of the initial events.
    EndlessList,
    /// It serves a watch as some proxies do: the headers come with the first event, or with the end.
    Buffered,
}

impl Answer {
    /// This answer, after `delay`.
    #[must_use]
    pub fn after(self, delay: Duration) -> Self {
        Self::After(delay, Box::new(self))
    }
}

type Policy = Box<dyn FnMut(&Request) -> Answer + Send>;
type Matcher = Box<dyn FnMut(&Request) -> bool + Send>;

#[derive(Default)]
pub(crate) struct Faults {
    /// Oldest first.
    pub(crate) once: Vec<(Matcher, Answer)>,
    pub(crate) refused: BTreeSet<String>,
    pub(crate) policy: Option<Policy>,
}

impl Faults {
    pub(crate) fn answer_to(&mut self, request: &Request) -> Answer {
        if let Some((_, answer)) = self.once.extract_if(.., |(matches, _)| matches(request)).next() {
            return answer;
        }
        match &mut self.policy {
            _ if self.refused.contains(&request.resource()) => Answer::Status(403),
            Some(policy) => policy(request),
            None => Answer::Serve,
        }
    }
}
