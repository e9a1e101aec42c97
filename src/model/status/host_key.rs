//! The key under which a minion's status is stored.
//!
//! It is the minion's id, unless two masters have different hosts under that id. Such a host gets
//! the id and the start of its minion key's fingerprint, joined by a character that no id has.

/// The store's statements spell it too.
const HOST_SEPARATOR: char = '\\';
const FINGERPRINT_DIGITS: usize = 16;

/// The minion's id, and the part of its fingerprint if the key has one. Lists sort by this.
pub(crate) fn split_host_key(key: &str) -> (&str, &str) {
    key.split_once(HOST_SEPARATOR).unwrap_or((key, ""))
}

pub(crate) fn minion_of(key: &str) -> &str {
    split_host_key(key).0
}

/// The key of a host that cannot have the plain id.
pub(crate) fn long_host_key(minion: &str, fingerprint: &str) -> String {
    let digits = fingerprint.chars().filter(|it| *it != ':').take(FINGERPRINT_DIGITS);
    minion.chars().chain([HOST_SEPARATOR]).chain(digits).collect()
}

/// What decides a host's key. Whoever writes a status and whoever reads it must agree on that.
pub(crate) struct HostFacts {
    /// A status is stored under its long key.
    pub has_long_row: bool,
    /// Another master has accepted another minion key under its id.
    pub has_namesake: bool,
    /// A status is stored under the plain id, and came through a master that has this host.
    pub owns_plain_row: bool,
}

impl HostFacts {
    pub fn needs_long_key(&self) -> bool {
        self.has_long_row || (self.has_namesake && !self.owns_plain_row)
    }
}
