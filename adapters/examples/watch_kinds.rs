//! Watches kinds that are chosen at run time, by metadata alone, and prints a line for each event.
//!
//! Arguments such as `v1/Secret` or `apps/v1/Deployment` are watched from the start. On stdin,
//! `add v1/ConfigMap` and `remove v1/ConfigMap` change the set. It runs until it is interrupted.

use anyhow::{Context, Result, bail, ensure};
use futures::StreamExt;
use kube::core::{GroupVersion, PartialObjectMeta};
use kube::runtime::watcher::Config;
use kube::{Api, Client, discovery};
use kube_lockfree::{DynamicWatches, WatchId};
use std::collections::HashMap;
use tokio::io::{AsyncBufReadExt, BufReader, stdin};

struct Kinds {
    client: Client,
    watches: DynamicWatches<PartialObjectMeta>,
    watched: HashMap<String, WatchId>,
}

impl Kinds {
    async fn add(&mut self, name: &str) -> Result<()> {
        ensure!(!self.watched.contains_key(name), "it is already watched");
        let (api_version, kind) = name.rsplit_once('/').context("expected [GROUP/]VERSION/KIND")?;
        let kind = api_version.parse::<GroupVersion>()?.with_kind(kind);

        // A watch of an unknown kind would retry for ever, so ask the server first.
        let (resource, capabilities) = match discovery::pinned_kind(&self.client, &kind).await {
            Err(kube::Error::Discovery(_)) => bail!("unknown kind"),
            Err(kube::Error::Api(status)) if status.code == 404 => bail!("unknown group or version"),
            found => found?,
        };
        ensure!(capabilities.supports_operation(discovery::verbs::WATCH), "the kind has no watch verb");

        let api = Api::all_with(self.client.clone(), &resource);
        self.watched.insert(name.into(), self.watches.add(api, &resource, Config::default()));
        Ok(())
    }

    fn remove(&mut self, name: &str) -> Result<()> {
        self.watches.remove(self.watched.remove(name).context("it is not watched")?);
        Ok(())
    }

    /// Reports a bad command and goes on, so that a typo costs no other watch.
    async fn obey(&mut self, command: &str) {
        let outcome = match command.split_whitespace().collect::<Vec<_>>()[..] {
            [] => return,
            ["add", name] => self.add(name).await,
            ["remove", name] => self.remove(name),
            _ => return eprintln!("expected `add KIND` or `remove KIND`, not `{command}`"),
        };
        if let Err(error) = outcome {
            eprintln!("cannot {command}: {error:#}");
        }
    }

    async fn follow_commands(mut self) -> Result<()> {
        for name in std::env::args().skip(1) {
            self.obey(&format!("add {name}")).await;
        }
        let mut lines = BufReader::new(stdin()).lines();
        while let Some(line) = lines.next_line().await? {
            self.obey(&line).await;
        }
        // Dropping the last handle would end the sightings if nothing is watched.
        std::future::pending().await
    }
}

#[tokio::main]
async fn main() -> Result<()> {
    let (watches, sightings) = DynamicWatches::new("watch_kinds");
    let kinds = Kinds { client: Client::try_default().await?, watches, watched: HashMap::new() };

    // The watches run only while their source is polled, so commands are followed alongside it.
    let report = sightings.for_each(async |sighting| match sighting {
        Ok(sighting) => println!("{sighting}"),
        Err(error) => eprintln!("{error}"),
    });
    tokio::select! {
        outcome = kinds.follow_commands() => outcome,
        () = report => Ok(()),
    }
}
