//! The master's root key, with which the gateway sends what it has approved.
//!
//! A master writes a new one into its `cachedir` at each start. The peers of a cluster often share
//! that folder, so the file holds only the key of the peer that started last. Beside a peer, the
//! gateway therefore saves each key that may be that peer's, and tries those too.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;
use std::{fs, io};

use tokio::time::sleep;

use super::files::disk::{self, unless_absent};
use super::master::Link;
use super::{Master, RequestError};
use crate::background;

/// In the state folder: one key a line, the likeliest first.
const SAVED_KEYS: &str = "root-keys";
const MOST_SAVED: usize = 8;
const LOOK_EVERY: Duration = Duration::from_millis(250);

fn saved(state_dir: &Path) -> io::Result<Vec<String>> {
    let text = unless_absent(fs::read_to_string(state_dir.join(SAVED_KEYS)))?;
    Ok(text.unwrap_or_default().lines().map(String::from).collect())
}

/// A key that is only found may be another peer's, so it goes behind the one that last worked.
fn save(state_dir: &Path, key: &str, was_accepted: bool) -> io::Result<()> {
    let mut keys = saved(state_dir)?;
    match keys.iter().position(|known| known == key) {
        // The master has made the file, and not written it yet.
        _ if key.is_empty() => return Ok(()),
        Some(place) if place == 0 || !was_accepted => return Ok(()),
        Some(place) => drop(keys.remove(place)),
        None => {}
    }
    keys.insert(if was_accepted { 0 } else { keys.len().min(1) }, key.into());
    keys.truncate(MOST_SAVED);
    disk::write(&state_dir.join(SAVED_KEYS), keys.join("\n").as_bytes(), 0o600)
}

impl Master {
    pub(super) fn root_key_file(&self) -> PathBuf {
        self.settings().cachedir.join(format!(".{}_key", self.settings().user))
    }

    /// The key that is in the master's file now.
    pub async fn root_key(&self) -> Result<String, RequestError> {
        let path = self.root_key_file();
        let file = path.clone();
        background::blocking(move || fs::read_to_string(file)).await.map_err(|error| {
            RequestError::NotSent(format!(
                "its root key {} cannot be read: {error}",
                path.display()
            ))
        })
    }

    /// The next key to try, after the master has refused these.
    pub(super) async fn untried_root_key(
        &self,
        refused: &[String],
    ) -> Result<String, RequestError> {
        let is_clustered = self.settings().cluster.is_some();
        if is_clustered {
            let state_dir = self.config().own.state_dir.clone();
            let keys = background::blocking(move || saved(&state_dir)).await.unwrap_or_default();
            if let Some(key) = keys.into_iter().find(|key| !refused.contains(key)) {
                return Ok(key);
            }
        }
        let key = self.root_key().await?;
        let most_tries = if is_clustered { MOST_SAVED + 2 } else { 2 };
        if !refused.contains(&key) && refused.len() < most_tries {
            return Ok(key);
        }
        Err(RequestError::NotSent(match is_clustered {
            true => "it refused the root key in its `cachedir`; if peers share that folder, restart this peer alone while the gateway runs".into(),
            false => "it refused its own root key; does `user` name its account?".into(),
        }))
    }

    /// Does nothing outside a cluster.
    pub(super) async fn save_root_key(&self, key: String, was_accepted: bool) {
        if self.settings().cluster.is_none() {
            return;
        }
        let state_dir = self.config().own.state_dir.clone();
        let saving = background::blocking(move || save(&state_dir, &key, was_accepted));
        if let Err(error) = saving.await {
            tracing::warn!(%error, "the root key of this cluster peer could not be saved");
        }
    }

    /// Saves each key that appears while the peer is away or starting, before another peer's start
    /// replaces it. A 3008 peer answers only once others have joined it. Runs for ever.
    pub async fn keep_root_keys(self: Arc<Self>) {
        if self.settings().cluster.is_none() {
            return std::future::pending().await;
        }
        let mut link = self.link.subscribe();
        loop {
            let is_up = matches!(*link.borrow_and_update(), Link::Up(_));
            if let Ok(key) = self.root_key().await {
                self.save_root_key(key, false).await;
            }
            match is_up {
                true => drop(link.changed().await),
                false => sleep(LOOK_EVERY).await,
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::config::tests::config_with;

    async fn tries(master: &Master) -> Vec<String> {
        let mut refused = Vec::new();
        while let Ok(key) = master.untried_root_key(&refused).await {
            refused.push(key);
        }
        refused
    }

    #[tokio::test]
    async fn only_a_cluster_peer_is_sent_keys_that_its_file_no_longer_holds() {
        for (cluster, expected) in [(json!("c"), &["own", "new", "old"][..]), (json!(""), &["new"])]
        {
            let folder = tempfile::tempdir().unwrap();
            let own = json!({"python": "/nonexistent", "state_dir": folder.path()});
            let settings = json!({
                "cachedir": folder.path(), "user": "root", "cluster_id": cluster, "saltgate": own
            });
            let master = Master::new(config_with(&settings).into());
            fs::write(folder.path().join(".root_key"), "new").unwrap();
            for (key, was_accepted) in
                [("old", true), ("own", false), ("own", true), ("new", false)]
            {
                master.save_root_key(key.into(), was_accepted).await;
            }
            assert_eq!(tries(&master).await, expected);
            assert_eq!(folder.path().join(SAVED_KEYS).exists(), expected.len() > 1);
        }
    }

    #[test]
    fn the_key_that_worked_outlasts_any_number_of_other_peers_starts() {
        let folder = tempfile::tempdir().unwrap();
        save(folder.path(), "own", true).unwrap();
        (0..20).for_each(|start| save(folder.path(), &format!("peer{start}"), false).unwrap());
        let keys = saved(folder.path()).unwrap();
        assert_eq!((keys.len(), &*keys[0], &*keys[1]), (MOST_SAVED, "own", "peer19"));
    }
}
