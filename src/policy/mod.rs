//! Who may run what, and see what. Nothing else can make an [`Approved`].

mod approved;
mod coverage;
mod data_targets;
mod effective;
mod functions;
#[cfg(test)]
pub(crate) mod invariants;
mod inventory;
mod job_listings;
mod job_options;
mod lazy_listings;
mod minion_judge;
mod minions;
mod outline;
mod reach;
mod rules;
mod ssh;
mod state_outline;
mod tasks;
mod topic;
mod turns;
mod viewer;

use std::collections::HashMap;
use std::io;
use std::sync::Arc;

pub(crate) use approved::{Approved, Assignment, Publication, SshRun};
pub(crate) use coverage::{Admission, Coverage};
pub(crate) use minion_judge::MinionJudge;
pub(crate) use outline::{HIDDEN_FIELD, Outline, Scope};
use parking_lot::{Mutex, MutexGuard};
use rules::Rules;
pub(crate) use rules::{flaws, granted_tasks, loose_argument_rules};
use serde_json::{Value, json};
pub(crate) use topic::{JobCall, Topic};
use turns::Turns;
pub(crate) use viewer::other_master::{MasterRules, MasterViewers};
pub(crate) use viewer::{JobAccess, Viewer, Visibility, shows_only_outlines};

use crate::audit::{Action, Audit, Entry};
use crate::auth::{KeyRequest, Keyholder, Principal, Rights};
use crate::config::{Config, MetricsAccess, clients_of};
use crate::model::{Family, Identity, MinionCall, Nodegroups, TargetError, Work};
use crate::python::{Glob, PyRegex};
use crate::salt::{Master, OverBudget};
use crate::store::{Store, StoreError};

/// The cache's size. Users share few rule lists, but tokens can hold any number of different ones.
const COMPILED_LISTS: usize = 1024;
/// How often a regex in an API key's rules may backtrack on one text. Any user can write those, and
/// async threads test them.
const KEY_STEPS: usize = 2000;

