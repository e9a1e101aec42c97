//! Calls to minions: is each function allowed there, and which target keeps it there?

use std::collections::HashSet;
use std::io;
use std::sync::Arc;

use serde_json::Value;

use super::approved::Bound;
use super::rules::{MinionRule, Rules};
use super::{Approved, Policy, Publication, Refusal, denied};
use crate::auth::Principal;
use crate::background::boxed;
use crate::config::JobClient;
use crate::model::{Invocation, Jid, MinionCall, Target, Work};
use crate::python;
use crate::salt::wire::markers::{FIND_JOB, KILL_JOB};
use crate::salt::{Candidates, ExternalData, MasterFiles, OverBudget};

/// Which rules count for a function.
pub(super) type Admits = fn(&MinionRule, &Invocation) -> bool;

fn kill(jid: &Jid, minions: Vec<String>) -> MinionCall {
    MinionCall::new(Target::list(minions), Work::one(KILL_JOB, vec![jid.as_str().into()]))
}

impl Policy {
    pub async fn approve_job(
        &self,
        who: &Principal,
        call: MinionCall,
        client: JobClient,
    ) -> Result<Approved<Publication>, Refusal> {
        self.require_client(client.names())?;
        let verdict = self.decide_job(who, call.clone(), None).await;
        self.audited(who, verdict, |entry| entry.job(&call))
    }

    /// Whether the job would be approved. A refusal is recorded by the caller.
    pub async fn preview_job(
        &self,
        who: &Principal,
        call: MinionCall,
        data: &ExternalData,
    ) -> Result<(), Refusal> {
        self.require_client(JobClient::Single.names())?;
        self.decide_job(who, call, Some(data.clone())).await.map(drop)
    }

    async fn decide_job(
        &self,
        who: &Principal,
        call: MinionCall,
        data: Option<ExternalData>,
    ) -> Result<Approved<Publication>, Refusal> {
        boxed(async move {
            let job = self.decide_work(who, call, data).await?;
            self.check_job_options(who, job).await
        })
        .await
    }

    /// Decides by the call's functions and target.
    pub(super) async fn decide_work(
        &self,
        who: &Principal,
        call: MinionCall,
        data: Option<ExternalData>,
    ) -> Result<Approved<Publication>, Refusal> {
        let invocations = call.work.invocations();
        if self.blacklist().forbids(&who.identity, &call.work) {
            return Err(denied(who, "`publisher_acl_blacklist` forbids this call".into()));
        }
        if let Some(run) = &call.task {
            self.check_task_job(who, run, &call).await?;
            return self.unconfined(who, call).await;
        }
        let Some(rules) = self.rules(who) else {
            // The master would match it against a rule such as `@task:deploy`.
            if invocations.iter().any(|one| one.function.starts_with('@')) {
                return Err(denied(who, "no function's name begins with `@`".into()));
            }
            // The master lets both of these pass without a rule for each function.
            if matches!(call.work, Work::List(_))
                || invocations.iter().any(|one| one.function == FIND_JOB)
            {
                return Err(denied(
                    who,
                    format!(
                        "where the master decides, lists of functions and {FIND_JOB} are refused"
                    ),
                ));
            }
            return self.unconfined(who, call).await;
        };
        let admits: Admits = match self.asks_after_own_job(who, &call.work).await? {
            true => |rule, _| rule.grants_anything(),
            false => MinionRule::admits,
        };
        if admitted_everywhere(&rules, &call.work, admits).map_err(|reason| denied(who, reason))? {
            return self.unconfined(who, call).await;
        }
        let data = match data {
            Some(data) => data,
            None => self.data_for(&rules, &call.target).await,
        };
        let confining = self.master.files(move |files| confine(files, &data, &rules, admits, call));
        match confining.await? {
            Ok(publication) => Ok(Approved::new(who, publication)),
            Err(Refusal::Denied(reason)) => Err(denied(who, reason)),
            Err(other) => Err(other),
        }
    }

