//! The `saltgate:` section. Nothing in it is required, and an unknown key is an error.

use std::path::PathBuf;
use std::time::Duration;

use serde_json::Value;

use super::MasterSettings;
use super::section::{self, Section};
use crate::call::Map;

/// How long records are kept, and how much room they may take.
#[derive(Clone, Copy)]
pub(crate) struct Retention {
    pub age: Duration,
    pub bytes: u64,
}

pub(crate) struct OwnSettings {
    pub state_dir: PathBuf,
    /// Whether every user sees every event, as with salt-api.
    pub open_events: bool,
    /// Tag globs that users may see, laid out like `external_auth`.
    pub event_tags: Map,
    pub record_reads: bool,
    pub cors_origins: Vec<String>,
    /// How long a client may take over a request's headers, and again over its body.
    pub read_timeout: Duration,
    pub python: Option<PathBuf>,
    /// Whether runners that need Python go to our workers, and not to the master.
    pub use_workers: bool,
    pub max_workers: usize,
    pub worker_time_limit: Option<Duration>,
    pub history: Retention,
    pub journal: Retention,
}

impl OwnSettings {
    pub(super) fn read(section: &Section, master: &MasterSettings) -> Self {
        let tags_shape = "a map of back ends, each a map of users and groups to tag globs";
        let retention = |age_key, days: u64, size_key, megabytes| Retention {
            age: section.seconds(age_key).unwrap_or(Duration::from_secs(days * 86_400)),
            bytes: (section.count(size_key).unwrap_or(megabytes) as u64).saturating_mul(1 << 20),
        };
        let settings = Self {
            history: retention("history_seconds", 30, "history_megabytes", 2048),
            journal: retention("journal_seconds", 1, "journal_megabytes", 512),
            state_dir: section
                .path("state_dir")
                .unwrap_or(master.root_dir.join("var/lib/saltgate")),
            open_events: section
                .choice("event_visibility", &[("by_right", false), ("all", true)])
                .unwrap_or(false),
            event_tags: section.parsed("event_tags", tags_shape, event_tags).unwrap_or_default(),
            record_reads: section.flag("record_reads").unwrap_or(false),
            cors_origins: section.texts("cors_origins").unwrap_or_default(),
            read_timeout: section.seconds("read_timeout").unwrap_or(Duration::from_secs(10)),
            python: section.path("python"),
            use_workers: section
                .choice("python_runners", &[("worker", true), ("master", false)])
                .unwrap_or(true),
            max_workers: section.count("max_workers").unwrap_or(8),
            worker_time_limit: section
                .seconds("worker_time_limit")
                .filter(|limit| !limit.is_zero()),
        };
        if !(1..=256).contains(&settings.max_workers) {
            section.report("max_workers", "must be from 1 to 256");
        }
        if settings.read_timeout.is_zero() {
            section.report("read_timeout", "must be more than 0");
        }
        for (key, nearest) in section.unknown_keys() {
            let hint =
                nearest.map(|known| format!("; did you mean `{known}`?")).unwrap_or_default();
            section.report(key, &format!("is not a setting{hint}"));
        }
        settings
    }
}

fn event_tags(value: &Value) -> Option<Map> {
    let is_globs = |globs: &Value| globs.is_array() && section::texts(globs).is_some();
    let is_users =
        |users: &Value| users.as_object().is_some_and(|users| users.values().all(is_globs));
    value.as_object().filter(|backends| backends.values().all(is_users)).cloned()
}
