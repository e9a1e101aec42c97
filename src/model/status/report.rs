//! Reads a state run's call together with its return, and says what the run means.

use serde_json::{Value, json};

use super::digest::{NotableState, StateChange, StateDigest, StateKind, StateText};
use super::verdict::{Mode, StateSet, Verdict};
use super::{StateKey, short_digest};
use crate::model::secrets::has_mask;
use crate::model::state_run::StateResult;
use crate::model::{
    Arguments, Invocation, JobKind, JobSpec, Map, StateFunction, StateRun, Work, as_list,
    runs_states,
};
use crate::python;

/// These make a run leave states out, or take them from elsewhere.
const NARROWING: [&str; 5] = ["exclude", "whitelist", "pillarenv", "localconfig", "cache"];
/// How the answers begin that say nothing of the minion's states: it was busy, the run was
/// disabled, or the call itself was wrong.
const REFUSALS: [&str; 6] = [
    "The function \"",
    "The state file \"",
    "Passed invalid arguments to ",
    "ERROR executing '",
    "Invalid function passed",
    "'state.",
];
/// Of a list of functions, only so many count.
const MOST_PARTS: usize = 8;

/// What one state function of a job did on one minion.
#[derive(Clone, Debug)]
pub(crate) struct RunReport {
    pub verdict: Verdict,
    pub states: Vec<NotableState>,
}

