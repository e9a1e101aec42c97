//! Whether one minion is connected, as the gateway guesses it and explains it to users.

use std::collections::HashSet;
use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

pub(crate) use saltgate_api::minions::Presence;

use crate::config::Data;
use crate::salt::MasterFiles;

/// The addresses connected to the master at one moment, or why they tell nothing.
pub(crate) struct Peers(Result<HashSet<IpAddr>, &'static str>);

impl MasterFiles {
    /// Where a setting has Salt count connections in another way, every guess is `Unknown`.
    pub fn peers(&self) -> io::Result<Peers> {
        if self.settings().cluster.is_some() {
            return Ok(Peers(Err("it may be connected to any peer of the master cluster")));
        }
        let connections = self.connections()?;
        if !connections.visible || self.settings().moved_by(Data::Presence).is_some() {
            return Ok(Peers(Err("the master's connections cannot be seen from the gateway")));
        }
        Ok(Peers(Ok(connections.as_salt_counts()?)))
    }
}

impl Peers {
    /// The guess for a minion with these addresses.
    pub fn presence_at(&self, addresses: &[IpAddr]) -> Presence {
        self.guess(addresses.to_vec()).0
    }

    /// The guess, with its evidence.
    pub fn guess(&self, mut addresses: Vec<IpAddr>) -> (Presence, String) {
        let peers = match &self.0 {
            Ok(peers) => peers,
            Err(why) => return (Presence::Unknown, (*why).into()),
        };
        // Every host has these two, so they tell no minion from another.
        addresses
            .retain(|address| *address != Ipv4Addr::LOCALHOST && *address != Ipv6Addr::LOCALHOST);
        let listed =
            || addresses.iter().take(8).map(IpAddr::to_string).collect::<Vec<_>>().join(", ");
        match addresses.iter().find(|address| peers.contains(address)) {
            Some(address) => (
                Presence::Connected,
                format!(
                    "the master has a connection from its address {address}, which other minions may share"
                ),
            ),
            None if addresses.is_empty() => {
                (Presence::Unknown, "the master has no address cached for it".into())
            }
            None => (
                Presence::Disconnected,
                format!(
                    "the master has no connection from any of its addresses ({}), though one through NAT would not be seen",
                    listed()
                ),
            ),
        }
    }
}
