//! The functions that run states, and how a call asks one of them for a dry run.

use serde_json::Value;

use super::secrets::has_mask;
use super::{Arguments, JobKind, takes_orchestration_jid};
use crate::python;

/// The parameter that asks for a dry run.
pub(crate) const TEST: &str = "test";

/// What a function does with its `test` argument.
#[derive(Clone, Copy, PartialEq)]
enum Test {
    Honoured,
    /// Every run is a dry run.
    Forced,
    /// It takes the keyword, and really runs.
    Ignored,
    /// The states change nothing, but the function uses up the request that it runs.
    StatesOnly,
}

pub(crate) struct StateFunction {
    name: &'static str,
    /// Its leading parameters.
    pub parameters: &'static [&'static str],
    test: Test,
    /// The others ignore `mock`, and really run.
    pub honours_mock: bool,
}

const fn function(
    name: &'static str,
    parameters: &'static [&'static str],
    test: Test,
    honours_mock: bool,
) -> StateFunction {
    StateFunction { name, parameters, test, honours_mock }
}

static ON_MINIONS: [StateFunction; 12] = [
    function("state.apply", &["mods"], Test::Honoured, true),
    function("state.test", &["mods"], Test::Forced, true),
    function("state.highstate", &[TEST], Test::Honoured, true),
    function("state.sls", &["mods", TEST, "exclude"], Test::Honoured, true),
    function("state.sls_id", &["id_", "mods", TEST], Test::Honoured, false),
    function("state.top", &["topfn", TEST], Test::Honoured, false),
    function("state.single", &["fun", "name", TEST], Test::Honoured, false),
    function("state.high", &["data", TEST], Test::Honoured, false),
    function("state.template", &["tem"], Test::Ignored, false),
    function("state.template_str", &["tem"], Test::Ignored, false),
    function("state.pkg", &["pkg_path", "pkg_sum", "hash_type", TEST], Test::Honoured, false),
    function("state.run_request", &["name"], Test::StatesOnly, false),
];

/// `state.orchestrate_single` and `state.orchestrate_high` are left out: they ignore their `test`.
static ORCHESTRATE: StateFunction =
    function("state.orchestrate", &["mods", "saltenv", TEST], Test::Honoured, false);

/// Whether this function of a minion returns a state run, unlike `state.show_sls` for one.
pub(crate) fn runs_states(function: &str) -> bool {
    StateFunction::named(JobKind::Minion, function).is_some()
}

impl StateFunction {
    pub fn named(kind: JobKind, name: &str) -> Option<&'static Self> {
        match kind {
            JobKind::Minion => ON_MINIONS.iter().find(|function| function.name == name),
            JobKind::Runner => takes_orchestration_jid(name).then_some(&ORCHESTRATE),
            JobKind::Wheel => None,
        }
    }

    pub fn position_of(&self, parameter: &str) -> Option<usize> {
        self.parameters.iter().position(|name| *name == parameter)
    }

    /// The value that a call gives this parameter, by keyword or by position.
    pub fn argument<'a>(&self, parameter: &str, arguments: &'a Arguments) -> Option<&'a Value> {
        let by_position = || arguments.positional.get(self.position_of(parameter)?);
        arguments.keywords.get(parameter).or_else(by_position)
    }

    /// Whether a call with `test=True` changes nothing.
    pub fn has_dry_run(&self) -> bool {
        matches!(self.test, Test::Honoured | Test::Forced)
    }

    /// Whether the call asks for a dry run. `None` leaves it to the minion's config.
    pub fn asks_for_test(&self, arguments: &Arguments) -> Option<bool> {
        match (self.test, self.argument(TEST, arguments)) {
            (Test::Forced, _) => Some(true),
            (Test::Ignored, _) => None,
            (_, Some(unknown)) if has_mask(unknown) => None,
            (_, None | Some(Value::Null)) => (arguments.keywords.iter())
                .any(|(name, value)| name.eq_ignore_ascii_case(TEST) && is_true(value))
                .then_some(true),
            // To Salt anything else is a yes, even 0 and the text "False".
            (_, Some(value)) => Some(*value != false),
        }
    }
}

/// How Salt reads the other spellings of the keyword, such as `Test`.
fn is_true(value: &Value) -> bool {
    match value {
        Value::String(text) => match text.trim().parse::<i64>() {
            Ok(number) => number > 0,
            Err(_) => text.eq_ignore_ascii_case("true"),
        },
        Value::Number(number) => number.as_f64().is_some_and(|number| number >= 1.0),
        other => python::truthy(other),
    }
}
