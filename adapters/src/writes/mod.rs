//! A client that notes what each reconcile writes.
//!
//! kube's `Client` calls its service on a task of its own, but the caller polls the future that this returns. So that
//! future finds the reconcile in a task-local.

mod answer;
mod precondition;
mod target;

use bytes::Bytes;
use http::{Request, Response, StatusCode};
use kube::{Client, client::Body};
use kube_lockfree_core::{
    ResourceVersion,
    controller::Writer,
    schedule::{Before, Effect, Write},
};
use target::Target;

/// Wraps `client`, so that reconciles read their own writes. [`Caches::client`](crate::Caches::client) is such a client.
///
/// It notes the answer to each create, update, patch and delete that a reconcile makes, those of subresources
/// included. That reconcile's later tracked reads, and its object's next reconcile, wait until the controller's caches
/// show the write. If the answer is lost, they wait until the caches agree with the server.
///
/// Any other request passes through untouched, as does a write from outside a reconcile. A task that a reconcile
/// spawns is outside it, unless it is given its [scope](crate::Reads::scope).
///
/// ```
/// # use k8s_openapi::api::core::v1::ConfigMap;
/// # use kube::{Api, Client};
/// fn config_maps(client: Client) -> Api<ConfigMap> {
///     Api::default_namespaced(kube_lockfree::track_writes(client))
/// }
/// ```
///
/// # Panics
/// Outside a Tokio runtime.
#[must_use]
pub fn track_writes(client: Client) -> Client {
    let (namespace, valid_until) = (client.default_namespace().to_owned(), *client.valid_until());
    let service = tower::service_fn(move |request: Request<Body>| send(client.clone(), request));
    Client::new(service, namespace).with_valid_until(valid_until)
}

async fn send(client: Client, request: Request<Body>) -> kube::Result<Response<Body>> {
    let Some((target, writer)) = Target::of(&request).and_then(|target| Some((target, Writer::current()?)))
    else {
        return client.send(request).await;
    };
    let (head, body) = request.into_parts();
    let request = Request::from_parts(head, body.collect_bytes().await?);
    if target.is_dry_run(&request) {
        return client.send(request.map(Body::from)).await;
    }
    let mut write = Unanswered::announce(writer, target, request.body().clone());
    let (response, precondition) = write.send(&client, request).await?;
    let (head, body) = response.into_parts();
    if head.status.is_client_error() && head.status != StatusCode::REQUEST_TIMEOUT {
        write.is_settled = true;
    }
    if !head.status.is_success() {
        return Ok(Response::from_parts(head, body));
    }
    let body = body.collect_bytes().await?;
    write.answer(head.status, &body, precondition);
    Ok(Response::from_parts(head, body.into()))
}

/// A write on its way. If it is dropped so, its answer is lost, and it may or may not have taken effect.
struct Unanswered {
    writer: Writer,
    target: Target,
    body: Bytes,
    before: Vec<Before>,
    is_settled: bool,
}

impl Unanswered {
    fn announce(writer: Writer, target: Target, body: Bytes) -> Self {
        let before = writer.before(target.resource, &target.key);
        writer.log().announce();
        Self { writer, target, body, before, is_settled: false }
    }

    /// Also returns the version on which the write was conditional, if that matters.
    async fn send(
        &self,
        client: &Client,
        request: Request<Bytes>,
    ) -> kube::Result<(Response<Body>, Option<ResourceVersion>)> {
        let mut precondition = None;
        if self.writer.skips_own_writes() && self.target.takes_a_precondition() {
            precondition = precondition::of(&request);
            if precondition.is_none()
                && let Some(version) = self.expected_version()
                && let Some(conditional) = precondition::added_to(&request, &version)
            {
                let response = client.send(conditional.map(Body::from)).await?;
                if response.status() != StatusCode::CONFLICT {
                    return Ok((response, Some(version)));
                }
            }
        }
        Ok((client.send(request.map(Body::from)).await?, precondition))
    }

    /// The newest that a cache holds or that a write has had in its answer.
    fn expected_version(&self) -> Option<ResourceVersion> {
        let held = self.before.iter().filter_map(|before| before.held.as_ref()?.version.clone());
        let written = self.writer.log().last_version(self.target.resource, &self.target.key);
        held.chain(written).reduce(|newest, version| if version > newest { version } else { newest })
    }

    fn answer(&mut self, status: StatusCode, body: &[u8], precondition: Option<ResourceVersion>) {
        if let Some((name, effect)) = answer::effect_of(&self.target, status, body, precondition) {
            self.note(&name, effect);
        }
    }

    fn note(&mut self, name: &str, effect: Effect) {
        self.is_settled = true;
        let (resource, key) = (self.target.resource, self.target.with_name(name));
        self.writer.log().note(Write { resource, key, effect, before: self.before.drain(..).collect() });
    }
}

impl Drop for Unanswered {
    fn drop(&mut self) {
        if !self.is_settled
            && let Some((name, effect)) = answer::unknown_effect_of(&self.target, &self.body)
        {
            self.note(&name, effect);
        }
    }
}
