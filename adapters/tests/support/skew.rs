//! Replicas whose wall clocks differ, and a record of who reconciles when.

use http_body_util::BodyExt;
use k8s_openapi::jiff::{SignedDuration, Timestamp};
use kube::{Client, client::Body};
use serde_json::Value;
use std::sync::{Arc, Mutex};
use tower::BoxError;

fn shifted(lease: &[u8], seconds: i64) -> Body {
    let Ok(mut lease) = serde_json::from_slice::<Value>(lease) else { return lease.to_vec().into() };
    for time in ["/spec/renewTime", "/spec/acquireTime"] {
        if let Some(Value::String(time)) = lease.pointer_mut(time) {
            *time = format!("{:.6}", time.parse::<Timestamp>().unwrap() + SignedDuration::from_secs(seconds));
        }
    }
    lease.to_string().into_bytes().into()
}

/// A client that writes and reads the times in a Lease as a replica would whose clock is ahead by `seconds`.
pub fn ahead_by(seconds: i64, client: Client) -> Client {
    let shift = move |request: http::Request<Body>| {
        let client = client.clone();
        async move {
            let (head, body) = request.into_parts();
            let request = http::Request::from_parts(head, shifted(&body.collect_bytes().await?, seconds));
            let (head, body) = client.send(request).await?.into_parts();
            Ok::<_, BoxError>(http::Response::from_parts(
                head,
                shifted(&body.collect().await?.to_bytes(), -seconds),
            ))
        }
    };
    Client::new(tower::service_fn(shift), "default")
}

/// Each step that a reconcile has taken, as its replica and a number that is the reconcile's own.
#[derive(Clone, Default)]
pub struct Steps(Arc<Mutex<Vec<(&'static str, usize)>>>);

impl Steps {
    /// A reconcile that never ends, and takes ten steps a second.
    pub async fn work<T>(self, replica: &'static str) -> T {
        let reconcile: usize = {
            let mut steps = self.0.lock().unwrap();
            let number = steps.len();
            steps.push((replica, number));
            number
        };
        loop {
            tokio::time::sleep(std::time::Duration::from_millis(100)).await;
            self.0.lock().unwrap().push((replica, reconcile));
        }
    }

    /// The replica of each reconcile in turn. It fails if one took a step after another had begun.
    pub fn turns(&self) -> Vec<&'static str> {
        let mut steps = self.0.lock().unwrap().clone();
        steps.dedup();
        assert!(steps.is_sorted_by_key(|(_, reconcile)| *reconcile), "two reconciled at once: {steps:?}");
        steps.into_iter().map(|(replica, _)| replica).collect()
    }
}