    /// Approves a call whose target no rule limits. One that may be slow to match is tried first:
    /// the gateway and the master both match it later, when it can no longer be refused.
    async fn unconfined(
        &self,
        who: &Principal,
        call: MinionCall,
    ) -> Result<Approved<Publication>, Refusal> {
        if !call.target.matcher().is_plain() {
            let target = call.target.clone();
            let trying = self.master.files(move |files| {
                files.accepted_for(target.matcher())?.possible(target.matcher())
            });
            // The call needs no file, so only the budget can refuse it.
            if let Some(error) = trying.await?.err().as_ref().and_then(OverBudget::of) {
                return Err(Refusal::OverBudget(error));
            }
        }
        Ok(Approved::new(who, Publication::unlimited(call)))
    }

    /// The rules, as written, that admit a function of this call on all that its target matches.
    pub fn admitting_rules(
        &self,
        files: &MasterFiles,
        who: &Principal,
        call: &MinionCall,
        data: &ExternalData,
    ) -> io::Result<Vec<Value>> {
        let candidates = files.accepted()?.with_data(&files.minion_data_with(data));
        let mut sources = Vec::new();
        let forecast = candidates.forecast(call.target.matcher())?;
        for rule in self.rules(who).iter().flat_map(|rules| &rules.minions) {
            if call.work.invocations().iter().any(|one| rule.admits(one))
                && covering(&candidates, rule, &forecast)?.is_some()
            {
                sources.push(rule.source.clone());
            }
        }
        Ok(sources)
    }

    /// Approves killing a job on `minions`. Its owner needs no rule for that.
    pub async fn approve_cancel(
        &self,
        who: &Principal,
        jid: &Jid,
        minions: Vec<String>,
    ) -> Result<Approved<Publication>, Refusal> {
        self.require_client(JobClient::Single.names())?;
        let call = kill(jid, minions);
        if who.owns(self.store.owner(jid.as_str()).await?.as_ref()) {
            return Ok(Approved::new(who, Publication::unlimited(call)));
        }
        self.approve_job(who, call, JobClient::Single).await
    }

    /// Why [`Self::approve_cancel`] would refuse. It records nothing.
    pub async fn obstacle_to_kill(
        &self,
        who: &Principal,
        jid: &Jid,
        minions: Vec<String>,
        is_owner: bool,
    ) -> Result<Option<String>, Refusal> {
        let verdict = match self.require_client(JobClient::Single.names()) {
            Ok(()) if !is_owner => self.decide_job(who, kill(jid, minions), None).await.map(drop),
            verdict => verdict,
        };
        match verdict {
            Err(Refusal::Denied(reason) | Refusal::ClientDisabled(reason)) => Ok(Some(reason)),
            verdict => verdict.map(|()| None),
        }
    }

    /// Clients poll their own jobs with `saltutil.find_job`, which needs no rule in Salt. Its
    /// return has the job's arguments, so a job with a task's secret inputs is left out.
    async fn asks_after_own_job(&self, who: &Principal, work: &Work) -> Result<bool, Refusal> {
        match work {
            Work::One(Invocation { function, arg }) if function == FIND_JOB && arg.len() == 1 => {
                let jid = python::text(&arg[0]).into_owned();
                if !who.owns(self.store.owner(&jid).await?.as_ref()) {
                    return Ok(false);
                }
                let jids = [jid.as_str()];
                let tasks = self.store.job_tasks(&jids).await?;
                Ok(tasks.values().all(|run| run.secrets.is_none()))
            }
            _ => Ok(false),
        }
    }
}

/// Whether each function is allowed on every minion; an error if one is allowed on none.
pub(super) fn admitted_everywhere(
    rules: &Rules,
    work: &Work,
    admits: Admits,
) -> Result<bool, String> {
    work.invocations().iter().try_fold(true, |so_far, invocation| {
        let admitting: Vec<_> =
            rules.minions.iter().filter(|rule| admits(rule, invocation)).collect();
        if admitting.is_empty() {
            let function = &invocation.function;
            let is_named = rules.minions.iter().any(|rule| rule.names(function));
            let how = if is_named { " with these arguments" } else { "" };
            return Err(format!("no rule admits `{function}`{how}"));
        }
        Ok(so_far && admitting.iter().any(|rule| rule.target.is_none()))
    })
}

pub(super) fn uncovered(invocation: &Invocation) -> String {
    format!(
        "no single rule admits `{}` on every minion that the target matches",
        invocation.function
    )
}