#[derive(Debug, thiserror::Error)]
pub(crate) enum Refusal {
    #[error("{0}")]
    Denied(String),
    /// `netapi_enable_clients` holds no client that could ask for this.
    #[error("{0}")]
    ClientDisabled(String),
    #[error("`{0}` is not a function's name, which is `module.function`")]
    Name(String),
    #[error(transparent)]
    Target(#[from] TargetError),
    #[error(transparent)]
    OverBudget(OverBudget),
    #[error("the master's files cannot be read: {0}")]
    Files(#[source] io::Error),
    #[error(transparent)]
    Store(#[from] StoreError),
}

impl From<io::Error> for Refusal {
    fn from(error: io::Error) -> Self {
        OverBudget::of(&error).map_or(Self::Files(error), Self::OverBudget)
    }
}

fn denied(who: &Principal, reason: String) -> Refusal {
    let request_id = who.origin.request_id();
    tracing::warn!(
        request_id,
        user = who.identity.name,
        eauth = who.identity.eauth,
        reason,
        "call refused"
    );
    Refusal::Denied(reason)
}

/// Refuses a key with a rule that could never grant anything, so that the mistake shows now and not
/// on first use.
pub(crate) fn check_key_request(request: &KeyRequest, groups: &Nodegroups) -> Result<(), String> {
    request.check()?;
    check_key_rules(request.rules.as_deref().unwrap_or_default(), groups)
}

/// [`check_key_request`] for the rules alone.
pub(crate) fn check_key_rules(rules: &[Value], groups: &Nodegroups) -> Result<(), String> {
    // First, since it bounds the work of compiling them.
    KeyRequest::check_rules(rules)?;
    if let Some(flaw) = flaws(rules, groups).first() {
        return Err(format!("a rule grants nothing: {}; {}", flaw.what, flaw.remedy));
    }
    match rules.iter().filter_map(Value::as_str).find(|rule| is_like_a_target(rule)) {
        Some(target) => Err(format!(
            "`{target}` looks like a target, but a rule that stands alone names functions, on every minion; put the functions beneath the target, as in `{}`",
            json!([{target: ["test.ping"]}])
        )),
        None => Ok(()),
    }
}

/// Whether the text before the first dot is written as a target is, and as no module's name is.
fn is_like_a_target(rule: &str) -> bool {
    let module = rule.split('.').next().unwrap_or_default();
    !rule.starts_with('@')
        && !module.contains(['(', '[', '\\'])
        && module.contains(['*', '?', '-', '@', ':', ' ', ','])
}

/// What the maker of an API key should know of its rules. `is_usable` tells whether a task exists
/// and the key's owner may run it.
pub(crate) fn key_warnings(rules: &[Value], is_usable: impl Fn(&str) -> bool) -> Vec<String> {
    let unusable = granted_tasks(rules).into_iter().filter(|name| !is_usable(name)).map(|name| {
        format!(
            "the rule for the task `{name}` gives nothing now: the API key's owner has no such task"
        )
    });
    loose_argument_rules(rules).into_iter().chain(unusable).collect()
}

/// An entry of `publisher_acl_blacklist`: a glob, or a regex on the whole name.
struct Blocked(Glob, Option<PyRegex>);

impl Blocked {
    fn list(patterns: &[String]) -> Vec<Self> {
        patterns
            .iter()
            .map(|pattern| Self(Glob::new(pattern), PyRegex::new(&format!(r"{pattern}\Z"))))
            .collect()
    }

    /// A name on which the regex gives up is blocked.
    fn matches(&self, name: &str) -> bool {
        self.0.matches(name)
            || self.1.as_ref().is_some_and(|regex| regex.try_match(name).unwrap_or(true))
    }
}

/// `publisher_acl_blacklist`.
struct Blacklist {
    users: Vec<Blocked>,
    functions: Vec<Blocked>,
}

impl Blacklist {
    fn forbids(&self, who: &Identity, work: &Work) -> bool {
        let has = |list: &[Blocked], name: &str| list.iter().any(|entry| entry.matches(name));
        has(&self.users, &who.name)
            || work.invocations().iter().any(|one| has(&self.functions, &one.function))
    }
}

/// All that is compiled from one config.
struct Compiled {
    config: Arc<Config>,
    blacklist: Arc<Blacklist>,
    lists: HashMap<String, Arc<Rules>>,
}

impl Compiled {
    fn new(config: Arc<Config>) -> Self {
        let users = Blocked::list(&config.access.blocked_users);
        let functions = Blocked::list(&config.access.blocked_functions);
        Self { blacklist: Blacklist { users, functions }.into(), lists: HashMap::new(), config }
    }
}

pub(crate) struct Policy {
    master: Arc<Master>,
    store: Store,
    audit: Arc<Audit>,
    compiled: Mutex<Compiled>,
    turns: Arc<Turns>,
}

impl Policy {
    pub fn new(master: Arc<Master>, store: Store, audit: Arc<Audit>) -> Self {
        let compiled = Compiled::new(master.config()).into();
        Self { compiled, turns: Turns::new().into(), master, store, audit }
    }

    fn compiled(&self) -> MutexGuard<'_, Compiled> {
        let mut compiled = self.compiled.lock();
        let config = self.master.config();
        if !Arc::ptr_eq(&compiled.config, &config) || compiled.lists.len() >= COMPILED_LISTS {
            *compiled = Compiled::new(config);
        }
        compiled
    }

    /// Part of every approval: one of these clients must be in `netapi_enable_clients`.
    fn require_client(&self, any_of: &[&str]) -> Result<(), Refusal> {
        self.master.config().access.require_any(any_of).map_err(Refusal::ClientDisabled)
    }

    /// Listing keys needs what the wheel call `key.list_all` needs.
    pub fn require_key_listing(&self, who: &Principal) -> Result<(), Refusal> {
        self.require_client(clients_of(Family::Wheel))?;
        let refusal = || Refusal::Denied("no rule admits the wheel `key.list_all`".into());
        self.viewer(who).sees_keys().then_some(()).ok_or_else(refusal)
    }

    fn blacklist(&self) -> Arc<Blacklist> {
        Arc::clone(&self.compiled().blacklist)
    }

    /// `None` where the master decides.
    fn rules(&self, who: &Principal) -> Option<Arc<Rules>> {
        self.crossed_rules(who, false)
    }

    /// The rules by which the user sees others' jobs. Users write their own keys' rules, so a
    /// condition there would let them guess hidden arguments by which jobs are listed.
    fn rules_for_others_jobs(&self, who: &Principal) -> Option<Arc<Rules>> {
        self.crossed_rules(who, who.narrowed_key().is_some())
    }

    fn crossed_rules(&self, who: &Principal, drops_key_conditions: bool) -> Option<Arc<Rules>> {
        let Rights::Rules { rules, .. } = &who.rights else { return None };
        Some(self.cross(rules, who, drops_key_conditions, None))
    }

    /// `rules` within the limits of the user's API key. `other` is set for another master's rules.
    fn cross(
        &self,
        rules: &Vec<Value>,
        who: &Principal,
        drops_key_conditions: bool,
        other: Option<&MasterRules>,
    ) -> Arc<Rules> {
        let limits = who.key.as_ref().map_or(&[][..], |key| &key.limits);
        let other_groups = other.map(|master| &master.nodegroups);
        let name = json!([rules, limits, drops_key_conditions, other_groups]).to_string();
        let mut compiled = self.compiled();
        let Compiled { config, lists, .. } = &mut *compiled;
        let compile = |list: &Vec<Value>| match other_groups {
            Some(groups) => Rules::compile(list, &Nodegroups(groups.clone().into_iter().collect())),
            None => Rules::compile(list, &config.master.nodegroups),
        };
        let compile_limit = |list| match drops_key_conditions {
            true => compile(list).limiting_steps(KEY_STEPS).without_conditional_functions(),
            false => compile(list).limiting_steps(KEY_STEPS),
        };
        let crossed =
            || limits.iter().map(compile_limit).fold(compile(rules), Rules::within).into();
        Arc::clone(lists.entry(name).or_insert_with(crossed))
    }

    /// `.*` on every minion, `@runner` and `@wheel`, all without conditions.
    pub fn has_full_rights(&self, who: &Principal) -> bool {
        self.rules(who).is_some_and(|rules| rules.are_full())
    }

    /// `what` completes the sentence "… needs full rights".
    pub fn require_full_rights(&self, who: &Principal, what: &str) -> Result<(), Refusal> {
        let refusal = || denied(who, format!("{what} needs full rights"));
        self.has_full_rights(who).then_some(()).ok_or_else(refusal)
    }

    /// Whose API keys the user may list and revoke.
    pub fn keyholder<'a>(&self, who: &'a Principal) -> Keyholder<'a> {
        if self.has_full_rights(who) { Keyholder::Everyone } else { Keyholder::Caller(who) }
    }

