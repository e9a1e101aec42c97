//! The secrets of one job: those in its arguments, and whether its returns hold any.

use serde_json::Value;

use super::{ArgumentPlace, functions, secret_arguments};
use crate::config::MaskSettings;
use crate::model::secrets::MASK;
use crate::model::{Arguments, Family, KEYWORD_MARK, Map, as_list};
use crate::python;

/// With more secrets than this, a return is not searched for them, and counts as secret.
const MOST_SOUGHT: usize = 32;
/// A shorter secret is found only as a whole value, since it is part of any text by chance.
const SHORTEST_INSIDE: usize = 4;

#[derive(Default)]
pub(crate) struct CallSecrets {
    /// The arguments with their secrets masked. `None` if they hold none.
    pub masked_arguments: Option<Value>,
    returns_secret: bool,
    /// Whether a return may repeat the arguments, as that of `grains.setval` does.
    may_echo: bool,
    /// The masked values, to look for in returns.
    sought: Vec<String>,
    /// Whether it returns other jobs with their arguments, as `saltutil.find_job` does.
    lists_jobs: bool,
    /// Whether it is an orchestration, whose result holds what its steps returned.
    has_steps: bool,
}

impl CallSecrets {
    /// From `fun`, and `arg` or `fun_args`, as an event or a load has them.
    pub fn of(settings: &MaskSettings, fun: &Value, arg: &Value) -> Self {
        let mut secrets = Self::default();
        let Some(funs) = fun.as_array() else {
            secrets.masked_arguments = secrets.add(settings, fun, arg);
            return secrets;
        };
        for (index, each) in as_list(arg).iter().enumerate() {
            if let Some(masked) = secrets.add(settings, &fun[index], each) {
                let all = secrets.masked_arguments.get_or_insert_with(|| as_list(arg).into());
                all[index] = masked;
            }
        }
        for fun in funs.iter().skip(as_list(arg).len()) {
            secrets.add(settings, fun, &Value::Null);
        }
        secrets
    }

    /// For arguments that are masked already: any return may repeat what they held.
    pub fn with_unknown_arguments(self) -> Self {
        Self { returns_secret: self.returns_secret || self.may_echo, ..self }
    }

    /// Whether no return of the job can hold a secret that is known.
    pub fn has_open_returns(&self) -> bool {
        !self.returns_secret && !self.lists_jobs && !self.has_steps && self.sought.is_empty()
    }

    /// Whether this return, or this part of one, holds a secret that is known.
    pub fn is_in(&self, settings: &MaskSettings, value: &Value) -> bool {
        self.returns_secret
            || (self.lists_jobs && has_job_with_secret(settings, value))
            || (self.has_steps && has_secret_step(settings, value))
            || (!self.sought.is_empty() && repeats(value, &self.sought))
    }

    /// Whether a check's `expect` would be a secret as its return, or as an argument.
    pub fn is_expected(&self, settings: &MaskSettings, expect: &Value) -> bool {
        let alone = std::slice::from_ref(expect);
        self.is_in(settings, expect)
            || !secret_arguments(settings, "", alone, &Map::new()).is_empty()
    }

    /// About the bytes that it holds.
    pub fn weight(&self) -> usize {
        size_of::<Self>() + self.sought.iter().map(String::len).sum::<usize>()
    }

    /// Takes in one function, and gives its masked arguments if they hold a secret.
    fn add(&mut self, settings: &MaskSettings, fun: &Value, arg: &Value) -> Option<Value> {
        let without_inputs = settings.task_secrets.masked(fun, arg);
        if let Some(masked) = &without_inputs {
            // Also in a state run's return: unlike inline pillar, this is declared to be secret.
            masked_texts(arg, masked, &mut self.sought);
        }
        let masked = self.add_by_rules(settings, fun, without_inputs.as_ref().unwrap_or(arg));
        if self.sought.len() > MOST_SOUGHT {
            self.sought.clear();
            self.returns_secret = true;
        }
        masked.or(without_inputs)
    }

    fn add_by_rules(&mut self, settings: &MaskSettings, fun: &Value, arg: &Value) -> Option<Value> {
        let name = fun.as_str().unwrap_or_default();
        let on_master = Family::split(name).map(|(_, function)| function);
        let function = on_master.unwrap_or(name).to_lowercase();
        let mut arguments = read(&function, arg);
        self.returns_secret |= functions::returns_secret(settings, &function, &arguments);
        self.lists_jobs |= functions::lists_jobs(&function);
        self.has_steps |= on_master.is_some() && function.starts_with("state.");
        let may_echo = !functions::runs_state_files(&function);
        self.may_echo |= may_echo;
        if arguments == Arguments::default() {
            return None;
        }
        let found =
            secret_arguments(settings, &function, &arguments.positional, &arguments.keywords);
        if found.is_empty() {
            return None;
        }
        for secret in found {
            let argument = match &secret.place {
                ArgumentPlace::Positional(index) => &mut arguments.positional[*index],
                ArgumentPlace::Keyword(name) => &mut arguments.keywords[name],
            };
            if may_echo {
                masked_texts(argument, &secret.masked, &mut self.sought);
            }
            *argument = secret.masked;
        }
        // Those keywords repeat the arguments.
        let arguments = arguments.without_job_data();
        Some(if on_master.is_some() {
            arguments.to_fun_args()
        } else {
            arguments.into_wire().into()
        })
    }
}

