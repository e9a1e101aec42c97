//! Who may run what, and see what. Nothing else can make an [`Approved`].

mod approved;
mod functions;
mod minions;
mod reach;
mod rules;
mod topic;
mod viewer;

use std::collections::HashMap;
use std::io;
use std::sync::{Arc, Mutex, PoisonError};

pub(crate) use approved::{Approved, Hook, Publication, SshRun};
use rules::Rules;
use serde_json::Value;
pub(crate) use topic::{Asked, Topic};
pub(crate) use viewer::{Sight, Viewer};

use crate::auth::{Principal, Rights};
use crate::call::{Glob, Identity, PyRegex, TargetError, Work};
use crate::salt::Master;
use crate::store::{Store, StoreError};

/// Users share few lists of rules, but those kept in tokens can be any number.
const COMPILED_LISTS: usize = 1024;

#[derive(Debug, thiserror::Error)]
pub(crate) enum Refusal {
    #[error("Authorization error occurred: {0}")]
    Denied(String),
    #[error("`{0}` is not a function's name, which is `module.function`")]
    Name(String),
    #[error(transparent)]
    Target(#[from] TargetError),
    #[error("the master's files cannot be read: {0}")]
    Files(#[from] io::Error),
    #[error(transparent)]
    Store(#[from] StoreError),
}

fn denied(who: &Principal, reason: String) -> Refusal {
    tracing::warn!(user = ?who.identity.name, eauth = ?who.identity.eauth, ?reason, "call refused");
    Refusal::Denied(reason)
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

    fn matches(&self, name: &str) -> bool {
        self.0.matches(name) || self.1.as_ref().is_some_and(|regex| regex.matches(name))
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

pub(crate) struct Policy {
    master: Arc<Master>,
    store: Store,
    blacklist: Arc<Blacklist>,
    compiled: Mutex<HashMap<String, Arc<Rules>>>,
}

impl Policy {
    pub fn new(master: Arc<Master>, store: Store) -> Self {
        let access = &master.config.access;
        Self {
            blacklist: Arc::new(Blacklist {
                users: Blocked::list(&access.blocked_users),
                functions: Blocked::list(&access.blocked_functions),
            }),
            compiled: Mutex::default(),
            master,
            store,
        }
    }

    /// `None` where the master decides.
    fn rules(&self, who: &Principal) -> Option<Arc<Rules>> {
        let Rights::Rules { rules, .. } = &who.rights else { return None };
        let key = Value::from(rules.as_slice()).to_string();
        let mut compiled = self.compiled.lock().unwrap_or_else(PoisonError::into_inner);
        if compiled.len() >= COMPILED_LISTS {
            compiled.clear();
        }
        let compile = || Rules::compile(rules, &self.master.settings().nodegroups).into();
        Some(Arc::clone(compiled.entry(key).or_insert_with(compile)))
    }

    /// `.*` on every minion, `@runner` and `@wheel`, all without conditions.
    pub fn has_full_rights(&self, who: &Principal) -> bool {
        self.rules(who).is_some_and(|rules| rules.are_full())
    }
}

#[cfg(test)]
mod tests;
