//! What one user may see of jobs, events and minions.

pub(super) mod other_master;

use std::collections::HashSet;
use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use serde_json::Value;

use super::rules::{MinionRule, Rules};
use super::turns::{Turns, UserTurn};
use super::{Admission, Blacklist, Coverage, JobCall, Outline, Policy, Scope, Topic};
use crate::auth::Principal;
use crate::config::entries_for;
use crate::model::{Bank, Family, Identity, Matcher, Nodegroups, Owner, Work};
use crate::python::Glob;
use crate::salt::{Master, MinionData, Tag};

/// An event about more minions is judged on a blocking thread, even if that needs no file.
const FEW_MINIONS: usize = 16;
/// A stream that has fallen behind judges by files that are at most this old.
const LONGEST_LAG: Duration = Duration::from_secs(1);
/// Whoever may call this runner can read any job in Salt's cache anyway.
const LOOKUP: &str = "jobs.lookup_jid";

#[derive(Debug, PartialEq)]
pub(crate) enum Visibility {
    Hidden,
    Whole,
    /// Someone else's job, which the user could have run.
    Outline(Outline),
}

/// How much of a job a user sees, as far as its owner and its call tell.
pub(crate) enum JobAccess {
    Decided(Visibility),
    /// Its outline, on the minions that are covered. Nothing if none is.
    ByMinion {
        coverage: Coverage,
        shows_states: bool,
    },
}

fn outline_on(ids: Vec<&str>, shows_states: bool) -> Visibility {
    if ids.is_empty() {
        return Visibility::Hidden;
    }
    let scope = Scope::Minions(ids.into_iter().map(String::from).collect());
    Visibility::Outline(Outline { scope, shows_states })
}

fn borrowed(ids: &[String]) -> Vec<&str> {
    ids.iter().map(String::as_str).collect()
}

/// Whether this list from `external_auth` shows others' jobs, and only in outline.
pub(crate) fn shows_only_outlines(list: &[Value], groups: &Nodegroups) -> bool {
    let rules = Rules::compile(list, groups);
    rules.grant_any_call() && !rules.admits_function(Family::Runner, LOOKUP, None)
}

/// One user's right to see events and jobs.
#[derive(Clone)]
pub(crate) struct Viewer {
    master: Arc<Master>,
    turns: Arc<Turns>,
    made_at: Instant,
    identity: Identity,
    /// The id of their API key, if it has rules of its own.
    narrowed_key: Option<String>,
    /// `None` where the master decides, and the gateway knows only what the user owns.
    rules: Option<Arc<Rules>>,
    rules_for_others_jobs: Option<Arc<Rules>>,
    blacklist: Arc<Blacklist>,
    tags: Vec<Glob>,
    sees_everything: bool,
    sees_every_job: bool,
    has_syndics: bool,
    sees_keys: bool,
    sees_presence: bool,
}

impl Policy {
    pub fn viewer(&self, who: &Principal) -> Viewer {
        let own = &self.master.config().own;
        let rules = self.rules(who);
        let is_narrowed = who.narrowed_key().is_some();
        let may = |family, function| {
            rules.as_ref().is_some_and(|rules| rules.admits_function(family, function, None))
        };
        let granted = own
            .event_tags
            .get(&who.identity.eauth)
            .filter(|_| !is_narrowed)
            .map(|users| entries_for(users, &who.identity.name, &who.groups, true));
        Viewer {
            master: Arc::clone(&self.master),
            turns: Arc::clone(&self.turns),
            made_at: Instant::now(),
            identity: who.identity.clone(),
            narrowed_key: who.narrowed_key().map(|key| key.id.clone()),
            rules_for_others_jobs: self.rules_for_others_jobs(who),
            blacklist: self.blacklist(),
            tags: granted.iter().flatten().filter_map(Value::as_str).map(Glob::new).collect(),
            sees_everything: (own.open_events && !is_narrowed)
                || rules.as_ref().is_some_and(|rules| rules.grant_word("events")),
            has_syndics: self.master.settings().order_masters,
            sees_every_job: may(Family::Runner, LOOKUP),
            sees_keys: may(Family::Wheel, "key.list_all"),
            sees_presence: may(Family::Runner, "manage.present")
                || may(Family::Wheel, "minions.connected"),
            rules,
        }
    }
}

impl Viewer {
    pub fn rule_targets(&self) -> impl Iterator<Item = &Matcher> {
        self.rules.iter().flat_map(|rules| &rules.minions).filter_map(|rule| rule.target.as_ref())
    }

