use serde_json::{Value, json};

use crate::config::tests::{config_with, problems_with, read};

fn with_task(task: &Value) -> Value {
    json!({"saltgate": {"tasks": {"t": task}}})
}

/// A task that passes one input, `x`, with these fields in place of the usual ones.
fn task(changes: &Value) -> Value {
    let mut task = json!({
        "target": "web*", "function": "test.arg", "args": [{"$input": "x"}],
        "inputs": {"x": {"type": "string", "pattern": ".*"}},
    });
    task.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
    task
}

#[test]
fn a_mistake_has_its_file_and_line() {
    let text = "saltgate:
  tasks:
    deploy:
      target: web*
      function: state.apply
      kwargs: {pillar: {version: {$input: version}}}
      inputs:
        version:
          type: string
          pattern: '[0-9'
";
    let api = "rest_cherrypy: {port: 8000, disable_ssl: true}";
    let (_, problems) = read(&[("master", api), ("master.d/tasks.conf", text)]);
    let expected = "master.d/tasks.conf, line 10: `saltgate.tasks.deploy.inputs.version.pattern` is not a regular expression, or is too large a one";
    assert_eq!(problems, [expected]);
}

#[test]
fn each_mistake_in_a_definition_is_named() {
    let x = json!({"$input": "x"});
    let input = |fields: Value| json!({"inputs": {"x": fields}});
    let cases = json!([
        [{"function": null}, "function` is missing"],
        [{"function": "test.ping,cmd.run"}, "function` must be one name"],
        [{"function": x}, "function` must be one name"],
        [{"target": null}, "target` is missing"],
        [{"target": x}, "target` is wrong"],
        [{"target": "none", "target_type": "nodegroup"}, "unknown node group"],
        [{"target_type": "vibes"}, "target_type` is wrong"],
        [{"kind": "runner"}, "target` is only for"],
        [{"rollout": {}}, "rollout` is wrong: give `batch_size`"],
        [{"rollout": {"stages": x}}, "rollout` is wrong: stages"],
        [{"rollout": {"stages": [1], "hold": 1}}, "rollout.hold` is not a setting"],
        [{"rollout": {"stages": [1], "check": {}}}, "check.function` is missing"],
        [{"rollout": {"stages": [1]}, "kind": "wheel", "target": null}, "rollout` is only for"],
        [{"rollout": {"stages": [1], "check": {"function": "a.b", "expect": x}},
            "inputs": {"x": {"type": "integer", "secret": true}}}, "that fills `expect`"],
        [{"masters": []}, "masters` must be `all`"],
        [{"kwarg": {}}, "did you mean `kwargs`"],
        [{"args": ["{{ x }}"]}, "inputs.x` is not used"],
        [{"args": [x, "test=True"]}, "write it under `kwargs`"],
        [{"args": [x, {"__kwarg__": true}]}, "cannot hold `__kwarg__`"],
        [{"args": [x, "<redacted>"]}, "cannot hold `<redacted>`"],
        [{"args": [x, {"$input": "x", "a": 1}]}, "with no other key"],
        [{"args": [x, {"$input": "y"}]}, "`y`, which is not in `inputs`"],
        [{"kwargs": x}, "cannot be an input as a whole"],
        [{"function": "state.sls", "args": ["a", x]}, "lets an input set `test`"],
        [{"function": "state.apply", "kwargs": {"Test": x}}, "lets an input set `test`"],
        [input(json!({"pattern": "a"})), "type` is missing"],
        [input(json!({"type": "float"})), "must be one of string"],
        [input(json!({"type": "string"})), "needs a `pattern` or an `enum`"],
        [input(json!({"type": "list"})), "items.pattern` is missing"],
        [input(json!({"type": "string", "pattern": "a)|(b"})), "not a regular expression"],
        [input(json!({"type": "string", "enum": []})), "must be a list of values"],
        [input(json!({"type": "string", "enum": ["on", true]})), "[1], that must be a string"],
        [input(json!({"type": "string", "enum": ["a=b"]})), "would read as a keyword"],
        [input(json!({"type": "string", "pattern": "a", "default": "ab"})), "default` must match"],
        [input(json!({"type": "integer", "pattern": "1"})), "only for a string"],
        [input(json!({"type": "integer", "minimum": 2, "maximum": 1})), "less than `minimum`"],
        [input(json!({"type": "integer", "max_items": 2})), "only for a list"],
        [input(json!({"type": "boolean", "secret": true})), "not for a boolean"],
        [input(json!({"type": "list", "items": {"enum": ["a"]}, "pattern": "a"})), "under `items`"],
        [input(json!({"type": "list", "items": {"enum": ["a"]}, "max_items": 1001})), "to 1000"],
    ]);
    for case in cases.as_array().unwrap() {
        let problems = problems_with(&with_task(&task(&case[0]))).join("\n");
        assert!(problems.contains(case[1].as_str().unwrap()), "{case}: {problems}");
    }
    let named = json!({"saltgate": {"tasks": {"a.*": task(&json!({}))}}});
    assert!(problems_with(&named)[0].contains("`saltgate.tasks.a.*` is not a valid name"));
}

