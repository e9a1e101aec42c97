//! Follows an orchestration that no worker runs, by the `args` event that each `salt.*` step fires.
//!
//! That event does not name the step's job. The next job with the same call is taken for it, unless
//! another step is waiting for such a job too.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use serde_json::Value;
use tokio::time::Instant;

use super::Notebook;
use crate::jobs::Jobs;
use crate::json::text_bytes;
use crate::model::{
    Arguments, Jid, JobKind, JobSpec, LinkEvidence, ParentLink, StepState, as_list,
};
use crate::python;
use crate::recent::Recent;
use crate::store::{self, StepRow};

/// How long after its event a step's job may come.
const PUBLISH_WAIT: Duration = Duration::from_secs(30);
/// How long after its start an orchestration may make up its jid.
const START_WAIT: Duration = Duration::from_secs(20);
const MAX_EXPECTED: usize = 256;
/// A step with larger arguments gets no guess.
const LARGEST_CALL: usize = 64 << 10;
const REMEMBERED_LINKS: usize = 4096;
const LONGEST_TEXT: usize = 200;

pub(in crate::jobs) struct Guesses {
    expected: VecDeque<Expected>,
    links: Recent<ParentLink>,
}

/// A step whose job has not been seen.
struct Expected {
    parent: Jid,
    step: String,
    call: StepCall,
    since: Instant,
}

enum StepCall {
    /// A `salt.state` step does not name its function.
    Minions {
        function: Option<String>,
        target: Value,
        arguments: Arguments,
    },
    Master {
        kind: JobKind,
        function: String,
    },
}

impl StepCall {
    /// `None` for a step that publishes another call than it announces, or none.
    fn of_event(data: &Value) -> Option<Self> {
        let (name, options) = (data["name"].as_str()?, &data["args"]);
        let function = match data["type"].as_str()? {
            "runner" => return Some(Self::Master { kind: JobKind::Runner, function: name.into() }),
            "wheel" => return Some(Self::Master { kind: JobKind::Wheel, function: name.into() }),
            "function" => Some(name.into()),
            _ => None,
        };
        if ["batch", "subset", "ssh"].iter().any(|option| python::truthy(&options[option])) {
            return None;
        }
        let mut arguments = Arguments::as_minion_reads(as_list(&options["arg"]));
        arguments.keywords.extend(options["kwarg"].as_object().cloned().unwrap_or_default());
        Some(Self::Minions { function, target: data["tgt"].clone(), arguments })
    }

    fn is_that_of(&self, spec: &JobSpec) -> bool {
        match self {
            Self::Master { kind, function } => {
                spec.kind == *kind && spec.function_name() == *function
            }
            Self::Minions { function, target, arguments } => {
                spec.kind == JobKind::Minion
                    && function.as_ref().map_or(spec.runs_states(), |it| spec.call.function == **it)
                    && spec.call.target == *target
                    && spec.arguments() == *arguments
            }
        }
    }
}

impl Default for Guesses {
    fn default() -> Self {
        Self { expected: VecDeque::new(), links: Recent::new(REMEMBERED_LINKS) }
    }
}

impl Guesses {
    /// Takes a job that no request to this gateway has started.
    pub fn saw_job(&mut self, jid: &Jid, spec: &JobSpec) {
        self.expected.retain(|step| step.since.elapsed() < PUBLISH_WAIT);
        let fits = |at: &usize| self.expected[*at].call.is_that_of(spec);
        let fitting: Vec<_> = (0..self.expected.len()).filter(fits).collect();
        if let [only] = fitting[..]
            && let Some(Expected { parent, step, .. }) = self.expected.remove(only)
        {
            let link = ParentLink { parent, step: Some(step), evidence: LinkEvidence::Guess };
            self.links.remember(jid.as_str(), link, 1);
        }
    }

    pub(super) fn link_of(&self, jid: &str) -> Option<ParentLink> {
        self.links.get(jid).cloned()
    }
}

fn cut(text: &str) -> String {
    text.chars().take(LONGEST_TEXT).collect()
}

impl Jobs {
    /// Handles `salt/run/<jid>/args`. Never waits.
    pub(in crate::jobs) fn heard_step(&self, jid: &str, data: &Value) {
        // The master adds `cmd` to a minion's event.
        let kind = data["type"].as_str().filter(|_| data.get("cmd").is_none());
        let (Some(kind @ ("state" | "function" | "runner" | "wheel")), Some(name), Some(stamp)) =
            (kind, data["name"].as_str(), data["_stamp"].as_str())
        else {
            return;
        };
        let Some(notebook) = self.orchestration_of(jid).filter(|it| !it.has_file()) else { return };
        let row = StepRow {
            // The same on every gateway that hears it.
            step: cut(stamp),
            id: cut(name),
            sls: None,
            function: format!("salt.{kind}"),
            state: StepState::Running,
            changed: false,
            run_number: None,
            total: None,
            guessed: true,
            started_at: Some(store::now()),
            ended_at: None,
        };
        let step = row.step.clone();
        if notebook.add_guessed_step(row)
            && text_bytes(data) <= LARGEST_CALL
            && let Some(call) = StepCall::of_event(data)
        {
            let expected = &mut self.guesses.lock().expected;
            expected.truncate(MAX_EXPECTED - 1);
            let parent = notebook.jid.clone();
            expected.push_front(Expected { parent, step, call, since: Instant::now() });
        }
    }

    /// The orchestration that fires its steps under this jid. Those nested in it use the same.
    fn orchestration_of(&self, jid: &str) -> Option<Arc<Notebook>> {
        let running = self.owners.lineage.notebooks(|notebook| notebook.announces_steps);
        let is_named = |it: &&Arc<Notebook>| {
            it.jid.as_str() == jid || it.orchestration_jid.get().is_some_and(|own| own == jid)
        };
        if let Some(named) = running.iter().find(is_named) {
            return Some(Arc::clone(named));
        }
        // One that was given no jid, as by the reactor, makes one up as it starts.
        let made_at = Jid::parse(jid)?.time();
        let mut unnamed = running.into_iter().filter(|it| {
            let delay = Duration::try_from(it.jid.time().duration_until(made_at));
            it.orchestration_jid.get().is_none()
                && !it.has_file()
                && delay.is_ok_and(|delay| delay < START_WAIT)
        });
        let only = unnamed.next().filter(|_| unnamed.next().is_none())?;
        only.orchestration_jid.get_or_init(|| jid.into());
        Some(only)
    }
}
