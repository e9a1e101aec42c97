//! Whether the gateway can decide a user's calls, or must leave that to the master.

use std::sync::Arc;

use serde_json::Value;

use super::Rights;
use crate::config::{Config, entries_for};
use crate::model::Identity;

/// Salt's own back ends that have no `acl` function.
const WITHOUT_ACL: [&str; 9] =
    ["pam", "auto", "file", "ldap", "sharedsecret", "keystone", "mysql", "pki", "yubico"];

pub(crate) struct RightsResolver {
    config: Arc<Config>,
}

impl RightsResolver {
    pub fn new(config: Arc<Config>) -> Self {
        Self { config }
    }

    /// Why this back end's rules come from Python, if they do.
    pub fn rules_in_python(&self, eauth: &str) -> Option<String> {
        // The master knows nothing of these users.
        if self.config.own.issuer(eauth).is_some() {
            return None;
        }
        if let Some(setting) = self.config.access.rules_in_python {
            return Some(format!("`{setting}` needs Python"));
        }
        // Only Python can tell what a module defines, so any mention of `acl` counts.
        let may_have_acl = match self.config.master.site_module("auth", eauth) {
            Some(file) => std::fs::read_to_string(file)
                .map_or(true, |code| code.contains("acl") || code.contains("import *")),
            None => !WITHOUT_ACL.contains(&eauth),
        };
        if may_have_acl {
            return Some(format!("the `{eauth}` module may give rules of its own"));
        }
        self.config
            .access
            .backend(eauth)
            .is_some_and(Value::is_string)
            .then(|| "its rules are an sdb:// value".into())
    }

    /// Whether this back end's users are accounts of this host.
    pub fn is_host_account(&self, eauth: &str) -> bool {
        eauth == "pam" && self.config.master.site_module("auth", "pam").is_none()
    }

    /// Whether a token of this user's is known to allow nothing. That can be known even where the
    /// master decides, since it asks a module for rules only when it is given a password.
    pub fn has_no_rules(&self, who: &Identity, groups: &[String], kept: Option<&Value>) -> bool {
        let access = &self.config.access;
        match (kept.filter(|_| access.keep_rules_in_token), access.backend(&who.eauth)) {
            (Some(kept), _) => kept.as_array().is_none_or(Vec::is_empty),
            // Only the master can look up an sdb:// value.
            (None, Some(Value::String(_))) => false,
            (None, None) => {
                !access.has_backend(&who.eauth) || self.config.own.issuer(&who.eauth).is_some()
            }
            (None, Some(users)) => {
                entries_for(users, &who.name, groups, access.permissive).is_empty()
            }
        }
    }

    /// Whether the gateway checks this back end's passwords itself.
    pub fn is_own_pam(&self, eauth: &str) -> bool {
        self.is_host_account(eauth)
            && !self.config.access.keep_rules_in_token
            && self.rules_in_python("pam").is_none()
    }

    /// The user's rules, or why the master must decide. `kept` is the list in their Salt token.
    pub fn rights(
        &self,
        who: &Identity,
        groups: &[String],
        kept: Option<&Value>,
    ) -> Result<Rights, String> {
        let access = &self.config.access;
        let kept = kept.filter(|_| access.keeps_usable_rules());
        let rules = match (kept, self.rules_in_python(&who.eauth)) {
            (Some(kept), _) => kept.as_array().cloned().unwrap_or_default(),
            (None, Some(reason)) => return Err(reason),
            (None, None) => {
                let users = access.backend(&who.eauth).unwrap_or(&Value::Null);
                entries_for(users, &who.name, groups, access.permissive)
            }
        };
        match self.needs_master(&rules) {
            Some(reason) => Err(reason),
            None => Ok(Rights::Rules { rules, kept: kept.is_some() }),
        }
    }

    /// Like [`Self::rights`], but `None` if [`Self::has_no_rules`]. It avoids a second lookup in
    /// the common case.
    pub fn rights_of_token(
        &self,
        who: &Identity,
        groups: &[String],
        kept: Option<&Value>,
    ) -> Option<Result<Rights, String>> {
        let rights = self.rights(who, groups, kept);
        let has_rules = match &rights {
            Ok(Rights::Rules { rules, kept: is_kept })
                if !rules.is_empty() && *is_kept == kept.is_some() =>
            {
                true
            }
            _ => !self.has_no_rules(who, groups, kept),
        };
        has_rules.then_some(rights)
    }

    /// Why only Salt's Python can read these rules, if that is so.
    pub fn needs_python(rules: &[Value]) -> Option<&'static str> {
        if rules.iter().any(|rule| rule.to_string().contains("\"sdb://")) {
            return Some("a rule is an sdb:// value");
        }
        let mut targets = rules.iter().filter_map(Value::as_object).flat_map(|rule| rule.keys());
        targets.any(|it| it.starts_with("ldap(")).then_some("an `ldap(...)` target needs Python")
    }

    /// Why only the master can apply these rules, if that is so.
    pub fn needs_master(&self, rules: &[Value]) -> Option<String> {
        if let Some(reason) = Self::needs_python(rules) {
            return Some(reason.into());
        }
        let master = &self.config.master;
        let targets = rules.iter().filter_map(Value::as_object).flat_map(|rule| rule.keys());
        targets.filter(|target| !target.starts_with('@') && *target != "*").find_map(|target| {
            let reads_data = target
                .split_whitespace()
                .any(|word| word.contains('@') && !word.starts_with(['L', 'E']));
            let moved = master.hinders_matching(reads_data);
            moved.map(|setting| format!("`{setting}` moves what a target rule reads"))
        })
    }
}
