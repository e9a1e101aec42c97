//! What a job ran, as its first event, its load in the job cache or a return tells it.

use serde_json::{Value, json};

use super::{
    Arguments, CallSpec, Family, FunctionCall, JobKind, KEYWORD_MARK, MinionCall, Nodegroups,
    ORCHESTRATION_JID, STATE_EVENTS, Source, StateFunction, Target, is_orchestration, runs_states,
    secrets,
};
use crate::python;

#[derive(Clone)]
pub(crate) struct JobSpec {
    pub kind: JobKind,
    pub call: CallSpec,
    /// Salt's `user` field, which is free text.
    pub user: String,
}

impl JobSpec {
    /// From a `new` event or a load, whose arguments are in `arg`, or a return, in `fun_args`.
    pub fn minion_job(fields: &Value) -> Self {
        let arguments = fields.get("arg").unwrap_or(&fields["fun_args"]);
        let mut call = CallSpec::new(fields["fun"].clone(), arguments.clone());
        call.target = fields["tgt"].clone();
        call.target_type = fields["tgt_type"].as_str().map(String::from);
        call.delimiter = fields["kwargs"]["delimiter"].as_str().map(String::from);
        // A job that its minion started is stored in the form of one that was published.
        if let Some(reported) = fields["fun_args"].as_array() {
            if let Some(name) = fields.get("schedule").filter(|name| !name.is_null()) {
                let arguments = Arguments::as_scheduler_reports(reported);
                call.arguments = arguments.without_job_data().into_wire().into();
                call.schedule = Some(python::text(name).into());
            } else if fields["tgt"].is_string() && fields["tgt"] == fields["id"] {
                // `salt-call` reports the words of its command line, which it typed for the function.
                call.arguments = Arguments::as_runner_reads(reported).into_wire().into();
            }
        }
        Self {
            kind: JobKind::Minion,
            call,
            user: fields["user"].as_str().unwrap_or_default().into(),
        }
    }

    pub fn of_call(call: &MinionCall, user: &str) -> Self {
        Self { kind: JobKind::Minion, call: CallSpec::for_history(call), user: user.into() }
    }

    /// A minion job of no particular user's.
    pub fn of_minion_spec(call: CallSpec) -> Self {
        Self { kind: JobKind::Minion, call, user: String::new() }
    }

    /// A runner or wheel call of our own, without its secrets.
    pub fn of_function_call(call: &FunctionCall, user: &str) -> Self {
        let mut fun_args = call.arguments.positional.clone();
        // Even without keywords, so that a final map among the positionals is not read as them.
        fun_args.push(call.arguments.keywords.clone().into());
        let mut record = json!({"fun": call.qualified_name(), "fun_args": fun_args});
        secrets::clean_function_record(&mut record);
        Self {
            kind: call.family.into(),
            call: CallSpec::new(record["fun"].take(), record["fun_args"].take()),
            user: user.into(),
        }
    }

    /// From the record of a runner or wheel call.
    pub fn function(record: &Value) -> Option<Self> {
        let (family, _) = Family::split(record["fun"].as_str()?)?;
        Some(Self {
            kind: family.into(),
            call: CallSpec::new(record["fun"].clone(), record["fun_args"].clone()),
            user: record["user"].as_str().unwrap_or_default().into(),
        })
    }

    /// Without `runner.` or `wheel.`; the functions of a list are joined by commas.
    pub fn function_name(&self) -> String {
        match (&self.call.function, self.kind) {
            (Value::Array(names), _) => {
                names.iter().map(python::text).collect::<Vec<_>>().join(",")
            }
            (Value::String(name), JobKind::Minion) => name.clone(),
            (name, _) => name.as_str().and_then(Family::split).map_or("", |(_, name)| name).into(),
        }
    }

    pub fn is_state_run(&self) -> bool {
        self.function_name().split(',').any(|function| function.starts_with("state."))
    }

    /// Positional and keyword arguments apart.
    pub fn arguments(&self) -> Arguments {
        let arg = self.call.arguments.as_array().map_or(&[][..], Vec::as_slice);
        let mut arguments = match self.kind {
            // To the scheduler, `name=value` is plain text.
            JobKind::Minion if self.schedule().is_some() => {
                let mut arguments = Arguments::as_checker_reads(arg);
                arguments.keywords.shift_remove(KEYWORD_MARK);
                arguments
            }
            JobKind::Minion => Arguments::as_minion_reads(arg),
            _ => Arguments::from_fun_args(arg),
        };
        if self.is_orchestration() {
            // Whoever runs it adds this, and it would be wrong for a second run.
            arguments.keywords.shift_remove(ORCHESTRATION_JID);
        }
        arguments.without_job_data()
    }

    /// False where the event that told of the job had none, or had them cut.
    pub fn has_arguments(&self) -> bool {
        self.call.arguments.is_array()
    }

    pub fn has_masked_arguments(&self) -> bool {
        secrets::has_mask(&self.call.arguments)
    }

    /// The name of the minion's schedule that started it.
    pub fn schedule(&self) -> Option<&str> {
        self.call.schedule.as_deref()
    }

    /// What the job's own fields show. They cannot show that a gateway or a runner started it.
    pub fn source(&self) -> Source {
        match self.user.as_str() {
            _ if self.schedule().is_some() => Source::Schedule,
            // The master gives a job that a minion reports that minion as its target, and no user.
            "" if self.kind == JobKind::Minion && self.call.target.is_string() => Source::SaltCall,
            "root" | "salt" => Source::Cli,
            user if user.starts_with("sudo_") => Source::Cli,
            _ => Source::Other,
        }
    }