#[test]
fn a_value_is_taken_only_if_it_fits_whole() {
    let text = |pattern: &str| json!({"type": "string", "pattern": pattern});
    let number = json!({"type": "integer", "minimum": 1, "maximum": 9});
    let list = json!({"type": "list", "items": {"pattern": "[a-z=]+"}, "max_items": 2});
    let cases = json!([
        [text("[0-9.]+"), ["1.10"], ["1.10\n", "1.1x", "x1", "", 1.1, null, ["1"]]],
        [text("^a$"), ["a"], ["a\n", "\na"]],
        [text("a|ab"), ["a", "ab"], ["abc", "a\n"]],
        [text("(?im)^a$"), ["A"], ["a\nb", "b\na"]],
        [text("(?s).*"), ["", "a==b", "a=b\nc"], ["a=b", "a=b\n", "é=1", "a\u{0}", "<redacted>"]],
        [text("a*"), ["a".repeat(16_384)], ["a".repeat(16_385)]],
        [{"type": "string", "enum": ["app"]}, ["app"], ["apple", "app,other", "App"]],
        [number, [1, 9], [0, 10, 1.0, "1", true, u64::MAX]],
        [{"type": "boolean"}, [true, false], ["true", 0]],
        [list, [["a"], ["a", "b"]], [[], ["a", "b", "c"], "a", [1], [["a"]], ["a=b"]]],
    ]);
    for case in cases.as_array().unwrap() {
        let config = config_with(&with_task(&task(&json!({"inputs": {"x": case[0]}}))));
        for (values, is_taken) in [(&case[1], true), (&case[2], false)] {
            for value in values.as_array().unwrap() {
                let verdict = config.own.tasks[0].values(json!({"x": value}).as_object().unwrap());
                assert_eq!(verdict.is_ok(), is_taken, "{value} for {}", case[0]);
            }
        }
    }
}

#[test]
fn an_input_cannot_turn_one_sls_into_two_or_into_a_highstate() {
    let x = json!({"$input": "x"});
    for place in [json!({"args": [x]}), json!({"args": [], "kwargs": {"mods": x}})] {
        let mut changes = place;
        changes["function"] = "state.apply".into();
        let config = config_with(&with_task(&task(&changes)));
        let takes = |value: &str| {
            config.own.tasks[0].values(json!({"x": value}).as_object().unwrap()).is_ok()
        };
        assert!(takes("app"));
        assert_eq!(["app,other", "*", "app.?", "[ab]", "", " "].map(takes), [false; 6]);
    }
}

#[test]
fn a_dry_run_is_offered_only_where_it_changes_nothing() {
    let cases = json!([
        [{"function": "state.apply"}, true],
        [{"function": "state.test"}, true],
        [{"function": "state.sls", "kwargs": {"test": true}}, true],
        [{"function": "state.orch", "kind": "runner", "target": null}, true],
        [{"function": "state.apply", "kwargs": {"test": false}}, false],
        [{"function": "state.sls", "args": [{"$input": "x"}, false]}, false],
        [{"function": "state.sls", "args": [{"$input": "x"}, null]}, false],
        [{"function": "state.template"}, false],
        [{"function": "state.run_request"}, false],
        [{"function": "state.orchestrate_high", "kind": "runner", "target": null}, false],
        [{"function": "service.restart"}, false],
    ]);
    for case in cases.as_array().unwrap() {
        let config = config_with(&with_task(&task(&case[0])));
        assert_eq!(config.own.tasks[0].call.has_dry_run(), case[1], "{case}");
    }
}

#[test]
fn the_digest_changes_with_all_that_decides_a_run() {
    let digest =
        |changes: Value| config_with(&with_task(&task(&changes))).own.tasks[0].digest.clone();
    let usual = digest(json!({}));
    let described = json!({"x": {"description": "a", "pattern": ".*", "type": "string"}});
    assert_eq!(digest(json!({"description": "a", "inputs": described})), usual);
    for changes in [
        json!({"target": "db*"}),
        json!({"target_type": "pcre"}),
        json!({"narrow_target": true}),
        json!({"masters": "all"}),
        json!({"rollout": {"batch_size": 1}}),
        json!({"function": "test.echo"}),
        json!({"kwargs": {"a": 1}}),
        json!({"inputs": {"x": {"type": "string", "pattern": ".+"}}}),
        json!({"inputs": {"x": {"type": "string", "pattern": ".*", "default": "a"}}}),
        json!({"inputs": {"x": {"type": "string", "pattern": ".*", "secret": true}}}),
    ] {
        assert_ne!(digest(changes.clone()), usual, "{changes}");
    }
}
