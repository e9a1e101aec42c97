//! Minion keys: one file a minion, in a folder that tells its state.

use std::collections::HashSet;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::sync::Arc;
use std::{fs, io};

use parking_lot::MutexGuard;
use serde_json::{Value, json};

use super::disk::{self, unless_absent};
use super::{hash, keygen};
use crate::model::{Family, FunctionCall, Map, Matcher, is_file_name};
use crate::salt::{Authority, CommandError, Master, MasterFiles, Release, Stamp};

/// Up to this many keys are looked up one by one, in place of a listing of their folder.
const SHORT_LIST: usize = 4096;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum KeyState {
    Accepted,
    Pending,
    Rejected,
    /// Another key offered under a known id. It can stand beside any other state.
    Denied,
}

impl KeyState {
    pub const ALL: [Self; 4] = [Self::Accepted, Self::Pending, Self::Rejected, Self::Denied];

    pub fn folder(self) -> &'static str {
        match self {
            Self::Accepted => "minions",
            Self::Pending => "minions_pre",
            Self::Rejected => "minions_rejected",
            Self::Denied => "minions_denied",
        }
    }
}

pub(crate) type KeyListing = Vec<(KeyState, Vec<String>)>;

pub(crate) struct Keys<'a> {
    files: &'a MasterFiles,
    release: Release,
}

impl<'a> Keys<'a> {
    pub(in crate::salt) fn new(files: &'a MasterFiles) -> Self {
        Self { files, release: files.release() }
    }

    /// A minion's key in that state, or with no state, one of the master's or its cluster's own.
    fn path(&self, state: Option<KeyState>, name: &str) -> io::Result<PathBuf> {
        if !is_file_name(name) {
            return Err(io::Error::new(
                io::ErrorKind::InvalidInput,
                format!("{name:?} is not a valid minion id"),
            ));
        }
        Ok(self
            .files
            .settings()
            .minion_keys_dir()
            .join(state.map_or("", KeyState::folder))
            .join(name))
    }

    fn names(&self, folder: &str) -> io::Result<Vec<String>> {
        let entries = disk::entries(&self.files.settings().minion_keys_dir().join(folder))?;
        Ok(self.key_names(entries))
    }

    fn key_names(&self, entries: Vec<(String, fs::FileType)>) -> Vec<String> {
        let counts = |kind: &fs::FileType| {
            kind.is_file() || (kind.is_symlink() && self.release == Release::Before3008)
        };
        let keys =
            entries.into_iter().filter(|(name, kind)| !name.starts_with('.') && counts(kind));
        let mut names: Vec<_> = keys.map(|(name, _)| name).collect();
        names.sort_by_cached_key(|name| (name.to_lowercase(), name.clone()));
        names
    }

    /// Sorted without regard to case.
    pub fn ids(&self, state: KeyState) -> io::Result<Vec<String>> {
        self.names(state.folder())
    }

    /// The accepted ids, or at least those that the target may match. One that is confined to a
    /// short list costs the same in any fleet.
    pub fn accepted_for(&self, matcher: &Matcher) -> io::Result<Vec<String>> {
        let Some(listed) = matcher.bounding_list().filter(|ids| ids.len() <= SHORT_LIST) else {
            return self.ids(KeyState::Accepted);
        };
        let mut entries = Vec::new();
        for id in listed.iter().filter(|id| is_file_name(id)) {
            match unless_absent(self.path(Some(KeyState::Accepted), id)?.symlink_metadata()) {
                Err(error) if error.kind() == io::ErrorKind::InvalidFilename => {}
                found => entries.extend(found?.map(|it| (id.clone(), it.file_type()))),
            }
        }
        Ok(self.key_names(entries))
    }

    pub fn list(&self) -> io::Result<KeyListing> {
        KeyState::ALL.into_iter().map(|state| Ok((state, self.ids(state)?))).collect()
    }

    /// The names of the master's own key files.
    pub fn local(&self) -> io::Result<Vec<String>> {
        let mut names = self.names("")?;
        names.retain(|name| name.ends_with(".pem") || name.ends_with(".pub"));
        Ok(names)
    }

    pub fn has(&self, state: KeyState, id: &str) -> bool {
        self.path(Some(state), id).is_ok_and(|path| path.is_file())
    }

    pub fn text(&self, state: KeyState, id: &str) -> io::Result<Option<String>> {
        let bytes = unless_absent(fs::read(self.path(Some(state), id)?))?;
        Ok(bytes.map(|bytes| String::from_utf8_lossy(&bytes).into_owned()))
    }

    fn master_public_path(&self) -> PathBuf {
        self.files.settings().pki_dir.join("master.pub")
    }

