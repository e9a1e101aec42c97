//! The `saltgate:` section. Nothing in it is required, and an unknown key is an error.

use std::net::IpAddr;
use std::num::NonZeroU32;
use std::path::PathBuf;
use std::time::Duration;

use fancy_regex::Regex;
use ipnet::IpNet;
use secrecy::{ExposeSecret, SecretString};
use serde_json::Value;

use super::issuers::{self, Issuer};
use super::notify::{self, Destination};
use super::section::{self, Section};
use super::tasks::{self, Task, TaskSecrets};
use super::url_path::tidy;
use super::{MasterSettings, access, reference};
use crate::model::{Map, MasterName};
use crate::python::Glob;

const DAY: u64 = 86_400;

/// How long records are kept, and how much room they may take.
#[derive(Clone, Copy)]
pub(crate) struct Retention {
    pub age: Duration,
    pub bytes: u64,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) struct RateLimit {
    pub per_minute: NonZeroU32,
    pub burst: NonZeroU32,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum MetricsAccess {
    Admins,
    Users,
    Anyone,
}

pub(crate) struct AuditSettings {
    pub file: Option<PathBuf>,
    pub with_reads: bool,
    pub age: Duration,
}

/// What a site adds to the secrets that the gateway knows. The globs are in lower case.
pub(crate) struct MaskSettings {
    pub fields: Vec<Glob>,
    /// Functions whose arguments are secret.
    pub with_secret_arguments: Vec<Glob>,
    pub patterns: Vec<Regex>,
    /// Functions whose returns are secret.
    pub with_secret_returns: Vec<Glob>,
    pub task_secrets: TaskSecrets,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum SignatureScheme {
    GitHub,
    GitLab,
}

pub(crate) struct Webhook {
    /// Below the port's `webhook_url`. It starts with a slash; the root is empty.
    pub path: String,
    pub secret: SecretString,
    /// `None` for either.
    pub scheme: Option<SignatureScheme>,
}

pub(crate) struct OwnSettings {
    pub state_dir: PathBuf,
    pub database: Option<SecretString>,
    pub master_name: Option<MasterName>,
    /// Whether every user sees every event, as with salt-api.
    pub open_events: bool,
    /// Tag globs that users may see, laid out like `external_auth`.
    pub event_tags: Map,
    pub record_reads: bool,
    pub cors_origins: Vec<String>,
    pub trusted_proxies: Vec<IpNet>,
    /// How long a client may take over a request's headers, and again over its body.
    pub read_timeout: Duration,
    pub user_rate: Option<RateLimit>,
    pub address_rate: Option<RateLimit>,
    pub max_in_flight: usize,
    pub python: Option<PathBuf>,
    /// Whether runners that need Python go to our workers, and not to the master.
    pub use_workers: bool,
    pub max_workers: usize,
    pub worker_time_limit: Option<Duration>,
    pub history: Retention,
    pub journal: Retention,
    /// The room for the changes that state runs made.
    pub changes_bytes: u64,
    /// In place of each minion's own rhythm. Zero makes nobody stale.
    pub stale_after: Option<Duration>,
    pub issuers: Vec<Issuer>,
    pub webhooks: Vec<Webhook>,
    pub destinations: Vec<Destination>,
    /// In the order in which they are written.
    pub tasks: Vec<Task>,
    /// Where browsers reach the gateway, without a final slash.
    pub public_url: Option<String>,
    pub audit: AuditSettings,
    pub masks: MaskSettings,
    pub metrics_access: MetricsAccess,
    pub json_logs: bool,
    pub account_pam_service: Option<String>,
}

impl OwnSettings {
    pub(super) fn read(section: &Section, master: &MasterSettings) -> Self {
        let tags_shape = "a map of back ends, each a map of users and groups to tag globs";
        let retention = |age_key, days: u64, size_key, megabytes| Retention {
            age: section.seconds(age_key).unwrap_or(Duration::from_secs(days * DAY)),
            bytes: (section.count(size_key).unwrap_or(megabytes) as u64).saturating_mul(1 << 20),
        };
        let positive = |key| NonZeroU32::new(section.count(key)?.try_into().unwrap_or(u32::MAX));
        let burst = positive("request_burst");
        let rate = |key| {
            let per_minute = positive(key)?;
            let usual = NonZeroU32::new(per_minute.get() / 6).unwrap_or(NonZeroU32::MIN);
            Some(RateLimit { per_minute, burst: burst.unwrap_or(usual) })
        };
        let readers = [
            ("admins", MetricsAccess::Admins),
            ("users", MetricsAccess::Users),
            ("anyone", MetricsAccess::Anyone),
        ];
        let tasks = tasks::read_all(section, master);
        let settings = Self {
            history: retention("history_seconds", 30, "history_megabytes", 2048),
            journal: retention("journal_seconds", 1, "journal_megabytes", 512),
            changes_bytes: (section.count("changes_megabytes").unwrap_or(1024) as u64)
                .saturating_mul(1 << 20),
            stale_after: section.seconds("stale_after_seconds"),
            state_dir: section
                .path("state_dir")
                .unwrap_or(master.root_dir.join("var/lib/saltgate")),
            database: section.secret("database", "database_file"),
            master_name: section.parsed(
                "master_name",
                "a name of up to 100 letters, digits, `.`, `_` and `-`, other than `all`",
                |name| MasterName::parse(name.as_str()?),
            ),
            open_events: section
                .choice("event_visibility", &[("by_right", false), ("all", true)])
                .unwrap_or(false),
            event_tags: section.parsed("event_tags", tags_shape, event_tags).unwrap_or_default(),
            record_reads: section.flag("record_reads").unwrap_or(false),
            cors_origins: section.texts("cors_origins").unwrap_or_default(),
            trusted_proxies: section
                .parsed("trusted_proxies", "a list of addresses and networks", networks)
                .unwrap_or_default(),
            read_timeout: section.seconds("read_timeout").unwrap_or(Duration::from_secs(10)),
            user_rate: rate("user_requests_per_minute"),
            address_rate: rate("address_requests_per_minute"),
            max_in_flight: section.count("max_requests_in_flight").unwrap_or(4096),
            python: section.path("python"),
            use_workers: section
                .choice("python_runners", &[("worker", true), ("master", false)])
                .unwrap_or(true),
            max_workers: section.count("max_workers").unwrap_or(12),
            worker_time_limit: section
                .seconds("worker_time_limit")
                .filter(|limit| !limit.is_zero()),
            issuers: issuers::read_all(section, master),
            webhooks: section.named_children("webhooks").into_iter().filter_map(webhook).collect(),
            destinations: notify::read_all(section, master),
            public_url: section.parsed("public_url", "an http or https URL", notify::public_url),
            audit: audit(section),
            masks: masks(section, &tasks),
            tasks,
            account_pam_service: section.parsed(
                "account_pam_service",
                "a service name",
                access::pam_service,
            ),
            metrics_access: section
                .choice("metrics_access", &readers)
                .unwrap_or(MetricsAccess::Admins),
            json_logs: section.choice("log_format", &[("text", false), ("json", true)])
                == Some(true),
        };
        if !(1..=256).contains(&settings.max_workers) {
            section.report("max_workers", "must be from 1 to 256");
        }
        if settings.read_timeout.is_zero() {
            section.report("read_timeout", "must be more than 0");
        }
        if settings.max_in_flight == 0 {
            section.report("max_requests_in_flight", "must be more than 0");
        }
        let scheme = settings.database.as_ref().map(|url| url.expose_secret().split("://").next());
        if scheme.is_some_and(|scheme| !matches!(scheme, Some("postgres" | "postgresql"))) {
            section.report("database", "must be an address that starts with postgres://");
        }
        section.refuse_unknown_keys(reference::OWN);
        settings
    }

    pub fn task(&self, name: &str) -> Option<&Task> {
        self.tasks.iter().find(|task| task.name == name)
    }

    pub fn issuer(&self, eauth: &str) -> Option<&Issuer> {
        self.issuers.iter().find(|issuer| issuer.name == eauth)
    }
}

fn audit(section: &Section) -> AuditSettings {
    AuditSettings {
        file: section.path("audit_file"),
        with_reads: section.flag("audit_reads").unwrap_or(true),
        age: section.seconds("audit_seconds").unwrap_or(Duration::from_secs(365 * DAY)),
    }
}

fn masks(section: &Section, tasks: &[Task]) -> MaskSettings {
    let globs = |key| {
        let patterns = section.texts(key).unwrap_or_default();
        patterns.iter().map(|pattern| Glob::new(&pattern.to_lowercase())).collect()
    };
    let regexes = |list| section::texts(list)?.iter().map(|text| Regex::new(text).ok()).collect();
    MaskSettings {
        fields: globs("audit_mask_fields"),
        with_secret_arguments: globs("audit_mask_functions"),
        patterns: section
            .parsed("audit_mask_patterns", "a list of regular expressions", regexes)
            .unwrap_or_default(),
        with_secret_returns: globs("secret_functions"),
        task_secrets: TaskSecrets::of(tasks),
    }
}

fn webhook((path, section): (&str, Section)) -> Option<Webhook> {
    let schemes = [("github", SignatureScheme::GitHub), ("gitlab", SignatureScheme::GitLab)];
    let scheme = section.choice("scheme", &schemes);
    let secret = section.secret("secret", "secret_file");
    if section.value("secret").or(section.value("secret_file")).is_none() {
        section.report("secret", "is missing");
    }
    section.refuse_unknown_keys(reference::WEBHOOK);
    Some(Webhook { path: tidy(path), secret: secret?, scheme })
}

fn networks(value: &Value) -> Option<Vec<IpNet>> {
    let parse = |text: &String| text.parse().or(text.parse::<IpAddr>().map(IpNet::from)).ok();
    section::texts(value)?.iter().map(parse).collect()
}

fn event_tags(value: &Value) -> Option<Map> {
    let is_globs = |globs: &Value| globs.is_array() && section::texts(globs).is_some();
    let is_users =
        |users: &Value| users.as_object().is_some_and(|users| users.values().all(is_globs));
    value.as_object().filter(|backends| backends.values().all(is_users)).cloned()
}
