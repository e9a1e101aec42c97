//! The types that every other module shares: calls, targets, jids and arguments.

mod arguments;
mod batch_size;
mod call_spec;
mod compound;
pub(crate) mod cursor;
mod data_word;
#[cfg(any(test, fuzzing))]
pub(crate) mod invariants;
mod jid;
mod job_kind;
mod job_part;
mod job_spec;
mod master_name;
mod notice;
mod origin;
mod outcome;
mod owner;
mod page;
mod retention_class;
mod returned;
mod rollout_check;
mod rollout_minion;
mod rollout_plan;
pub(crate) mod secrets;
mod shell_words;
mod signature;
mod state_function;
mod state_run;
pub(crate) mod status;
mod step;
mod target;
mod task_run;
mod trace;

use std::time::Duration;

pub(crate) use arguments::{Arguments, KEYWORD_MARK, typed};
pub(crate) use batch_size::BatchSize;
pub(crate) use call_spec::{CallSpec, CallSpecError};
pub(crate) use compound::{Bank, DataTest, Matcher, Nodegroups, Style};
pub(crate) use data_word::DataWord;
pub(crate) use jid::Jid;
pub(crate) use job_part::{JobPart, PartState};
pub(crate) use job_spec::JobSpec;
pub(crate) use master_name::MasterName;
pub(crate) use notice::{Alert, Notice, NoticeKind, NoticeTopic};
pub(crate) use origin::{Actor, Credential, Origin, sender_of};
pub(crate) use outcome::{
    FORGED_RETURN, NOTHING_YET, OTHER_MASTERS, SYNDIC_WENT_SILENT, TASK_MASTERS, is_job_ok,
};
pub(crate) use owner::{Owner, SavedLogin};
pub(crate) use page::Page;
pub(crate) use retention_class::RetentionClass;
pub(crate) use returned::{AnswerWriter, Lazy, ReadError, Returned, Syntax, weight_of};
pub(crate) use rollout_check::CheckSpec;
pub(crate) use rollout_minion::{MinionProgress, RetryNeed};
pub(crate) use rollout_plan::{PlanFields, RolloutPlan, Stages, StoredPlan, check_timeout};
pub(crate) use saltgate_api::Map;
pub(crate) use saltgate_api::jobs::{JobKind, Source};
pub(crate) use saltgate_api::results::{Counts, Outcome, Progress, StateCounts};
pub(crate) use saltgate_api::rollout_plans::{CheckState, Failure};
pub(crate) use saltgate_api::rollouts::RolloutState;
use serde_json::Value;
pub(crate) use shell_words::split_words;
pub(crate) use signature::Signature;
pub(crate) use state_function::{StateFunction, TEST, runs_states};
pub(crate) use state_run::{
    STATE_EVENTS, STATE_KEY_SEPARATOR, StateResult, StateRun, comment_without_name,
};
pub(crate) use step::{
    LinkEvidence, ORCHESTRATION_JID, ParentLink, StepState, is_orchestration,
    takes_orchestration_jid,
};
pub(crate) use target::{Target, TargetError, TargetType};
pub(crate) use task_run::{SecretArguments, TaskPart, TaskRun, fingerprint};
pub(crate) use trace::TraceContext;

use crate::python;

/// The longest wait that a caller or a setting may ask for; past it, sums of times overflow.
const LONGEST_WAIT: Duration = Duration::from_secs(10 * 365 * 86_400);

/// The longest minion id in bytes, since ids are used as file names.
pub(crate) const LONGEST_ID: usize = 255;

/// A number of seconds, which may be spelled as text.
pub(crate) fn seconds(value: &Value) -> Option<Duration> {
    let number = value.as_f64().or_else(|| value.as_str()?.trim().parse().ok())?;
    (number >= 0.0).then(|| Duration::from_secs_f64(number.min(LONGEST_WAIT.as_secs_f64())))
}

/// A yes or no. Text is read for its meaning, since a form can send nothing else.
pub(crate) fn flag(value: &Value) -> bool {
    value.as_str().map_or_else(|| python::truthy(value), |text| python::truthy(&typed(text)))
}

/// The items of a list, or a single value as a list of one.
pub(crate) fn as_list(value: &Value) -> &[Value] {
    value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice)
}

/// Whether `name` can stand as one file name: Salt names files after minions.
pub(crate) fn is_file_name(name: &str) -> bool {
    !matches!(name, "" | "." | "..") && !name.contains(['/', '\\', '\0'])
}

/// Whether it can name a task or an input. No such character is special in a rule's pattern or a URL.
pub(crate) fn is_name(text: &str) -> bool {
    (1..=64).contains(&text.len())
        && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-".contains(&byte))
}

/// Who a person is: the same name under another back end is somebody else.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Identity {
    pub eauth: String,
    pub name: String,
}

