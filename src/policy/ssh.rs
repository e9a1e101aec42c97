//! Calls by salt-ssh, whose hosts are in a roster and have no keys.

use super::minions::{Admits, admitted_everywhere, cover, uncovered};
use super::rules::MinionRule;
use super::{Approved, Policy, Refusal, SshRun, denied};
use crate::auth::Principal;
use crate::model::{Arguments, Invocation, SshCall, Work};

/// These render the site's own files on the master, which is safe with these keywords alone:
/// others, such as `localconfig` and `extra_filerefs`, name any file there.
const STATE_RUNS: [&str; 4] = ["state.apply", "state.sls", "state.highstate", "state.test"];
const STATE_KEYWORDS: [&str; 6] = ["mods", "test", "saltenv", "pillarenv", "pillar", "exclude"];

/// Whether a wrapper gives its caller nothing beyond the host. Others read the master's files and
/// config (`cp`, `config`), run code there (`slsutil`), or reach further hosts (`publish`, `mine`).
fn stays_with_its_host(Invocation { function, arg }: &Invocation) -> bool {
    let is_known = |name: &String| STATE_KEYWORDS.contains(&name.as_str());
    function.starts_with("grains.")
        || function.starts_with("pillar.")
        || (STATE_RUNS.contains(&function.as_str())
            && Arguments::as_runner_reads(arg).keywords.keys().all(is_known))
}

impl Policy {
    /// Refuses what no roster could make allowed, and tells whether the roster is needed at all.
    pub fn ssh_needs_roster(&self, who: &Principal, call: &SshCall) -> Result<bool, Refusal> {
        self.audited(who, self.check_ssh(who, call), |entry| entry.ssh(call))
    }

    fn check_ssh(&self, who: &Principal, call: &SshCall) -> Result<bool, Refusal> {
        let refuse = |reason: &str| Err(denied(who, reason.into()));
        let Some(rules) = self.rules(who) else {
            return refuse(
                "the ssh client needs rules that the gateway can read, but only the master can read this user's rules",
            );
        };
        if call.raw_shell && !self.master.config().access.allow_raw_shell {
            return refuse("`raw_shell` needs `netapi_allow_raw_shell`");
        }
        if (call.raw_shell || !call.options.is_empty()) && !rules.are_full() {
            return refuse(
                "`raw_shell`, `roster`, `roster_file` and `ssh_*` options need full rights",
            );
        }
        let work = Work::One(call.invocation.clone());
        admitted_everywhere(&rules, &work, MinionRule::admits)
            .map_err(|reason| denied(who, reason))?;
        // Even `*` means the roster's hosts: salt-ssh would also take any host name as a target.
        Ok(!rules.are_full())
    }

    /// `matched` are the ids that the target matches in the roster.
    pub fn approve_ssh(
        &self,
        who: &Principal,
        call: SshCall,
        matched: Vec<String>,
    ) -> Result<Approved<SshRun>, Refusal> {
        self.require_client(&["ssh"])?;
        let Some(rules) = self.ssh_needs_roster(who, &call)?.then(|| self.rules(who)).flatten()
        else {
            return Ok(Approved::new(who, SshRun { call, only: None }));
        };
        // A roster host is not the minion of the same name, so that one's grains prove nothing.
        let hosts = self.master.among_ids(matched);
        let by_id: Admits = |rule, one| {
            rule.target.as_ref().is_none_or(|target| target.reads_ids_only()) && rule.admits(one)
        };
        if cover(&hosts, &rules, by_id, &call.invocation, &hosts.ids)?.is_none() {
            let refusal = Err(denied(who, uncovered(&call.invocation)));
            return self.audited(who, refusal, |entry| entry.ssh(&call));
        }
        Ok(Approved::new(who, SshRun { call, only: Some(hosts.ids) }))
    }

    /// For a limited user's call that salt-ssh would run on the master, in a wrapper.
    pub fn may_wrap(&self, who: &Principal, call: &SshCall) -> Result<(), Refusal> {
        if stays_with_its_host(&call.invocation) {
            return Ok(());
        }
        let function = &call.invocation.function;
        let reason =
            format!("salt-ssh runs `{function}` on the master, where this call needs full rights");
        self.audited(who, Err(denied(who, reason)), |entry| entry.ssh(call))
    }
}
