//! Tells `offline` from `unresponsive`. Presence is a guess, so it labels a silence and ends no wait.

use std::collections::HashSet;
use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::time::Duration;

use super::{Job, Jobs, MinionResult, Outcome};
use crate::config::Data;
use crate::salt::{KeyState, Master};

impl Jobs {
    pub(super) async fn label_silence(&self, job: &Job, minions: Vec<String>, waited: Duration) {
        if minions.is_empty() {
            return;
        }
        let asked: Vec<_> =
            minions.iter().map(|minion| (minion.clone(), job.syndic_of(minion))).collect();
        let labels = self.on_disk(move |master| {
            let connections = master.connections()?;
            let peers = connections.visible.then(|| connections.as_salt_counts()).transpose()?;
            asked
                .iter()
                .map(|(minion, syndic)| label(master, peers.as_ref(), minion, syndic.as_deref()))
                .collect()
        });
        let unknown = |error: io::Error| {
            vec![
                (Outcome::Unresponsive, format!("whether it is connected cannot be told: {error}"));
                minions.len()
            ]
        };
        for (minion, (outcome, evidence)) in
            minions.iter().zip(labels.await.unwrap_or_else(unknown))
        {
            let reason = format!(
                "It answered no probe in {} s, and {evidence}. The job may still run.",
                waited.as_secs()
            );
            job.set(minion, MinionResult::silent(outcome, reason));
        }
    }
}

fn label(
    master: &Master,
    peers: Option<&HashSet<IpAddr>>,
    minion: &str,
    syndic: Option<&str>,
) -> io::Result<(Outcome, String)> {
    let unresponsive = |evidence: &str| Ok((Outcome::Unresponsive, evidence.into()));
    if let Some(syndic) = syndic {
        return unresponsive(&format!(
            "it is behind the syndic {syndic}, where its connection cannot be seen"
        ));
    }
    if master.settings().moved_by(Data::Keys).is_none()
        && !master.keys().has(KeyState::Accepted, minion)
    {
        return Ok((Outcome::Offline, "the master has no accepted key for it".into()));
    }
    let Some(peers) = peers.filter(|_| master.settings().moved_by(Data::Presence).is_none()) else {
        return unresponsive("the master's connections cannot be seen from the gateway");
    };
    let mut addresses = master.addresses_of(minion)?;
    // Every host has these two, so they tell no minion from another.
    addresses.retain(|address| *address != Ipv4Addr::LOCALHOST && *address != Ipv6Addr::LOCALHOST);
    if addresses.is_empty() {
        return unresponsive("the master has no address cached for it");
    }
    if let Some(address) = addresses.iter().find(|address| peers.contains(address)) {
        return unresponsive(&format!(
            "the master has a connection from its address {address}, which other minions may share"
        ));
    }
    let addresses: Vec<_> = addresses.iter().take(8).map(IpAddr::to_string).collect();
    Ok((
        Outcome::Offline,
        format!(
            "the master has no connection from any of its addresses ({}), though one through NAT would not be seen",
            addresses.join(", ")
        ),
    ))
}