/// The rule's minions, if all of `requested` are among them.
fn covering(
    candidates: &Candidates,
    rule: &MinionRule,
    requested: &[String],
) -> io::Result<Option<HashSet<String>>> {
    let covered = rule
        .target
        .as_ref()
        .map_or_else(|| Ok(candidates.ids.clone()), |target| candidates.covered(target))?;
    let covered: HashSet<_> = covered.into_iter().collect();
    Ok(requested.iter().all(|id| covered.contains(id)).then_some(covered))
}

/// The minions of the rules that each cover all of `requested`; `None` if there is no such rule.
pub(super) fn cover(
    candidates: &Candidates,
    rules: &Rules,
    admits: Admits,
    invocation: &Invocation,
    requested: &[String],
) -> io::Result<Option<HashSet<String>>> {
    let mut allowed: Option<HashSet<String>> = None;
    for rule in rules.minions.iter().filter(|rule| admits(rule, invocation)) {
        if let Some(covered) = covering(candidates, rule, requested)? {
            allowed.get_or_insert_default().extend(covered);
        }
    }
    Ok(allowed)
}

/// Checks the rules against the minions that the target is expected to match, and builds a target
/// that no minion outside the rules can match.
fn confine(
    files: &MasterFiles,
    data: &ExternalData,
    rules: &Rules,
    admits: Admits,
    call: MinionCall,
) -> Result<Publication, Refusal> {
    let matcher = call.target.matcher();
    let mut candidates = files.accepted_for(matcher)?.with_data(&files.minion_data_with(data));
    let mut forecast = candidates.forecast(matcher)?;
    if forecast.is_empty() && matcher.reads_ids_only() {
        // A 3008 master matches no minion for `db[,1]`, although db1 itself would match it.
        forecast = candidates.possible(matcher)?;
    }
    let may_be_behind_syndics = forecast.is_empty() && files.settings().order_masters;
    if may_be_behind_syndics {
        // Every minion outside the rules is barred below, not only those that the target lists.
        candidates.ids = files.accepted()?.ids;
    }
    let accepted: HashSet<_> = candidates.ids.iter().collect();
    let mut allowed: HashSet<_> = candidates.ids.iter().cloned().collect();
    for invocation in call.work.invocations() {
        let covered = cover(&candidates, rules, admits, invocation, &forecast)?
            .ok_or_else(|| Refusal::Denied(uncovered(invocation)))?;
        allowed.retain(|id| covered.contains(id));
    }
    if may_be_behind_syndics {
        // The minions may be behind a syndic, whose master then applies the rules. That master
        // allows a list of functions if any one is allowed, so it gets only rules that admit them
        // all.
        let whole = |rule: &&MinionRule| {
            rule.is_as_written && call.work.invocations().iter().all(|one| admits(rule, one))
        };
        let auth_list: Vec<_> =
            rules.minions.iter().filter(whole).map(|rule| rule.source.clone()).collect();
        if auth_list.is_empty() {
            return Err(Refusal::Denied(
                "behind a syndic, one rule must admit the whole call, and an API key must not narrow it".into(),
            ));
        }
        let barred: Vec<_> =
            candidates.ids.iter().filter(|id| !allowed.contains(*id)).cloned().collect();
        // No rule covers a resource here, and this target goes to every minion that has some.
        let resources = files.read_resources()?;
        if call.target.listed().iter().any(|id| !resources.managers_of(id).is_empty()) {
            return Err(Refusal::Denied("only a rule for every minion admits a resource".into()));
        }
        let target = Some(match resources.ids() {
            ids if ids.is_empty() => call.target.without(&barred)?,
            ids => call.target.without_resources(&[&barred[..], &ids].concat())?,
        });
        let bound = Bound::Except(Arc::new(barred.into_iter().collect()));
        return Ok(Publication {
            call,
            target,
            missing: Vec::new(),
            auth_list: Some(auth_list),
            bound,
        });
    }
    let mut ids = candidates.possible(matcher)?;
    ids.retain(|id| allowed.contains(id));
    Ok(Publication {
        missing: call.target.listed().iter().filter(|id| !accepted.contains(id)).cloned().collect(),
        bound: Bound::Only(Arc::new(ids.iter().cloned().collect())),
        target: (!ids.is_empty()).then(|| call.target.within(ids)).transpose()?,
        auth_list: None,
        call,
    })
}
