//! What tells this master from every other that shares the gateways' database.
//!
//! Neither its id nor its key does: a hot pair shares the key, and may share the id. Nor does the
//! host, since two gateways beside one master may be in containers.

use std::path::PathBuf;
use std::{fs, io};

use super::{disk, hash};
use crate::salt::MasterFiles;

/// In the master's `cachedir`. It holds a random marker, and the master's default name.
const MARKER_FILE: &str = "saltgate_master";

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct MasterIdentity {
    /// It outlives restarts. A copy of the master's disk has it too.
    pub marker: String,
    /// The digest of the root key, which the master makes anew at each start. So a copy of the disk
    /// has another. In a cluster it is the fingerprint of the cluster's key.
    pub run_digest: Option<String>,
    /// Of the key that minions are shown. It outlives the host, and a hot pair shares it.
    pub key_fingerprint: Option<String>,
}

impl MasterFiles {
    fn marker_file(&self) -> PathBuf {
        self.settings().cachedir.join(MARKER_FILE)
    }

    fn read_marker(&self) -> Option<(String, String)> {
        let text = fs::read_to_string(self.marker_file()).ok()?;
        let mut lines = text.lines().map(str::trim).filter(|line| !line.is_empty());
        Some((lines.next()?.into(), lines.next()?.into()))
    }

    /// Writes a new marker. The master is then no longer taken for the one that it was copied from.
    pub fn renew_marker(&self) -> io::Result<()> {
        let name = self.read_marker().map_or_else(|| self.id().into(), |(_, name)| name);
        let text = format!("{}\n{name}\n", hex::encode(rand::random::<[u8; 16]>()));
        disk::write(&self.marker_file(), text.as_bytes(), 0o644)
    }

    /// `None` if there is none, and none can be written.
    fn marker(&self) -> Option<(String, String)> {
        // Only the master may make its folder, which it must own.
        let can_add = || self.settings().cachedir.is_dir() && self.renew_marker().is_ok();
        self.read_marker().or_else(|| can_add().then(|| self.read_marker())?)
    }

    /// The master's id. Where that is guessed from the host's name, the first gateway's guess
    /// holds, so that gateways in different containers agree.
    pub(in crate::salt) fn default_name(&self) -> String {
        let (settings, id) = (self.settings(), self.id());
        let is_guessed = settings.id.is_none() && settings.cluster.is_none();
        let first_guess =
            (is_guessed && self.config().own.database.is_some()).then(|| self.marker());
        first_guess.flatten().map_or_else(|| id.into(), |(_, name)| name)
    }

    /// `name` stands in for a marker that cannot be written.
    pub fn identity(&self, name: &str) -> MasterIdentity {
        let settings = self.settings();
        let key_fingerprint = self.keys().ok().and_then(|keys| keys.pinned_fingerprint().ok());
        if settings.cluster.is_some() {
            let (marker, run_digest) = (format!("cluster:{name}"), key_fingerprint.clone());
            return MasterIdentity { marker, run_digest, key_fingerprint };
        }
        let root_key = fs::read(self.root_key_file()).ok().filter(|key| !key.is_empty());
        MasterIdentity {
            marker: self.marker().map_or_else(|| format!("name:{name}"), |(marker, _)| marker),
            run_digest: root_key.and_then(|key| hash::hex_digest("sha256", &key)),
            key_fingerprint,
        }
    }
}
