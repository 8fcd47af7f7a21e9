//! The in-memory server against a real one.

mod agreement;
mod built_in;
mod collection;
mod requests;

use anyhow::Result;
use http_body_util::BodyExt;
use kube::Client;
use kube_lockfree_testing::Cluster;
use serde_json::{Value, json};
use testbed::ControlPlane;

const MERGE: &str = "application/merge-patch+json";
const APPLY: &str = "application/apply-patch+yaml";

#[derive(Clone, Debug, Default)]
struct Call {
    method: &'static str,
    url: String,
    content_type: &'static str,
    accept: &'static str,
    body: Value,
}

impl Call {
    fn new(method: &'static str, url: impl Into<String>, body: Value) -> Self {
        Self { method, url: url.into(), content_type: "application/json", accept: "application/json", body }
    }

    fn get(url: impl Into<String>) -> Self {
        Self::new("GET", url, Value::Null)
    }

    fn patch(content_type: &'static str, url: impl Into<String>, body: Value) -> Self {
        Self { content_type, ..Self::new("PATCH", url, body) }
    }

    fn request(&self) -> Result<http::Request<Vec<u8>>> {
        let request = http::Request::builder().method(self.method).uri(&self.url);
        let body = if self.body.is_null() { Vec::new() } else { self.body.to_string().into() };
        Ok(request.header("content-type", self.content_type).header("accept", self.accept).body(body)?)
    }

    async fn send(&self, client: &Client) -> Result<(u16, Value)> {
        let (head, body) = client.send(self.request()?.map(Into::into)).await?.into_parts();
        Ok((
            head.status.as_u16(),
            serde_json::from_slice(&body.collect().await?.to_bytes()).unwrap_or_default(),
        ))
    }

    async fn expect_ok(&self, client: &Client) -> Result<Value> {
        let (code, answer) = self.send(client).await?;
        anyhow::ensure!(code < 300, "{self:?}: {answer}");
        Ok(answer)
    }
}

/// A client of a real server and one of ours. Each has the namespaces `one` and `one-two`.
async fn both() -> Result<(ControlPlane, [Client; 2])> {
    let plane = ControlPlane::start("")?;
    let mut config = plane.config("admin").await?;
    config.default_retry = false;
    let clients: [Client; 2] = [config.try_into()?, Client::new(Cluster::new(), "default")];
    for client in &clients {
        for name in ["one", "one-two"] {
            Call::new("POST", "/api/v1/namespaces", json!({ "metadata": { "name": name } }))
                .expect_ok(client)
                .await?;
        }
    }
    Ok((plane, clients))
}

fn elements(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}