    /// Whether its one function runs states on minions, unlike `state.show_sls` for one.
    pub fn runs_states(&self) -> bool {
        self.kind == JobKind::Minion && self.call.function.as_str().is_some_and(runs_states)
    }

    pub fn is_orchestration(&self) -> bool {
        self.kind == JobKind::Runner && is_orchestration(&self.function_name())
    }

    /// The jid under which an orchestration was told to fire the events of its steps.
    pub fn orchestration_jid(&self) -> Option<String> {
        let keywords = self.call.arguments.as_array()?.last()?;
        keywords[ORCHESTRATION_JID].as_str().map(String::from)
    }

    /// Whether the arguments ask a state run or an orchestration to change nothing.
    pub fn is_dry_run(&self) -> bool {
        let function = StateFunction::named(self.kind, &self.function_name());
        function.and_then(|function| function.asks_for_test(&self.arguments())) == Some(true)
    }

    /// Whether the arguments ask minions for an event after each state.
    pub fn asks_for_progress(&self) -> bool {
        self.runs_states()
            && self.arguments().keywords.get(STATE_EVENTS).is_some_and(python::truthy)
    }

    pub fn target(&self, groups: &Nodegroups) -> Option<Target> {
        self.call.parse_target(groups)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::Map;

    fn shown(spec: &JobSpec) -> Value {
        let call = CallSpec::from_json(&spec.call.to_json()).unwrap();
        let arguments = JobSpec { call, ..spec.clone() }.arguments();
        json!([arguments.positional, arguments.keywords])
    }

    #[test]
    fn keywords_are_found_however_a_job_reports_them() {
        let scheduled = json!({"schedule": "nightly", "id": "web1", "tgt": "web1"});
        let by_salt_call = json!({"id": "web1", "tgt": "web1"});
        let published = json!({"id": "web1"});
        let cases = json!([
            [scheduled, ["app", {"test": true}], [["app"], {"test": true}]],
            [scheduled, [{"test": true, "__kwarg__": true}], [[], {"test": true}]],
            [scheduled, [{"test": true, "__pub_jid": "1"}], [[], {"test": true}]],
            [scheduled, [{"a": 1}, {"test": true}], [[{"a": 1}], {"test": true}]],
            [scheduled, [{"a": 1}, {}], [[{"a": 1}], {}]],
            [scheduled, ["test=True", "1"], [["test=True", "1"], {}]],
            [by_salt_call, ["1", "{a: 1}", "test=True"], [[1, {"a": 1}], {"test": true}]],
            [published, ["1", {"a": 1}], [["1", {"a": 1}], {}]],
            [published, [{"test": true, "__kwarg__": true, "__pub_jid": "1"}], [[], {"test": true}]],
        ]);
        for case in cases.as_array().unwrap() {
            let mut fields = case[0].clone();
            fields["fun_args"] = case[1].clone();
            let spec = JobSpec::minion_job(&fields);
            assert_eq!(shown(&spec), case[2], "{case}");
            assert_eq!(spec.schedule(), fields["schedule"].as_str());
        }
    }

    #[test]
    fn a_jobs_own_fields_show_its_source() {
        let cases = json!([
            [{"id": "web1", "tgt": "web1", "fun_args": [], "schedule": "nightly"}, "schedule"],
            [{"id": "web1", "fun_args": [], "schedule": "with a returner"}, "schedule"],
            [{"id": "web1", "tgt": "web1", "fun_args": []}, "salt-call"],
            [{"tgt": "*", "user": "root"}, "cli"],
            [{"tgt": "*", "user": "sudo_ann"}, "cli"],
            [{"tgt": "*", "user": "ann"}, "other"],
            [{"id": "web1", "fun_args": []}, "other"],
        ]);
        for case in cases.as_array().unwrap() {
            assert_eq!(JobSpec::minion_job(&case[0]).source().name(), case[1], "{case}");
        }
    }

    #[test]
    fn a_dry_run_is_found_by_keyword_or_position() {
        let cases = json!([
            ["state.apply", ["app", "test=True"], true],
            ["state.apply", ["app", "test=False"], false],
            ["state.apply", [{"__kwarg__": true, "test": "False"}], true],
            ["state.apply", ["app"], false],
            ["state.apply", ["app", "Test=True"], true],
            ["state.apply", ["app", "Test='yes'"], false],
            ["state.template", ["a.sls", "test=True"], false],
            ["state.highstate", ["<redacted>"], false],
            ["state.test", [], true],
            ["state.highstate", [true], true],
            ["state.sls", ["app", true], true],
            ["state.sls", ["app", null, "excluded"], false],
            ["state.show_sls", ["app", "test=True"], false],
            ["pkg.install", ["test=True"], false],
            ["runner.state.orch", ["app", {"test": true}], true],
            ["runner.state.orchestrate_single", ["a.b", "c", {"test": true}], false],
        ]);
        for case in cases.as_array().unwrap() {
            let fields = json!({"fun": case[0], "fun_args": case[1]});
            let spec = JobSpec::function(&fields).unwrap_or_else(|| JobSpec::minion_job(&fields));
            assert_eq!(spec.is_dry_run(), case[2], "{case}");
        }
    }

    #[test]
    fn a_final_map_of_our_own_runner_stays_positional() {
        let arguments = Arguments { positional: vec![json!({"a": 1})], keywords: Map::new() };
        let call = FunctionCall::new(Family::Runner, "test.arg", Map::new());
        let call = FunctionCall { arguments, ..call };
        assert_eq!(shown(&JobSpec::of_function_call(&call, "ann")), json!([[{"a": 1}], {}]));
    }
}