/// One function of a minion job, with its arguments as they go on the wire.
#[derive(Clone, Debug)]
pub(crate) struct Invocation {
    pub function: String,
    pub arg: Vec<Value>,
}

/// What a minion job runs. A list, even of one, is answered with a map by function.
#[derive(Clone, Debug)]
pub(crate) enum Work {
    One(Invocation),
    List(Vec<Invocation>),
}

impl Work {
    pub fn one(function: &str, arg: Vec<Value>) -> Self {
        Self::One(Invocation { function: function.into(), arg })
    }

    /// Reads the `fun` and `arg` fields of a load or an event.
    pub fn from_wire(fun: &Value, arg: &Value) -> Option<Self> {
        let invocation = |fun: &Value, arg: &Value| {
            let arg = arg.as_array().cloned().unwrap_or_default();
            Some(Invocation { function: fun.as_str()?.into(), arg })
        };
        match fun.as_array() {
            None => invocation(fun, arg).map(Self::One),
            Some(funs) if funs.is_empty() => None,
            Some(funs) => (funs.iter().enumerate())
                .map(|(index, fun)| invocation(fun, &arg[index]))
                .collect::<Option<_>>()
                .map(Self::List),
        }
    }

    /// The `fun` and `arg` fields of a load.
    pub fn to_wire(&self) -> (Value, Value) {
        match self {
            Self::One(one) => (one.function.clone().into(), one.arg.clone().into()),
            Self::List(list) => (
                list.iter().map(|one| one.function.clone()).collect(),
                list.iter().map(|one| one.arg.clone()).collect(),
            ),
        }
    }

    pub fn invocations(&self) -> &[Invocation] {
        match self {
            Self::One(one) => std::slice::from_ref(one),
            Self::List(list) => list,
        }
    }
}

/// Fields of a caller's that go to the master as they are, beside the call itself.
pub(crate) const JOB_OPTIONS: [&str; 5] =
    ["metadata", "ret_config", "ret_kwargs", "module_executors", "executor_opts"];

/// A job for minions.
#[derive(Clone, Debug)]
pub(crate) struct MinionCall {
    pub target: Target,
    pub work: Work,
    /// Returners, joined by commas.
    pub returners: String,
    /// Keys from [`JOB_OPTIONS`], and `nocache`, `start_event` and `master_id`.
    pub options: Map,
    pub jid: Option<Jid>,
    /// How long minions may be silent before they are asked why.
    pub timeout: Option<Duration>,
    /// How long they then have to answer.
    pub gather_timeout: Option<Duration>,
    /// Set if a task made it. It is then decided by that task's rule, and not by its function.
    pub task: Option<Box<TaskRun>>,
}

impl MinionCall {
    pub fn new(target: Target, work: Work) -> Self {
        Self {
            target,
            work,
            returners: String::new(),
            options: Map::new(),
            jid: None,
            timeout: None,
            gather_timeout: None,
            task: None,
        }
    }
}

/// The two families of functions that run on the master.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize)]
pub(crate) enum Family {
    Runner,
    Wheel,
}

impl Family {
    pub fn name(self) -> &'static str {
        match self {
            Self::Runner => "runner",
            Self::Wheel => "wheel",
        }
    }

    /// The tag under which a call's events are fired.
    pub fn tag(self, jid: &str) -> String {
        match self {
            Self::Runner => format!("salt/run/{jid}"),
            Self::Wheel => format!("salt/wheel/{jid}"),
        }
    }

    /// Splits a name as events and the job cache spell it, such as `runner.jobs.active`.
    pub fn split(qualified: &str) -> Option<(Self, &str)> {
        match qualified.split_once('.')? {
            ("runner", function) if function.contains('.') => Some((Self::Runner, function)),
            ("wheel", function) if function.contains('.') => Some((Self::Wheel, function)),
            _ => None,
        }
    }
}

/// A runner or wheel call.
#[derive(Clone, Debug)]
pub(crate) struct FunctionCall {
    pub family: Family,
    pub function: String,
    pub arguments: Arguments,
    /// As in [`MinionCall`].
    pub task: Option<Box<TaskRun>>,
}

impl FunctionCall {
    pub fn new(family: Family, function: &str, keywords: Map) -> Self {
        let arguments = Arguments { positional: Vec::new(), keywords };
        Self { family, function: function.into(), arguments, task: None }
    }

    pub fn qualified_name(&self) -> String {
        format!("{}.{}", self.family.name(), self.function)
    }
}

/// A call over salt-ssh.
#[derive(Clone, Debug)]
pub(crate) struct SshCall {
    pub target: Target,
    pub invocation: Invocation,
    pub raw_shell: bool,
    pub timeout: Option<Duration>,
    /// `roster`, `roster_file` and `ssh_*`: they choose hosts, keys and commands on the master.
    pub options: Map,
}
