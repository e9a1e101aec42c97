//! No input changes a task's function, target, keywords or shape.
//!
//! The tasks take any text at all, so nothing rests on a careful pattern. Each call is read back as
//! its function would get it, and compared with one that is written out here.

use std::cell::Cell;

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::{Config, RngSeed, TestRunner};
use serde_json::{Value, json};

use crate::config::tests::config_with;
use crate::dispatch::{Submission, TaskCalls};
use crate::model::{Arguments, JobSpec};

const CASES: u32 = 600;
#[rustfmt::skip]
const WORDS: [&str; 30] = [
    "a", "app", "é", "1", "1.10", "no", "None", "test", "mock", "=", "==", "=True", ",", "\n", "\r",
    " ", "\0", "*", "{", "}", "[", "]", ": ", "'", "#", "__kwarg__", "$input", "{{ x }}", "/", "~1",
];

fn text() -> impl Strategy<Value = Value> {
    prop_oneof![
        4 => vec(select(&WORDS[..]), 0..4).prop_map(|words| Value::from(words.concat())),
        1 => any::<String>().prop_map(Value::from),
    ]
}

fn any_json() -> impl Strategy<Value = Value> {
    let scalar = prop_oneof![
        text(),
        Just(Value::Null),
        any::<bool>().prop_map(Value::from),
        any::<f32>().prop_map(Value::from),
        Just(json!({"__kwarg__": true, "test": false})),
        Just(json!({"$input": "secret"})),
        Just(json!(vec!["a"; 101])),
    ];
    scalar.prop_recursive(2, 6, 3, |inner| {
        prop_oneof![
            vec(inner.clone(), 0..3).prop_map(Value::from),
            (select(&WORDS[..]), inner).prop_map(|(key, value)| json!({key: value})),
        ]
    })
}

/// Mostly a value of the input's own type.
fn mostly(own: impl Strategy<Value = Value> + 'static) -> impl Strategy<Value = Value> {
    prop_oneof![12 => own, 1 => any_json()]
}

fn inputs() -> impl Strategy<Value = Value> {
    let all = (
        mostly(text()),
        mostly(text()),
        mostly(any::<i64>().prop_map(Value::from)),
        mostly(any::<bool>().prop_map(Value::from)),
        mostly(vec(text(), 1..3).prop_map(Value::from)),
        proptest::option::weighted(0.05, (select(&WORDS[..]), any_json())),
    );
    all.prop_map(|(text, secret, number, flag, list, extra)| {
        let mut inputs =
            json!({"text": text, "secret": secret, "number": number, "flag": flag, "list": list});
        inputs.as_object_mut().unwrap().extend(extra.map(|(name, it)| (name.to_owned(), it)));
        inputs
    })
}

/// The positional and the keyword arguments, with `of` for each input.
fn call_with(of: impl Fn(&str) -> Value) -> Value {
    json!([
        [of("text")],
        {"pillar": {"a/b": [of("secret"), "fixed"], "n": of("number")}, "queue": of("flag"), "exclude": of("list")},
    ])
}

fn holds_for(kind: &str, function: &str, target: Value) {
    let written = call_with(|name| json!({"$input": name}));
    let any_text = json!({"type": "string", "pattern": "(?s).*"});
    let task = json!({
        "kind": kind, "function": function, "target": target, "args": written[0], "kwargs": written[1],
        "inputs": {
            "text": any_text, "secret": {"type": "string", "pattern": "(?s).*", "secret": true},
            "number": {"type": "integer"}, "flag": {"type": "boolean"},
            "list": {"type": "list", "items": any_text},
        },
    });
    let config = config_with(&json!({"saltgate": {"tasks": {"t": task}}}));
    let (task, masks) = (&config.own.tasks[0], &config.own.masks);
    let accepted = Cell::new(0);
    let settings = Config {
        cases: CASES,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Config::default()
    };
    let verdict = TestRunner::new(settings).run(&(inputs(), any::<bool>()), |(given, is_dry)| {
        let calls = match TaskCalls::new(task, masks, given.as_object().unwrap(), is_dry) {
            Ok(calls) => calls,
            Err(error) if given.get(&error.name).is_some() => return Ok(()),
            Err(other) => panic!("{other}"),
        };
        accepted.set(accepted.get() + 1);
        let (spec, run) = match calls.job(task.target.clone()).unwrap() {
            Submission::Minions(call) => (JobSpec::of_call(&call, "ann"), call.task.unwrap()),
            Submission::Function(call) => {
                (JobSpec::of_function_call(&call, "ann"), call.task.unwrap())
            }
        };
        let mut expected = call_with(|name| given[name].clone());
        if is_dry {
            expected[1]["test"] = true.into();
        }
        let read = spec.arguments();
        assert_eq!(json!([read.positional, read.keywords]), expected);
        assert_eq!((spec.function_name().as_str(), &spec.call.target), (function, &target));
        assert_eq!(spec.is_dry_run(), is_dry);

        let is_text = |value: &Value| value.is_string();
        assert!(given["secret"].is_string() && given["number"].is_i64());
        assert!(
            given["flag"].is_boolean() && given["list"].as_array().unwrap().iter().all(is_text)
        );
        let sls = given["text"].as_str().unwrap();
        assert!(!sls.is_empty() && !sls.contains([',', '*', '?', '[']));

        let makes = |arguments: &Arguments| task.makes(&run, spec.kind, function, arguments);
        let mut wider = read.clone();
        wider.keywords.insert("mock".into(), true.into());
        assert!(makes(&read) && !makes(&wider));
        assert_eq!(run.masked(read).keywords["pillar"]["a/b"], json!(["<redacted>", "fixed"]));
        assert_eq!(run.inputs.unwrap()["secret"], "<redacted>");
        Ok(())
    });
    verdict.unwrap();
    assert!((CASES / 5..CASES).contains(&accepted.get()), "{} were accepted", accepted.get());
}

#[test]
fn no_input_changes_a_call_to_minions() {
    holds_for("minion", "state.apply", "web*".into());
}

#[test]
fn no_input_changes_a_runners_call() {
    holds_for("runner", "state.orchestrate", Value::Null);
}