    pub fn require_metrics(&self, who: &Principal) -> Result<(), Refusal> {
        let may = self.master.config().own.metrics_access != MetricsAccess::Admins
            || self.rules(who).is_some_and(|rules| rules.grant_word("metrics"));
        let refusal = || {
            denied(who, "the metrics need full rights, or the rule `@metrics`; with an API key, its owner needs them too".into())
        };
        may.then_some(()).ok_or_else(refusal)
    }

    /// As in salt-api, any login may fire hooks. An API key with rules of its own needs `@hooks`,
    /// and so does a user who has only tasks.
    pub fn require_hooks(&self, who: &Principal) -> Result<(), Refusal> {
        if self.rules(who).is_some_and(|rules| rules.owner_has_only_tasks()) {
            return Err(denied(
                who,
                "a user whose rules are only tasks needs `@hooks` to fire hooks".into(),
            ));
        }
        let may = who
            .key
            .iter()
            .flat_map(|key| &key.limits)
            .all(|rules| rules.contains(&"@hooks".into()));
        may.then_some(()).ok_or_else(|| denied(who, "this API key's rules lack `@hooks`".into()))
    }

    pub fn note_refused_preview(&self, who: &Principal, call: &MinionCall, reason: &str) {
        self.audit.note(Entry::new(Action::Preview, &who.actor()).job(call).refused(reason));
    }

    /// Returns `verdict`, and audits it if it is a denial. `asked` adds the call to the record.
    fn audited<T>(
        &self,
        who: &Principal,
        verdict: Result<T, Refusal>,
        asked: impl FnOnce(Entry) -> Entry,
    ) -> Result<T, Refusal> {
        // Going over the budget is recorded too: whether it happens can depend on a guess at pillar.
        if let Err(refusal @ (Refusal::Denied(_) | Refusal::OverBudget(_))) = &verdict {
            let entry = asked(Entry::new(Action::Call, &who.actor()));
            self.audit.note(entry.refused(refusal.to_string()));
        }
        verdict
    }
}

#[cfg(test)]
mod tests;
