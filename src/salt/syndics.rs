//! Which keys belong to syndics. Cached data tells nothing: a syndic fetches its pillar too.

use std::path::PathBuf;

use super::{KeyState, Master, files};
use crate::call::is_file_name;
use crate::config::Data;

impl Master {
    /// It has a file for each syndic that has ever signed in.
    fn syndics_folder(&self) -> PathBuf {
        self.settings().cachedir.join("syndics")
    }

    pub fn is_syndic(&self, id: &str) -> bool {
        self.settings().order_masters && is_file_name(id) && self.syndics_folder().join(id).exists()
    }

    /// Those that still have a key.
    pub fn syndics(&self) -> Vec<String> {
        let has_key = |name: &String| {
            self.settings().moved_by(Data::Keys).is_some()
                || self.keys().has(KeyState::Accepted, name)
        };
        let entries = files::entries(&self.syndics_folder()).unwrap_or_default();
        entries.into_iter().map(|(name, _)| name).filter(has_key).collect()
    }
}