    /// The public key that minions are shown: the same at every peer of a cluster.
    fn pinned_key_path(&self) -> PathBuf {
        match &self.files.settings().cluster {
            Some(cluster) => cluster.pki_dir.join("cluster.pub"),
            None => self.master_public_path(),
        }
    }

    /// The name and text of the master's public key.
    pub fn master_public(&self) -> io::Result<(String, String)> {
        let path = self.master_public_path();
        // 3008 names the peer's key and gives the cluster's.
        let text = match self.release {
            Release::Before3008 => fs::read_to_string(&path)?,
            Release::Since3008 => fs::read_to_string(self.pinned_key_path())?,
        };
        Ok(match self.release {
            Release::Before3008 => ("master.pub".into(), text),
            Release::Since3008 => (
                fs::canonicalize(path)?.file_name().unwrap_or_default().to_string_lossy().into(),
                text.trim().lines().collect::<Vec<_>>().join("\n"),
            ),
        })
    }

    /// The fingerprint that `salt-key -f` shows. 3008 hashes the whole file.
    pub fn fingerprint(
        &self,
        state: Option<KeyState>,
        name: &str,
        hash_type: &str,
    ) -> io::Result<Option<String>> {
        let Some(bytes) = unless_absent(fs::read(self.path(state, name)?))? else {
            return Ok(None);
        };
        match self.release {
            Release::Before3008 => colon_hex(hash_type, inner_lines(&bytes).as_bytes()).map(Some),
            Release::Since3008 => colon_hex(
                hash_type,
                String::from_utf8_lossy(&bytes).replace("\r\n", "\n").as_bytes(),
            )
            .map(Some),
        }
    }

    /// A fingerprint that is the same on every release, by which a minion is known across masters.
    pub fn identity(&self, state: KeyState, id: &str) -> io::Result<Option<String>> {
        let bytes = unless_absent(fs::read(self.path(Some(state), id)?))?;
        bytes.map(|bytes| colon_hex("sha256", inner_lines(&bytes).as_bytes())).transpose()
    }

    /// `None` if it is unknown whether the key's file will have changed.
    pub fn stamp(&self, state: KeyState, id: &str) -> Option<Stamp> {
        let file = self.path(Some(state), id).ok()?.metadata().ok()?;
        Stamp::of(&file, jiff::Timestamp::now().as_second())
    }

    /// The fingerprint that minions pin with `master_finger`, the same in every release.
    pub fn master_fingerprint(&self, hash_type: &str) -> io::Result<String> {
        colon_hex(hash_type, inner_lines(&fs::read(self.master_public_path())?).as_bytes())
    }

    /// That of the key which minions are shown.
    pub(super) fn pinned_fingerprint(&self) -> io::Result<String> {
        colon_hex("sha256", inner_lines(&fs::read(self.pinned_key_path())?).as_bytes())
    }

    /// Takes the lock for changing keys.
    pub fn change(self) -> KeyChanges<'a> {
        let lock = self.files.key_changes.lock();
        KeyChanges { keys: self, events: Vec::new(), _lock: lock }
    }
}

fn inner_lines(pem: &[u8]) -> String {
    let text = String::from_utf8_lossy(pem);
    let lines: Vec<_> = text.lines().filter(|line| !line.trim().is_empty()).collect();
    lines
        .get(1..lines.len().saturating_sub(1))
        .unwrap_or_default()
        .iter()
        .flat_map(|line| [line, "\n"])
        .collect()
}

fn colon_hex(hash_type: &str, bytes: &[u8]) -> io::Result<String> {
    let unknown =
        || io::Error::new(io::ErrorKind::InvalidInput, format!("unknown hash_type {hash_type:?}"));
    let digest = hash::hex_digest(hash_type, bytes).ok_or_else(unknown)?;
    Ok((0..digest.len()).step_by(2).map(|at| &digest[at..at + 2]).collect::<Vec<_>>().join(":"))
}

pub(crate) struct KeyChanges<'a> {
    pub keys: Keys<'a>,
    /// The data of a `salt/key` event for each change so far. The caller fires them.
    pub events: Vec<Value>,
    _lock: MutexGuard<'a, ()>,
}