/// Finds the keywords in every form: as text, marked, or last and unmarked as in `fun_args`.
fn read(function: &str, arg: &Value) -> Arguments {
    let list = if arg.is_null() { &[] } else { as_list(arg) };
    match list {
        [rest @ .., Value::Object(last)]
            if !last.contains_key(KEYWORD_MARK)
                && functions::pillar_position(function) != Some(rest.len()) =>
        {
            let mut arguments = Arguments::as_minion_reads(rest);
            arguments.keywords.extend(last.clone());
            arguments
        }
        _ => Arguments::as_minion_reads(list),
    }
}

/// Collects the texts of `whole` that `masked` lacks.
fn masked_texts(whole: &Value, masked: &Value, found: &mut Vec<String>) {
    let mask = Value::from(MASK);
    match (whole, masked) {
        _ if whole == masked => {}
        (Value::String(whole), Value::String(masked)) => {
            let texts = between(whole, masked).into_iter().map(|it| it.trim_matches(['"', '\'']));
            found.extend(texts.filter(|text| !text.is_empty()).map(String::from));
        }
        (Value::Number(_), _) => found.push(whole.to_string()),
        (Value::Array(items), _) => (items.iter().enumerate()).for_each(|(index, item)| {
            masked_texts(item, masked.get(index).unwrap_or(&mask), found)
        }),
        (Value::Object(fields), _) => (fields.iter()).for_each(|(name, field)| {
            masked_texts(field, masked.get(name).unwrap_or(&mask), found)
        }),
        _ => {}
    }
}

/// The parts of `whole` that stand where `masked` has its masks.
fn between<'a>(whole: &'a str, masked: &str) -> Vec<&'a str> {
    let kept: Vec<_> = masked.split(MASK).collect();
    let [first, middle @ .., last] = &kept[..] else { return vec![whole] };
    let mut rest = whole.strip_prefix(first).and_then(|it| it.strip_suffix(last)).unwrap_or(whole);
    let mut parts = Vec::new();
    for text in middle {
        if let Some((part, after)) = rest.split_once(text) {
            parts.push(part);
            rest = after;
        }
    }
    parts.push(rest);
    parts
}

fn repeats(value: &Value, secrets: &[String]) -> bool {
    let has_one = |text: &str| {
        secrets.iter().any(|it| text == it || (it.len() >= SHORTEST_INSIDE && text.contains(it)))
    };
    match value {
        Value::Array(items) => items.iter().any(|item| repeats(item, secrets)),
        Value::Object(fields) => {
            fields.iter().any(|(name, field)| has_one(name) || repeats(field, secrets))
        }
        Value::String(_) | Value::Number(_) => has_one(&python::text(value)),
        Value::Null | Value::Bool(_) => false,
    }
}

fn has_job_with_secret(settings: &MaskSettings, value: &Value) -> bool {
    match value {
        Value::Object(job) if job.contains_key("fun") => ["arg", "fun_args"].iter().any(|field| {
            let secrets = CallSecrets::of(settings, &value["fun"], &value[field]);
            secrets.masked_arguments.is_some()
                || (secrets.returns_secret && job.contains_key("return"))
        }),
        Value::Object(fields) => fields.values().any(|it| has_job_with_secret(settings, it)),
        Value::Array(items) => items.iter().any(|it| has_job_with_secret(settings, it)),
        _ => false,
    }
}

