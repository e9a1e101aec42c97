//! How much of a run a user sees. It is what they would see of its job, which may be gone.

use std::collections::HashMap;
use std::io;
use std::sync::Arc;

use saltgate_api::status::StateLabel;

use crate::model::status::{RunCall, StateKind, StateText, minion_of};
use crate::policy::{Coverage, JobAccess, Viewer, Visibility};
use crate::registry::MasterView;
use crate::salt::{ExternalData, MinionData};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum RunAccess {
    Hidden,
    /// That it ran, and how it ended.
    Outcome,
    /// Also each state's id, result and comment.
    States,
    Whole,
}

/// Judges each call once, for one master.
pub(super) struct RunAccessCache {
    viewer: Viewer,
    data: MinionData,
    /// With the minions on which it holds, unless that is all of them.
    by_call: HashMap<String, (RunAccess, Option<Coverage>)>,
}

impl RunAccessCache {
    pub fn new(viewer: Viewer, data: MinionData) -> Self {
        Self { viewer, data, by_call: HashMap::new() }
    }

    fn judge(&self, call_json: &str) -> (RunAccess, Option<Coverage>) {
        let outline =
            |shows_states| if shows_states { RunAccess::States } else { RunAccess::Outcome };
        let call = RunCall::from_json(call_json);
        let job = call.spec().job_call(Vec::new());
        match self.viewer.job_access(call.owner().as_ref(), job.as_ref()) {
            JobAccess::Decided(Visibility::Hidden) => (RunAccess::Hidden, None),
            JobAccess::Decided(Visibility::Whole) => (RunAccess::Whole, None),
            JobAccess::Decided(Visibility::Outline(it)) => (outline(it.shows_states), None),
            JobAccess::ByMinion { coverage, shows_states } => {
                (outline(shows_states), Some(coverage))
            }
        }
    }

    /// How much the user sees of runs of this call, and on which of these status keys.
    pub fn on<'i>(
        &mut self,
        call_json: &str,
        mut keys: Vec<&'i str>,
    ) -> io::Result<(RunAccess, Vec<&'i str>)> {
        if self.viewer.sees_every_job() {
            return Ok((RunAccess::Whole, keys));
        }
        if !self.by_call.contains_key(call_json) {
            // Rules on arguments are patterns, which may be slow.
            let mut meter = self.data.budget().meter();
            meter.next_item()?;
            self.by_call.insert(call_json.into(), self.judge(call_json));
            meter.check()?;
        }
        Ok(match &self.by_call[call_json] {
            (RunAccess::Hidden, _) => (RunAccess::Hidden, Vec::new()),
            (access, None) => (*access, keys),
            (access, Some(coverage)) => {
                let ids: Vec<_> = keys.iter().map(|key| minion_of(key)).collect();
                let mut covered =
                    self.viewer.covered(coverage, &self.data, &ids)?.into_iter().peekable();
                keys.retain(|key| covered.next_if_eq(&minion_of(key)).is_some());
                (*access, keys)
            }
        })
    }
}

/// A user's rights on one master, with the data that their rules read.
#[derive(Clone)]
pub(super) struct Judge {
    pub viewer: Viewer,
    pub data: ExternalData,
}

impl Judge {
    pub fn of(view: &MasterView) -> Self {
        Self { viewer: view.viewer.clone(), data: view.data.clone() }
    }
}

/// The places of the judges whose masters have each minion, by its status key.
pub(super) type Placement = HashMap<String, Vec<usize>>;

/// Judges each minion's runs by the masters that have it. The one that shows most decides.
pub(super) struct RunJudges {
    caches: Vec<RunAccessCache>,
    /// `None` if the first judge has every minion.
    placement: Option<Arc<Placement>>,
}

impl RunJudges {
    pub fn new(judges: &[Judge], data: &MinionData, placement: Option<Arc<Placement>>) -> Self {
        let cache = |judge: &Judge| {
            RunAccessCache::new(judge.viewer.clone(), data.clone().with_external(&judge.data))
        };
        Self { caches: judges.iter().map(cache).collect(), placement }
    }

    /// Each status key comes with its judges. For every judge that shows a run of this call there,
    /// gives the key's place, the judge's, and how much it shows.
    pub fn verdicts<'k>(
        &mut self,
        call_json: &str,
        keys: impl Iterator<Item = (&'k str, &'k [usize])>,
    ) -> io::Result<Vec<(usize, usize, RunAccess)>> {
        let mut by_judge = vec![Vec::new(); self.caches.len()];
        for (place, (key, judges)) in keys.enumerate() {
            judges.iter().for_each(|judge| by_judge[*judge].push((place, key)));
        }
        let mut verdicts = Vec::new();
        for (judge, keys) in by_judge.into_iter().enumerate().filter(|(_, keys)| !keys.is_empty()) {
            let (access, seen) =
                self.caches[judge].on(call_json, keys.iter().map(|it| it.1).collect())?;
            // `seen` keeps their order.
            let mut seen = seen.into_iter().peekable();
            let keys = keys.into_iter().filter(|(_, key)| seen.next_if_eq(key).is_some());
            verdicts.extend(keys.map(|(place, _)| (place, judge, access)));
        }
        Ok(verdicts)
    }

    /// How much the user sees of runs of this call, on each of these status keys.
    pub fn each(&mut self, call_json: &str, keys: &[&str]) -> io::Result<Vec<RunAccess>> {
        let placement = self.placement.clone();
        let placed = keys.iter().map(|key| match &placement {
            Some(placement) => (*key, placement.get(*key).map_or(&[][..], Vec::as_slice)),
            None => (*key, &[0][..]),
        });
        let mut accesses = vec![RunAccess::Hidden; keys.len()];
        for (place, _, access) in self.verdicts(call_json, placed)? {
            accesses[place] = accesses[place].max(access);
        }
        Ok(accesses)
    }

    pub fn of(&mut self, call_json: &str, key: &str) -> io::Result<RunAccess> {
        Ok(self.each(call_json, &[key])?.pop().unwrap_or(RunAccess::Hidden))
    }
}

impl RunAccess {
    pub fn shows_states(self) -> bool {
        self >= Self::States
    }

    /// What is shown of a state's stored text.
    pub fn label(self, text_json: Option<&str>) -> StateLabel {
        let text = text_json.filter(|_| self.shows_states());
        let Some(text) = text.and_then(|json| serde_json::from_str::<StateText>(json).ok()) else {
            return StateLabel::default();
        };
        let StateText { kind, function, id, sls, name, comment, open_comment } = text;
        let (name, comment) = match (self, kind) {
            (Self::Whole, _) => (name, Some(comment)),
            // A render error quotes the rendered text.
            (_, StateKind::RenderError) => (None, None),
            _ => (None, open_comment.or(Some(comment))),
        };
        StateLabel { kind, function: Some(function), id: Some(id), sls, name, comment }
    }
}