impl KeyChanges<'_> {
    /// Moves a key to accepted or rejected, unless it is absent. Only an RSA key is accepted.
    pub fn shift(&mut self, id: &str, from: KeyState, to: KeyState) -> io::Result<()> {
        let Some(text) = self.keys.text(from, id)? else { return Ok(()) };
        if to == KeyState::Accepted && !keygen::is_rsa_public_key(text.as_bytes()) {
            tracing::warn!(id, "not accepting a file that holds no RSA key");
            return Ok(());
        }
        let destination = self.keys.path(Some(to), id)?;
        disk::create_dirs(&self.keys.files.settings().minion_keys_dir().join(to.folder()))?;
        fs::rename(self.keys.path(Some(from), id)?, &destination)?;
        // 3008 writes the key anew, where earlier releases move the file.
        if self.keys.release == Release::Since3008 && !destination.is_symlink() {
            fs::set_permissions(destination, fs::Permissions::from_mode(self.new_file_mode()))?;
        }
        self.leave_only(id, to)?;
        let act = if to == KeyState::Accepted { "accept" } else { "reject" };
        self.events.push(match self.keys.release {
            Release::Before3008 => json!({"result": true, "act": act, "id": id}),
            Release::Since3008 => {
                json!({"result": true, "act": format!("{act}ed"), "id": id, "pub": text})
            }
        });
        Ok(())
    }

    pub fn delete(&mut self, id: &str, state: KeyState) -> io::Result<()> {
        if unless_absent(fs::remove_file(self.keys.path(Some(state), id)?))?.is_some() {
            self.events.push(json!({"result": true, "act": "delete", "id": id}));
        }
        Ok(())
    }

    /// Stores a new accepted key, with no event. False if the id is taken and not to be replaced.
    pub fn add_accepted(&mut self, id: &str, public: &str, replace: bool) -> io::Result<bool> {
        let taken = match self.keys.release {
            Release::Before3008 => self.keys.has(KeyState::Accepted, id),
            Release::Since3008 => KeyState::ALL[..3].iter().any(|state| self.keys.has(*state, id)),
        };
        if taken && !replace {
            return Ok(false);
        }
        let path = self.keys.path(Some(KeyState::Accepted), id)?;
        disk::write(&path, public.as_bytes(), self.new_file_mode())?;
        self.leave_only(id, KeyState::Accepted).map(|()| true)
    }

    fn new_file_mode(&self) -> u32 {
        if self.keys.release == Release::Since3008 { 0o600 } else { 0o644 }
    }

    /// On 3008 an id has one state, and a rejected or pending file would hide an accepted one.
    fn leave_only(&self, id: &str, state: KeyState) -> io::Result<()> {
        if self.keys.release == Release::Since3008 {
            for other in KeyState::ALL[..3].iter().filter(|other| **other != state) {
                unless_absent(fs::remove_file(self.keys.path(Some(*other), id)?))?;
            }
        }
        Ok(())
    }

    /// Drops the cached data of ids that have no key left.
    pub fn drop_orphaned_data(&self) -> io::Result<()> {
        if self.keys.files.settings().preserve_minion_cache {
            return Ok(());
        }
        let listing = self.keys.list()?;
        let keyed: HashSet<_> =
            listing.iter().flat_map(|(_, ids)| ids).map(String::as_str).collect();
        self.keys.files.minion_data().drop_all_but(&keyed)
    }
}

impl MasterFiles {
    /// Whether the key is known to be accepted. False if a setting has moved the keys.
    pub fn has_accepted_key(&self, id: &str) -> bool {
        self.keys().is_ok_and(|keys| keys.has(KeyState::Accepted, id))
    }

    /// Whether the id is known to have no accepted key. False if a setting has moved the keys.
    pub fn lacks_accepted_key(&self, id: &str) -> bool {
        self.keys().is_ok_and(|keys| !keys.has(KeyState::Accepted, id))
    }
}

impl Master {
    /// Asks the master for a new AES key. Until then a removed minion can read what is published.
    pub async fn rotate_aes_key(self: &Arc<Self>, user: &str) -> Result<(), CommandError> {
        let settings = self.settings();
        if !settings.rotate_aes_key {
            return Ok(());
        }
        let path = settings.cachedir.join(".dfn");
        let request = path.clone();
        // The file must hold the master's exact id; any other text blocks every later rotation.
        let requesting = self.files(move |_| match &settings.id {
            _ if request.exists() => Ok(true),
            Some(id) => disk::write(&request, id.as_bytes(), 0o400).map(|()| true),
            None => Ok(false),
        });
        let is_requested = requesting.await.flatten().map_err(|error| {
            CommandError::Rejected(format!("{} cannot be written: {error}", path.display()))
        })?;
        if is_requested {
            return Ok(());
        }
        // Without a configured id, make the master write the file itself, by deleting an empty list
        // of keys.
        let nothing = Map::from_iter([("match".to_owned(), json!({}))]);
        let call = FunctionCall::new(Family::Wheel, "key.delete_dict", nothing);
        self.run_wheel(&call, user, Authority::Gateway { user }).await.map(drop)
    }
}