/// A `salt.function`, `salt.runner` or `salt.wheel` step is named after its function.
fn has_secret_step(settings: &MaskSettings, value: &Value) -> bool {
    let is_secret = |name: &str| functions::returns_secret(settings, name, &Arguments::default());
    let has_result = ["ret", "return"].iter().any(|field| value["changes"].get(field).is_some());
    (has_result && value["name"].as_str().is_some_and(is_secret))
        || value.as_object().into_iter().flatten().any(|(_, it)| has_secret_step(settings, it))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::config::tests::config_with;

    fn cases(list: &Value) -> impl Iterator<Item = &Value> {
        list.as_array().unwrap().iter()
    }

    #[test]
    fn a_secret_is_masked_in_every_form_of_arguments() {
        let config = config_with(&json!({}));
        let pillar = json!({"app": {"any": "SECRET"}});
        let calls = json!([
            ["state.apply", ["open", {"__kwarg__": true, "pillar": pillar}]],
            ["state.apply", ["open", {"pillar": pillar}]],
            ["state.apply", ["open", "pillar={app: {any: SECRET, other: SECRET}}"]],
            ["state.apply", ["open", "pillar={\"a\": \"SECRET\",\n \"b\": \"SECRET\"}"]],
            ["runner.state.orchestrate", ["open", {"pillar": pillar}]],
            ["runner.state.orchestrate", ["open", "base", false, null, pillar, {}]],
            ["runner.state.orch", ["open", "base", false, null, pillar]],
            ["runner.salt.execute", ["open", "state.apply", {"kwarg": {"pillar": pillar}}]],
            ["shadow.set_password", ["open", "SECRET", {"__pub_arg": ["open", "SECRET"]}]],
            ["cmd.run", ["open; mysql -pSECRET"]],
            [["test.echo", "grains.setval"], [["open"], ["db_password", "SECRET"]]],
        ]);
        for call in cases(&calls) {
            let masked = CallSecrets::of(&config.own.masks, &call[0], &call[1]).masked_arguments;
            let text = masked.unwrap_or(call[1].clone()).to_string();
            assert!(text.contains("open") && !text.contains("SECRET"), "{call}: {text}");
        }
        let open = json!([
            ["state.apply", ["app", "test=True", {"__kwarg__": true, "pillar": null}]],
            ["state.apply", "VALUE_TRIMMED"],
            ["test.ping", null],
            [["test.ping", "test.echo"], [[], ["a"]]],
        ]);
        for call in cases(&open) {
            let secrets = CallSecrets::of(&config.own.masks, &call[0], &call[1]);
            assert!(secrets.masked_arguments.is_none() && secrets.has_open_returns(), "{call}");
        }
    }

    #[test]
    fn a_return_is_secret_by_its_function_or_by_what_it_repeats() {
        let config = config_with(&json!({"saltgate": {"secret_functions": ["Site.*"]}}));
        let inline = json!(["app", "pillar={version: 1.2.3-rc}"]);
        let returns = json!([
            ["pillar.items", [], {}, true],
            ["runner.pillar.show_pillar", ["web1"], {}, true],
            ["runner.jobs.lookup_jid", ["1"], {}, true],
            ["shadow.gen_password", ["x"], "hash", true],
            ["site.fetch", [], 1, true],
            [["test.ping", "sdb.get"], [], {}, true],
            ["runner.salt.execute", ["*", "pillar.items"], {}, true],
            ["saltutil.runner", [{"__kwarg__": true, "name": "sdb.get"}], {}, true],
            ["cmd.run", ["salt-call --local pillar.get a"], "", true],
            ["cmd.run", ["salt-call pillar.items|jq"], "", true],
            ["runner.state.orch", [], {"m": {"k": {"name": "sdb.get", "changes": {"return": 1}}}}, true],
            ["runner.state.orch", [], {"m": {"k": {"name": "cmd.run", "changes": {"ret": 1}}}}, false],
            ["sys.doc", ["pillar.items"], "text", false],
            ["saltutil.refresh_pillar", [], true, false],
            ["grains.setval", ["db_password", "hunter2"], {"db_password": "hunter2"}, true],
            ["grains.setval", ["db_pin_secret", 12], {"db_pin_secret": 12}, true],
            ["cmd.run", ["mysql -p'hunter2' -e x"], "sh: mysql -phunter2: not found", true],
            ["cmd.run", ["a --token one1 && b --token two2 c"], "two2", true],
            ["cmd.run", ["mysql -phunter2 -e x"], "3 rows", false],
            ["cmd.run", ["a", {"env": {"N": "1"}}], "1 row", false],
            ["state.single", ["cmd.run", "mysql -phunter2"], {"cmd_|-mysql -phunter2": {}}, true],
            ["state.apply", inline, {"comment": "1.2.3-rc"}, false],
            ["saltutil.find_job", ["1"], {"fun": "state.apply", "arg": inline}, true],
            [["saltutil.running"], [[]], {"a": [{"fun": "state.apply", "arg": inline}]}, true],
            ["saltutil.find_job", ["1"], {"fun": "pillar.items", "arg": []}, false],
        ]);
        for case in cases(&returns) {
            let secrets = CallSecrets::of(&config.own.masks, &case[0], &case[1]);
            assert_eq!(secrets.is_in(&config.own.masks, &case[2]), case[3], "{case}");
        }
    }

    #[test]
    fn once_the_arguments_are_masked_only_a_state_run_has_open_returns() {
        let masks = &config_with(&json!({})).own.masks;
        for (function, is_open) in [("state.apply", true), ("grains.setval", false)] {
            let secrets = CallSecrets::of(masks, &function.into(), &json!([MASK]));
            assert_eq!(secrets.with_unknown_arguments().has_open_returns(), is_open);
        }
    }
}