    /// Runs `work` on a blocking thread, in the user's turn. Its data shows every change that was
    /// made before `since`.
    pub async fn judge<T: Send + 'static>(
        &self,
        since: Instant,
        work: impl FnOnce(&Self, &MinionData) -> io::Result<T> + Send + 'static,
    ) -> io::Result<T> {
        self.judge_in(self.turns.of_user(&self.identity).await, since, work).await
    }

    async fn judge_in<T: Send + 'static>(
        &self,
        turn: UserTurn,
        since: Instant,
        work: impl FnOnce(&Self, &MinionData) -> io::Result<T> + Send + 'static,
    ) -> io::Result<T> {
        let thread = self.turns.thread().await;
        let viewer = Box::new(self.clone());
        let judging = self.master.files(move |files| {
            let _held = (turn, thread);
            work(&viewer, &files.minion_data().current_at(since))
        });
        judging.await?
    }

    pub fn identity(&self) -> &Identity {
        &self.identity
    }

    pub fn owns(&self, owner: Option<&Owner>) -> bool {
        owner.is_some_and(|owner| owner.is(&self.identity, self.narrowed_key.as_deref()))
    }

    /// Whether the user could still turn out to own a job whose owner is unknown or only partly
    /// known.
    pub fn may_own(&self, owner: Option<&Owner>) -> bool {
        owner.is_none_or(|owner| owner.identity == self.identity && owner.api_key.is_none())
    }

    /// Whether the user sees every event with this tag. A grant of Salt's events of states also
    /// covers the count that stands in for them.
    pub fn is_granted(&self, tag: &str) -> bool {
        let has = |tag: &str| self.tags.iter().any(|glob| glob.matches(tag));
        let count = tag.strip_prefix("saltgate/job/").and_then(|it| it.split_once("/progress/"));
        self.sees_everything
            || has(tag)
            || count.is_some_and(|(jid, minion)| has(&format!("salt/job/{jid}/prog/{minion}/0")))
    }

    /// The verdict rests on minions' data from after the event `arrived`, and after this viewer was
    /// made. If that takes a file, the `upcoming` minions' are read too.
    pub async fn event(
        &self,
        tag: &Tag,
        topic: &Topic,
        arrived: Instant,
        upcoming: impl FnOnce() -> Vec<String>,
    ) -> io::Result<Visibility> {
        let whole_if = |sees| if sees { Visibility::Whole } else { Visibility::Hidden };
        if self.is_granted(tag) {
            return Ok(Visibility::Whole);
        }
        Ok(match topic {
            Topic::Job { owner, call, minion, .. } => {
                let visibility = match self.job_access(owner.as_ref(), call.as_deref()) {
                    JobAccess::Decided(visibility) => visibility,
                    JobAccess::ByMinion { coverage, shows_states } => {
                        let ids = match minion {
                            Some(minion) => std::slice::from_ref(minion),
                            None => call.as_deref().map_or(&[][..], JobCall::minion_ids),
                        };
                        match self.covered_from_memory(&coverage, ids, arrived) {
                            Some(covered) => outline_on(covered, shows_states),
                            // Boxed, so that its future does not enlarge every idle stream.
                            None => {
                                let reading =
                                    self.covered_by_files(coverage, ids, arrived, upcoming);
                                outline_on(Box::pin(reading).await?, shows_states)
                            }
                        }
                    }
                };
                match visibility {
                    Visibility::Outline(outline) if !outline.shows_tag(tag) => Visibility::Hidden,
                    visibility => visibility,
                }
            }
            Topic::Keys => whole_if(self.sees_keys),
            Topic::Presence => whole_if(self.sees_presence),
            Topic::Gap => Visibility::Whole,
            Topic::Other => Visibility::Hidden,
        })
    }

    fn covered_from_memory<'a>(
        &self,
        coverage: &Coverage,
        ids: &'a [String],
        arrived: Instant,
    ) -> Option<Vec<&'a str>> {
        let rules = self.rules_for_others_jobs.as_ref().filter(|_| ids.len() <= FEW_MINIONS)?;
        let since = || {
            let now = Instant::now();
            arrived.max(self.made_at).max(now.checked_sub(LONGEST_LAG).unwrap_or(now))
        };
        let mut covered = Vec::new();
        for id in ids {
            if rules.cover_from_memory(coverage, &self.master, id, since)? {
                covered.push(id.as_str());
            }
        }
        Some(covered)
    }

    async fn covered_by_files<'a>(
        &self,
        coverage: Coverage,
        ids: &'a [String],
        arrived: Instant,
        upcoming: impl FnOnce() -> Vec<String>,
    ) -> io::Result<Vec<&'a str>> {
        let turn = self.turns.of_user(&self.identity).await;
        // Another of the user's streams may have read the files meanwhile.
        if let Some(covered) = self.covered_from_memory(&coverage, ids, arrived) {
            return Ok(covered);
        }
        let (asked, upcoming) = (ids.to_vec(), upcoming());
        let judging = self.judge_in(turn, Instant::now(), move |viewer, data| {
            let verdicts = viewer.cover(&coverage, data, &borrowed(&asked));
            // Only fills the cache. If it fails, each of those events finds that out by itself.
            let _ = viewer.cover(&coverage, data, &borrowed(&upcoming));
            verdicts
        });
        Ok(chosen(ids.iter().map(String::as_str), judging.await?))
    }

    pub(super) fn sees_whole_job(&self, owner: Option<&Owner>) -> bool {
        self.sees_every_job || self.owns(owner)
    }

    pub fn job_access(&self, owner: Option<&Owner>, call: Option<&JobCall>) -> JobAccess {
        if self.sees_whole_job(owner) {
            return JobAccess::Decided(Visibility::Whole);
        }
        call.map_or(JobAccess::Decided(Visibility::Hidden), |call| self.access_to_others(call))
    }

    fn access_to_others(&self, call: &JobCall) -> JobAccess {
        let hidden = JobAccess::Decided(Visibility::Hidden);
        let outline = |scope, shows_states| {
            JobAccess::Decided(Visibility::Outline(Outline { scope, shows_states }))
        };
        let Some(rules) = &self.rules_for_others_jobs else { return hidden };
        match *call {
            JobCall::Function { family, ref function, ref arguments }
                if rules.admits_function(family, function, arguments.as_ref()) =>
            {
                outline(Scope::Master, false)
            }
            JobCall::Function { .. } => hidden,
            JobCall::Minions { ref work, shows_states, .. } => match self.could_run(rules, work) {
                Admission::Nowhere => hidden,
                Admission::Everywhere => outline(Scope::EveryMinion, shows_states),
                Admission::Where(coverage) => JobAccess::ByMinion { coverage, shows_states },
            },
        }
    }

    /// Where the user sees others' jobs of this function, given the right arguments.
    pub fn may_see_function(&self, is_of_minions: bool, name: &str) -> Admission {
        let Some(rules) = &self.rules_for_others_jobs else { return Admission::Nowhere };
        if !is_of_minions {
            match [Family::Runner, Family::Wheel].iter().any(|it| rules.names_function(*it, name)) {
                true => Admission::Everywhere,
                false => Admission::Nowhere,
            }
        } else if self.blacklist.forbids(&self.identity, &Work::one(name, Vec::new())) {
            Admission::Nowhere
        } else {
            rules.admission(&[name], |rule, name| rule.names(name))
        }
    }

    pub(super) fn cover(
        &self,
        coverage: &Coverage,
        data: &MinionData,
        ids: &[&str],
    ) -> io::Result<Vec<bool>> {
        let rules = self.rules_for_others_jobs.as_ref();
        rules.map_or(Ok(Vec::new()), |rules| rules.cover(coverage, data, ids))
    }

    /// Those of `ids` that are covered. `coverage` must come from this viewer.
    pub fn covered<'a>(
        &self,
        coverage: &Coverage,
        data: &MinionData,
        ids: &[&'a str],
    ) -> io::Result<Vec<&'a str>> {
        Ok(chosen(ids.iter().copied(), self.cover(coverage, data, ids)?))
    }

    /// How much of someone else's job the user's rules show. Nothing, if matching fails.
    pub(super) fn others_job(&self, data: &MinionData, call: &JobCall) -> Visibility {
        match self.access_to_others(call) {
            JobAccess::Decided(visibility) => visibility,
            JobAccess::ByMinion { coverage, shows_states } => {
                let covered = self.covered(&coverage, data, &borrowed(call.minion_ids()));
                outline_on(covered.unwrap_or_default(), shows_states)
            }
        }
    }

    /// Whether an event of the user's own job may need [`Viewer::cut_barred_minions`].
    pub fn may_meet_barred_minions(&self, tag: &str) -> bool {
        self.has_syndics && !self.is_granted(tag)
    }

    /// A limited user's job for minions behind syndics is published as `not L@… and ( target )`,
    /// which names the minions outside their rules. Takes those out, and tells whether it did.
    pub async fn cut_barred_minions(&self, event: &mut Value) -> bool {
        let kind = event["tgt_type"].as_str().map(String::from);
        let Some(target) = event.get_mut("tgt") else { return false };
        self.cut_barred_from_target(kind.as_deref(), target).await
    }

    /// Applies [`Viewer::cut_barred_minions`] to a bare target of type `kind`.
    pub async fn cut_barred_from_target(&self, kind: Option<&str>, target: &mut Value) -> bool {
        if !self.has_syndics || self.sees_every_job || kind != Some("compound") {
            return false;
        }
        let mut words: Vec<String> = match &*target {
            Value::String(text) => text.split(' ').map(String::from).collect(),
            list => serde_json::from_value(list.clone()).unwrap_or_default(),
        };
        let [not, barred, and, bracket, ..] = &mut words[..] else { return false };
        if [not.as_str(), and.as_str(), bracket.as_str()] != ["not", "and", "("] {
            return false;
        }
        let own = match barred.strip_prefix("L@") {
            Some(ids) => self.targetable(ids.split(',').map(String::from).collect()).await,
            // The form for ids that hold a comma.
            None if barred.starts_with("E@(?:") => Vec::new(),
            None => return false,
        };
        *barred = format!("L@{}", own.join(","));
        let cut = if target.is_string() { words.join(" ").into() } else { Value::from(words) };
        std::mem::replace(target, cut) != *target
    }

    /// Whether the user may call `jobs.lookup_jid`.
    pub fn sees_every_job(&self) -> bool {
        self.sees_every_job
    }

    /// Whether the user may call `key.list_all`.
    pub fn sees_keys(&self) -> bool {
        self.sees_keys
    }

    /// Those of `ids` on which the user may run anything at all.
    pub fn may_target(&self, data: &MinionData, ids: Vec<String>) -> io::Result<Vec<String>> {
        let Some(rules) = &self.rules else { return Ok(Vec::new()) };
        let admission = rules.admission(&[()], |rule, ()| rule.grants_anything());
        let verdicts = admitted(rules, admission, data, &ids)?;
        Ok(chosen(ids, verdicts))
    }

    /// [`Self::may_target`] for async code. None, if matching fails.
    async fn targetable(&self, ids: Vec<String>) -> Vec<String> {
        let judging = self.judge(Instant::now(), |viewer, data| viewer.may_target(data, ids));
        judging.await.unwrap_or_default()
    }

    /// Those of `ids` whose grains, or pillar, the user could not have asked for.
    pub fn may_not_read(
        &self,
        data: &MinionData,
        bank: Bank,
        ids: &[String],
    ) -> io::Result<HashSet<String>> {
        let (runner, function) = match bank {
            Bank::Grains => ("cache.grains", "grains.items"),
            Bank::Pillar => ("cache.pillar", "pillar.items"),
        };
        let Some(rules) = &self.rules else { return Ok(ids.iter().cloned().collect()) };
        if rules.admits_function(Family::Runner, runner, None) {
            return Ok(HashSet::new());
        }
        let admission = self.could_run(rules, &Work::one(function, Vec::new()));
        let verdicts = ids.iter().zip(admitted(rules, admission, data, ids)?);
        Ok(verdicts.filter(|(_, may)| !may).map(|(id, _)| id.clone()).collect())
    }

    /// Where every function of `work` is allowed.
    fn could_run(&self, rules: &Rules, work: &Work) -> Admission {
        if self.blacklist.forbids(&self.identity, work) {
            return Admission::Nowhere;
        }
        rules.admission(work.invocations(), MinionRule::admits)
    }
}

/// A verdict for each of `ids`.
fn admitted(
    rules: &Rules,
    admission: Admission,
    data: &MinionData,
    ids: &[String],
) -> io::Result<Vec<bool>> {
    match admission {
        Admission::Where(coverage) => rules.cover(&coverage, data, &borrowed(ids)),
        same_for_all => Ok(vec![same_for_all == Admission::Everywhere; ids.len()]),
    }
}

/// The items whose verdict is true. One without a verdict is left out.
fn chosen<T>(items: impl IntoIterator<Item = T>, verdicts: Vec<bool>) -> Vec<T> {
    items.into_iter().zip(verdicts).filter_map(|(item, yes)| yes.then_some(item)).collect()
}

#[cfg(test)]
mod tests;
