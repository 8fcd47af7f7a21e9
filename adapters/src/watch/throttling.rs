//! Sends a request, again where the server asks for that, and tells a server that puts it off from a silent one.

use http::{Request, Response, StatusCode, header::RETRY_AFTER};
use kube::{Client, client::Body};
use std::{
    sync::{
        Arc,
        atomic::{AtomicU32, Ordering::Relaxed},
    },
    time::Duration,
};
use tokio::time::{sleep, timeout};
use tower::BoxError;

/// As many as client-go makes.
const MOST_RETRIES: usize = 10;

/// No `Retry-After` is followed for longer than this.
pub(super) const LONGEST_DELAY: Duration = Duration::from_secs(300);

/// Counts how often the server has put off the request that is under way.
#[derive(Clone, Default)]
pub(super) struct Throttling(Arc<AtomicU32>);

/// kube's client retries 429, 503 and 504 out of sight. It clones the request for each try, and with it this extension.
struct CloneCounter {
    throttling: Throttling,
    is_a_clone: bool,
}

impl Clone for CloneCounter {
    fn clone(&self) -> Self {
        // The first clone is made before any answer, and each later one from the one before.
        self.throttling.0.fetch_add(self.is_a_clone.into(), Relaxed);
        Self { throttling: self.throttling.clone(), is_a_clone: true }
    }
}

impl Throttling {
    pub(super) fn is_put_off(&self) -> bool {
        self.0.load(Relaxed) > 0
    }

    /// Says why a request has had no answer for `waited`.
    pub(super) fn describe(&self, waited: Duration) -> String {
        match self.is_put_off() {
            false => format!("the server was silent for {waited:?}"),
            true => format!("the server has put the request off for {waited:?}, with 429, 503 or 504"),
        }
    }

    fn give_up(&self, waited: Duration) -> String {
        let reason = self.describe(waited);
        self.0.store(0, Relaxed);
        reason
    }

    /// Counts the retries of kube's client.
    pub(super) fn observe<B>(&self, request: &mut Request<B>) {
        request.extensions_mut().insert(CloneCounter { throttling: self.clone(), is_a_clone: false });
    }

    /// Sends `request`, which has no body. It fails if the answer to one try takes longer than `patience`.
    pub(super) async fn send(
        &self,
        client: &Client,
        request: Request<()>,
        patience: Duration,
    ) -> Result<Response<Body>, BoxError> {
        let mut retries = 0..MOST_RETRIES;
        loop {
            let mut request = request.clone().map(|()| Body::empty());
            self.observe(&mut request);
            let response =
                timeout(patience, client.send(request)).await.map_err(|_| self.give_up(patience))??;
            let Some(delay) = retry_after(&response).filter(|_| retries.next().is_some()) else {
                self.0.store(0, Relaxed);
                return Ok(response);
            };
            drop(response);
            self.0.fetch_add(1, Relaxed);
            sleep(delay.min(LONGEST_DELAY)).await;
        }
    }
}

fn retry_after(response: &Response<Body>) -> Option<Duration> {
    let may_pass = response.status() == StatusCode::TOO_MANY_REQUESTS || response.status().is_server_error();
    let seconds = response.headers().get(RETRY_AFTER).filter(|_| may_pass)?.to_str().ok()?.parse().ok()?;
    Some(Duration::from_secs(seconds))
}