/// A minion's return, in the cheapest form at hand.
pub(crate) enum Returns<'a> {
    Digest(&'a StateDigest),
    Value(&'a Value),
}

/// One call of a function that runs states.
struct StateCall {
    function: String,
    /// By name, the positional ones too.
    arguments: Map,
    /// Whether the arguments are unknown, or a mask may hide which states they choose.
    has_unknown_arguments: bool,
    is_scheduled: bool,
    /// `None` leaves it to the minion's config.
    asks_for_test: Option<bool>,
    honours_mock: bool,
}

impl StateCall {
    fn new(function: &str, arguments: Arguments, spec: &JobSpec) -> Option<Self> {
        let known = StateFunction::named(JobKind::Minion, function)?;
        let asks_for_test = known.asks_for_test(&arguments);
        let Arguments { positional, mut keywords } = arguments;
        let has_unknown_arguments =
            !spec.has_arguments() || positional.first().is_some_and(has_mask);
        if !has_unknown_arguments {
            keywords.extend(known.parameters.iter().map(|name| (*name).to_owned()).zip(positional));
        }
        let is_scheduled = spec.schedule().is_some();
        Some(Self {
            function: function.into(),
            arguments: keywords,
            has_unknown_arguments,
            is_scheduled,
            asks_for_test,
            honours_mock: known.honours_mock,
        })
    }

    fn given(&self, name: &str) -> Option<&Value> {
        self.arguments.get(name).filter(|value| python::truthy(value))
    }

    fn text(&self, name: &str) -> String {
        let items = self.given(name).map_or(&[][..], as_list);
        items.iter().map(python::text).collect::<Vec<_>>().join(",")
    }

    fn is_highstate(&self) -> bool {
        match self.function.as_str() {
            "state.highstate" => true,
            "state.apply" | "state.test" => {
                !self.has_unknown_arguments && self.given("mods").is_none()
            }
            _ => false,
        }
    }

    /// Empty for `base`.
    fn saltenv(&self) -> String {
        Some(self.text("saltenv")).filter(|name| name != "base").unwrap_or_default()
    }

    fn is_whole(&self) -> bool {
        self.is_highstate()
            && !self.has_unknown_arguments
            && self.saltenv().is_empty()
            && NARROWING.iter().all(|name| self.given(name).is_none())
    }

    /// The files that it renders, for a function that runs states from files.
    fn files(&self) -> Option<String> {
        match self.function.as_str() {
            _ if self.is_highstate() => Some("highstate".into()),
            _ if self.has_unknown_arguments => None,
            "state.apply" | "state.test" | "state.sls" | "state.sls_id" => Some(self.text("mods")),
            "state.top" => Some(self.text("topfn")),
            _ => None,
        }
    }

    fn selection(&self) -> Option<i64> {
        // An SLS often loops over inline pillar, so two such runs need not have the same states.
        if self.has_unknown_arguments || (self.given("pillar").is_some() && !self.is_highstate()) {
            return None;
        }
        let mut parts = vec![self.files()?, self.saltenv(), self.text("id_")];
        parts.extend(NARROWING.map(|name| self.text(name)));
        Some(short_digest(&Vec::from_iter(parts.iter().map(String::as_str))))
    }

    fn subject(&self) -> String {
        self.files().unwrap_or_else(|| self.function.clone())
    }

    fn stand_in_key(&self, kind: StateKind) -> StateKey {
        let kind = if kind == StateKind::RenderError { "render error" } else { "unlisted" };
        short_digest(&[kind, &self.subject(), &self.saltenv()])
    }

    fn stand_in(&self, kind: StateKind, result: StateResult, comment: &Value) -> NotableState {
        NotableState {
            key: self.stand_in_key(kind),
            result,
            by_requisite: false,
            text: Some(StateText::placeholder(kind, &self.function, &self.subject(), comment)),
            change: None,
        }
    }

    fn report(&self, returns: &Returns) -> Option<RunReport> {
        if self.given("mock").is_some() && self.honours_mock {
            return None;
        }
        match returns {
            Returns::Digest(digest) => self.of_states(digest),
            // An SLS without states, or a terse return in which nothing changed.
            Returns::Value(Value::Object(states)) if states.is_empty() => {
                self.of_states(&StateDigest::default())
            }
            Returns::Value(errors @ (Value::Array(_) | Value::String(_))) => self.of_errors(errors),
            Returns::Value(value) => self.of_states(&StateDigest::of(&StateRun::parse(value)?)),
        }
    }

    /// Whether someone has only named an SLS that does not exist. That says nothing of the minion,
    /// and no run of that SLS could ever clear it.
    fn is_mistyped(&self, errors: &Value) -> bool {
        let names = self.text("mods");
        let is_of_a_name = |error: &Value| {
            let rest = error.as_str().and_then(|it| it.strip_prefix("No matching sls found for '"));
            let name = rest.and_then(|rest| rest.split('\'').next());
            names.split(',').any(|given| Some(given.trim()) == name)
        };
        !self.is_scheduled && as_list(errors).iter().all(is_of_a_name)
    }

    fn of_errors(&self, errors: &Value) -> Option<RunReport> {
        let first = python::text(as_list(errors).first()?);
        if REFUSALS.iter().any(|start| first.starts_with(start)) || self.is_mistyped(errors) {
            return None;
        }
        let error = self.stand_in(StateKind::RenderError, StateResult::Failed, errors);
        let verdict = Verdict {
            mode: if self.asks_for_test == Some(true) { Mode::Dry } else { Mode::Real },
            highstate: self.is_highstate(),
            scheduled: self.is_scheduled,
            failed: vec![error.key],
            ran: StateSet::from_iter([error.key]),
            ..Verdict::default()
        };
        Some(RunReport { verdict, states: vec![error] })
    }

    fn of_states(&self, digest: &StateDigest) -> Option<RunReport> {
        if digest.is_mocked {
            return None;
        }
        let counts = digest.counts;
        let mode = match self.asks_for_test {
            Some(true) => Mode::Dry,
            None if counts.would_change > 0 && counts.changed == 0 => Mode::PresumedDry,
            _ => Mode::Real,
        };
        let mut states = digest.notable.clone();
        if mode != Mode::Real {
            states.retain(|state| state.result != StateResult::Changed);
        }
        if mode == Mode::Dry {
            states.iter_mut().for_each(|state| state.change = None);
        }
        for (result, count) in [
            (StateResult::Failed, counts.failed),
            (StateResult::WouldChange, counts.would_change),
            (StateResult::Changed, if mode == Mode::Real { counts.changed } else { 0 }),
        ] {
            let listed = states.iter().filter(|state| state.result == result).count();
            if let unlisted @ 1.. = (count as usize).saturating_sub(listed) {
                let comment = json!(format!("{unlisted} states are not listed."));
                states.push(self.stand_in(StateKind::Unlisted, result, &comment));
            }
        }
        let keys = |result| {
            let alike = states.iter().filter(|state| state.result == result);
            let mut keys: Vec<_> = alike.map(|state| state.key).collect();
            keys.sort_unstable();
            keys.dedup();
            keys
        };
        // Salt ignores `failhard` in a dry run.
        let may_have_stopped = digest.has_last_failed && mode != Mode::Dry;
        let whole = self.is_whole() && !may_have_stopped;
        let mut ran = StateSet::default();
        if !whole {
            ran = digest.ran.clone();
            ran.insert(self.stand_in_key(StateKind::RenderError));
        }
        let verdict = Verdict {
            mode,
            highstate: self.is_highstate(),
            scheduled: self.is_scheduled,
            whole,
            selection: self.selection(),
            last: digest.last,
            may_have_stopped,
            failed: keys(StateResult::Failed),
            drifted: keys(StateResult::WouldChange),
            changed: keys(StateResult::Changed),
            ran,
        };
        Some(RunReport { verdict, states })
    }
}

impl JobSpec {
    /// Whether its returns can bear on a minion's status.
    pub fn bears_on_status(&self) -> bool {
        self.kind == JobKind::Minion
            && as_list(&self.call.function).iter().filter_map(Value::as_str).any(runs_states)
    }
}

impl RunReport {
    /// One for each function of the job that gave a verdict.
    pub fn all_of(spec: &JobSpec, returns: &Returns) -> Vec<Self> {
        if let Some(function) = spec.call.function.as_str() {
            let call = StateCall::new(function, spec.arguments(), spec);
            return Vec::from_iter(call.and_then(|call| call.report(returns)));
        }
        let work = Work::from_wire(&spec.call.function, &spec.call.arguments);
        let (Some(Work::List(list)), Returns::Value(values)) = (work, returns) else {
            return Vec::new();
        };
        let report = |(index, Invocation { function, arg }): (usize, &Invocation)| {
            // By name, only the last call of a function keeps its return.
            let is_last = || list[index + 1..].iter().all(|it| it.function != *function);
            let call = StateCall::new(function, Arguments::as_minion_reads(arg), spec)?;
            let value = values.get(index).or_else(|| values.get(function).filter(|_| is_last()))?;
            call.report(&Returns::Value(value))
        };
        list.iter().enumerate().filter_map(report).take(MOST_PARTS).collect()
    }

    /// For a return that may not be stored. Which states failed or changed is still known.
    pub fn drop_text(&mut self) {
        for state in &mut self.states {
            state.text = None;
            state.change = state.change.take().map(|_| StateChange::default());
        }
    }
}
