//! A control plane of one's own, run by `scripts/control-plane`.

use crate::process::signal;
use anyhow::{Context, Result, ensure};
use k8s_openapi::api::{
    core::v1::{Namespace, ServiceAccount},
    rbac::v1::{ClusterRoleBinding, RoleBinding},
};
use kube::{
    Api, Client, Config,
    api::{DeleteParams, Patch, PatchParams},
    config::{KubeConfigOptions, Kubeconfig},
};
use serde_json::{Value, json};
use std::{
    fs,
    io::{BufRead, BufReader},
    path::PathBuf,
    process::{Child, Command, Stdio},
};

const SCRIPT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../scripts/control-plane");

/// A real etcd and kube-apiserver on loopback, removed when this is dropped or the process dies.
#[derive(Debug)]
pub struct ControlPlane {
    script: Child,
    dir: PathBuf,
}

impl ControlPlane {
    /// Whether the programs are there, or could be installed.
    pub fn is_available() -> bool {
        Command::new(SCRIPT).arg("--check").status().is_ok_and(|status| status.success())
    }

    /// Starts one with extra API server flags, and waits until it is ready.
    pub fn start(flags: &str) -> Result<Self> {
        let mut script = Command::new(SCRIPT)
            .args(["sh", "-c", r#"echo "$CONTROL_PLANE_DIR"; cat"#])
            .env("APISERVER_FLAGS", flags)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()?;
        let mut dir = String::new();
        BufReader::new(script.stdout.take().context("no stdout")?).read_line(&mut dir)?;
        let plane = Self { script, dir: dir.trim().into() };
        ensure!(!dir.is_empty(), "the control plane did not start");
        Ok(plane)
    }

    /// The kubeconfig of `admin`, or of `limited`, who starts with no rights.
    pub fn kubeconfig(&self, user: &str) -> PathBuf {
        self.dir.join(format!("{user}.kubeconfig"))
    }

    /// The client configuration of `user`.
    pub async fn config(&self, user: &str) -> Result<Config> {
        let kubeconfig = Kubeconfig::read_from(self.kubeconfig(user))?;
        let mut config = Config::from_custom_kubeconfig(kubeconfig, &KubeConfigOptions::default()).await?;
        config.proxy_url = None;
        Ok(config)
    }

    /// A client that acts as `user`.
    pub async fn client(&self, user: &str) -> Result<Client> {
        Ok(self.config(user).await?.try_into()?)
    }

    /// Runs `start-` or `stop-` of `etcd`, `apiserver` or `controller-manager`. Stopping kills.
    pub async fn run(&self, script: &str, flags: &[&str]) -> Result<()> {
        let status = tokio::process::Command::new(self.dir.join(script)).args(flags).status().await?;
        ensure!(status.success(), "{script} failed");
        Ok(())
    }

    /// Kills the API server and starts it again, with `flags` until the next restart.
    pub async fn restart_apiserver(&self, flags: &[&str]) -> Result<()> {
        self.run("stop-apiserver", &[]).await?;
        self.run("start-apiserver", flags).await
    }

    /// Sends the API server a signal: `STOP` freezes it with its connections open, and `CONT` thaws it.
    pub fn signal_apiserver(&self, name: &str) -> Result<()> {
        signal(name, fs::read_to_string(self.dir.join("apiserver.pid"))?.trim().parse()?)
    }

    /// Makes `changes` in such a way that a paused watcher can only learn of them by a relist.
    pub async fn in_a_gap(&self, changes: impl Future<Output = Result<()>>) -> Result<()> {
        self.restart_apiserver(&[]).await?;
        changes.await?;
        // A restarted server's history begins at the current revision, which must be past every watch's.
        self.advance_revision().await?;
        self.restart_apiserver(&[]).await
    }

    /// Writes to a kind that nothing here watches.
    pub async fn advance_revision(&self) -> Result<()> {
        let api: Api<ServiceAccount> = Api::namespaced(self.client("admin").await?, "default");
        let labels = json!({ "tick": fastrand::u64(..).to_string() });
        apply(
            &api,
            "tick",
            json!({ "apiVersion": "v1", "kind": "ServiceAccount", "metadata": { "labels": labels } }),
        )
        .await
    }

    /// Copies etcd's data aside, with both servers stopped.
    pub async fn back_up(&self) -> Result<()> {
        self.copy_data("etcd", "backup").await
    }

    /// Puts the data of [`Self::back_up`] back, so that the revision goes backwards.
    pub async fn restore(&self) -> Result<()> {
        self.copy_data("backup", "etcd").await
    }

    async fn copy_data(&self, from: &str, to: &str) -> Result<()> {
        self.run("stop-apiserver", &[]).await?;
        self.run("stop-etcd", &[]).await?;
        let copy = format!("rm -rf {to} && cp -Rp {from} {to}");
        ensure!(
            Command::new("sh").args(["-c", &copy]).current_dir(&self.dir).status()?.success(),
            "{copy} failed"
        );
        self.run("start-etcd", &[]).await?;
        self.run("start-apiserver", &[]).await
    }

    /// Creates a namespace, unless it exists.
    pub async fn add_namespace(client: &Client, name: &str) -> Result<()> {
        apply(
            &Api::<Namespace>::all(client.clone()),
            name,
            json!({ "apiVersion": "v1", "kind": "Namespace" }),
        )
        .await
    }

    /// Gives `limited` every right in one namespace, or in the whole cluster for `None`.
    pub async fn grant(&self, namespace: Option<&str>) -> Result<()> {
        let client = self.client("admin").await?;
        let binding = |kind: &str| {
            json!({
                "apiVersion": "rbac.authorization.k8s.io/v1", "kind": kind,
                "roleRef": { "apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": "cluster-admin" },
                "subjects": [{ "kind": "User", "name": "limited" }],
            })
        };
        match namespace {
            Some(name) => {
                apply(&Api::<RoleBinding>::namespaced(client, name), "limited", binding("RoleBinding")).await
            }
            None => {
                apply(&Api::<ClusterRoleBinding>::all(client), "limited", binding("ClusterRoleBinding")).await
            }
        }
    }

    /// Takes the cluster-wide rights of [`Self::grant`] away again.
    pub async fn revoke(&self) -> Result<()> {
        let api: Api<ClusterRoleBinding> = Api::all(self.client("admin").await?);
        api.delete("limited", &DeleteParams::default()).await?;
        Ok(())
    }
}

/// Creates or updates an object by server-side apply.
pub(crate) async fn apply<K: kube_lockfree::Watchable>(
    api: &Api<K>,
    name: &str,
    mut object: Value,
) -> Result<()> {
    object["metadata"]["name"] = name.into();
    api.patch(name, &PatchParams::apply("testbed").force(), &Patch::Apply(object)).await?;
    Ok(())
}

impl Drop for ControlPlane {
    fn drop(&mut self) {
        // Waiting closes the script's input, at which it cleans up.
        self.script.wait().ok();
    }
}
