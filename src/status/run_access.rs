//! How much of a run a user sees. It is what they would see of its job, which may be gone.

use std::collections::HashMap;
use std::io;

use saltgate_api::status::StateLabel;

use crate::model::status::{RunCall, StateKind, StateText};
use crate::policy::{Coverage, JobAccess, Viewer, Visibility};
use crate::salt::MinionData;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum RunAccess {
    Hidden,
    /// That it ran, and how it ended.
    Outcome,
    /// Also each state's id, result and comment.
    States,
    Whole,
}

/// Judges each call once.
pub(super) struct RunAccessCache<'a> {
    viewer: &'a Viewer,
    data: &'a MinionData,
    /// With the minions on which it holds, unless that is all of them.
    by_call: HashMap<String, (RunAccess, Option<Coverage>)>,
}

impl<'a> RunAccessCache<'a> {
    pub fn new(viewer: &'a Viewer, data: &'a MinionData) -> Self {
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

    /// How much the user sees of runs of this call, and on which of these minions.
    pub fn on<'i>(
        &mut self,
        call_json: &str,
        ids: Vec<&'i str>,
    ) -> io::Result<(RunAccess, Vec<&'i str>)> {
        if self.viewer.sees_every_job() {
            return Ok((RunAccess::Whole, ids));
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
            (access, None) => (*access, ids),
            (access, Some(coverage)) => (*access, self.viewer.covered(coverage, self.data, &ids)?),
        })
    }

    pub fn of(&mut self, call_json: &str, minion: &str) -> io::Result<RunAccess> {
        let (access, seen) = self.on(call_json, vec![minion])?;
        Ok(if seen.is_empty() { RunAccess::Hidden } else { access })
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
