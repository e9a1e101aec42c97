//! What results look like.

use serde_json::{Value, json};

use crate::mock::{JID, Mock, job, ok, problem, result, rollout, run, with};

fn state_run(minion: &str, is_broken: bool, pid: u32) -> Value {
    let states = json!({
        "pkg_|-nginx_|-nginx_|-installed": {"result": true, "changes": {}, "__run_num__": 0},
        "cmd_|-build_|-make_|-run": {"result": true, "name": "make", "comment": "Ran.", "duration": pid,
            "changes": {"pid": pid, "stdout": "a\r\n\tb", "stderr": ""}, "__run_num__": 1},
        "service_|-app_|-app_|-running": {"result": !is_broken, "comment": "It died.", "__run_num__": 2},
    });
    let counts =
        json!({"total": 3, "failed": u8::from(is_broken), "changed": 1, "would_change": 0});
    let outcome = if is_broken { "failed" } else { "succeeded" };
    with(result(minion, outcome, states), json!({"states": counts}))
}

#[test]
fn failures_come_first_and_identical_runs_are_grouped() {
    let early = [state_run("a", false, 1), state_run("b", true, 2), state_run("c", false, 3)];
    let pending = [&early[..], &[result("d", "pending", Value::Null)]].concat();
    let done = [&early[..], &[state_run("d", true, 4)]].concat();
    let ran = Mock::playing([ok(&job(&pending)), ok(&job(&done))]).run("run * state.apply");
    let changed =
        "  changed build (cmd.run make)\n    Ran.\n    stdout:\n      a\n              b\n";
    let failed = "failed (states: 1 failed, 1 changed, 1 unchanged)";
    let expected = format!(
        "b: {failed}\n  failed app (service.running)\n    It died.\n{changed}\
         a, c: succeeded (states: 1 changed, 2 unchanged)\n{changed}\
         d: {failed}\n  The same as on b.\n\n2 succeeded, 2 failed\n  failed: b, d\n"
    );
    assert_eq!(ran.stdout, expected);
}

#[test]
fn no_remote_text_reaches_the_terminal_as_a_control() {
    let evil = "x\x1b[2J\x07\x08\r\u{7f}\u{9b}\u{202e}\u{2066}\nweb9: succeeded";
    let state = json!({format!("a_|-{evil}_|-n_|-{evil}"): {"result": false, "comment": evil, "changes": {evil: [evil]}}});
    let results = [
        with(result(evil, "failed", state), json!({"reason": evil})),
        result("b", "succeeded", json!({evil: evil})),
    ];
    let whole = with(job(&results), json!({"warnings": [evil], "function": evil, "user": evil}));
    let mock = Mock::new(move |request, _| match request.line.starts_with("GET /jobs?") {
        true => ok(&json!({"items": [whole]})),
        false => ok(&whole),
    });
    for line in ["run * f.g", "job list", "job list --json", "run * f.g --json"] {
        let ran = mock.run(line);
        let all = ran.stdout.clone() + &ran.stderr;
        assert!(all.contains("[2J"), "{all}");
        assert!(all.chars().all(|it| it == '\n' || matches!(it, ' '..='~' | '…')), "{all:?}");
        assert!(!all.contains("\nweb9"), "{all}");
    }
    let printed: Value = serde_json::from_str(&mock.run("run * f.g --json").stdout).unwrap();
    assert_eq!(printed["results"][0]["return"][evil], evil);
}

#[test]
fn returns_that_serde_would_choke_on_are_shown() {
    let deep = "[".repeat(5000) + &"]".repeat(5000);
    for json in
        [&deep, r#"{"$serde_json::private::Number":"x"}"#, "123456789012345678901234567890.10"]
    {
        let body =
            job(&[result("a", "succeeded", "HERE".into())]).to_string().replace("\"HERE\"", json);
        let ran = Mock::playing([crate::mock::reply(200, "", &body)]).run("run a f.g");
        assert_eq!(ran.status, 0, "{}", ran.stderr);
        assert!(
            ran.stdout.contains(json) || ran.stdout.contains("private::Number: x"),
            "{}",
            ran.stdout
        );
    }
}

#[test]
fn no_color_outranks_forced_colour() {
    let mock = Mock::playing([ok(&job(&[result("a", "failed", 1.into())]))]);
    let mut command = mock.command("run a f.g");
    assert!(!run(&mut command, "").stdout.contains('\x1b'));
    assert!(run(command.env("CLICOLOR_FORCE", "1"), "").stdout.contains("\x1b[31mfailed"));
    assert!(!run(command.env("NO_COLOR", "1"), "").stdout.contains('\x1b'));
}

#[test]
fn masters_are_named_only_where_there_are_several() {
    let on = |master| with(result("a", "succeeded", 1.into()), json!({"master": master}));
    let shown = |masters: &[&str]| {
        let parts = Vec::from_iter(masters.iter().map(|it| json!({"master": it, "state": "sent"})));
        let results = Vec::from_iter(masters.iter().map(|it| on(it.to_string())));
        let mock = Mock::playing([ok(&with(job(&results), json!({"masters": parts})))]);
        mock.run("run a f.g").stdout.lines().next().unwrap().to_owned()
    };
    assert_eq!(shown(&["x"]), "a: succeeded");
    assert_eq!(shown(&["x", "y"]), "a (x), a (y): succeeded");
}

#[test]
fn a_rollout_shows_its_batches_checks_and_next_step() {
    let rows = [
        json!({"minion": "a", "outcome": "succeeded", "batch": 1, "stage": 1, "jid": JID,
            "failure": "check_failed", "check": {"state": "failed", "reason": "It returned false."}}),
        json!({"minion": "b", "outcome": "pending", "batch": 2, "stage": 1}),
    ];
    let halted = json!({"reason": "The check failed on a.", "unsent": 1, "failures": 1,
        "failure_counts": {"check_failed": 1}, "check_counts": {"failed": 1},
        "retryable": {"minions": 2, "may_still_run": 0}});
    let halted = ok(&with(rollout("halted", &rows), halted));
    let batch = ok(&job(&[result("a", "succeeded", "v2".into())]));
    for (batch, value) in [(batch, "  v2\n"), (problem(404, "not_found"), "")] {
        let ran = Mock::playing([halted.clone(), halted.clone(), batch]).run("rollout follow r1");
        let expected = format!(
            "Batch 1 of 2: 1 minion\na: succeeded\n{value}a: check failed\n  It returned false.\n\n\
             Rollout halted: 1 failed the check, 1 not sent\n  The check failed on a.\n  check failed: a\n"
        );
        assert_eq!((ran.status, ran.stdout), (1, expected));
        assert!(ran.stderr.ends_with("saltctl rollout retry r1\n"));
    }
}

#[test]
fn a_tasks_inputs_take_their_declared_types() {
    let input = |name, kind| json!({"name": name, "type": kind, "required": true, "secret": false, "item_type": "integer"});
    let inputs =
        [input("v", "string"), input("n", "integer"), input("b", "boolean"), input("l", "list")];
    let task = json!({"name": "t", "kind": "minion", "function": "f.g", "inputs": inputs, "digest": "d",
        "supports_dry_run": false, "narrow_target": false, "rollout": false, "warnings": []});
    let mock = Mock::playing([ok(&task), problem(422, "invalid_field")]);
    let ran = run(
        &mut mock.command("task run t n=7 b=True l=1,x other=1 --input-file v=-"),
        "\u{feff}1.10\r\n",
    );
    assert_eq!(ran.status, 2);
    let expected = json!({"n": 7, "b": true, "l": [1, "x"], "other": "1", "v": "1.10"});
    assert_eq!(mock.requests()[1].body["inputs"], expected);
}

#[test]
fn state_runs_inside_a_runners_return_are_shown_by_minion_with_failures_first() {
    let run = |result| json!({"test_|-s_|-s_|-nop": {"result": result}});
    let step = json!({"result": false, "changes": {"out": "highstate", "ret": {"a": run(true), "b": run(false)}}});
    let value =
        json!({"outputter": "highstate", "data": {"master": {"salt_|-all_|-all_|-state": step}}});
    let ran = Mock::playing([ok(&job(&[result("m", "failed", value)]))]).run("runner f.g");
    let expected = "m: failed\n  master:\n    failed all (salt.state)\n      b:\n        failed s (test.nop)\n      a:\n";
    assert!(ran.stdout.starts_with(expected), "{}", ran.stdout);
}

#[test]
fn a_secret_without_its_name_is_neither_sent_nor_printed() {
    let input = json!({"name": "token", "type": "string", "required": true, "secret": true});
    let task = json!({"name": "t", "kind": "minion", "function": "f.g", "inputs": [input], "digest": "d",
        "supports_dry_run": false, "narrow_target": false, "rollout": false, "warnings": []});
    let mock = Mock::playing([ok(&task)]);
    let ran = mock.run("task run t c2VjcmV0cw==");
    assert_eq!((ran.status, mock.requests().len()), (2, 1));
    assert!(ran.stderr.contains("token") && !ran.stderr.contains("c2Vj"), "{}", ran.stderr);
}

#[test]
fn a_warning_names_the_flag_for_masters_only_where_it_applies() {
    for (warning, has_hint) in [
        ("Set `masters` to send it to other masters too.", true),
        ("Add `masters` to the task's definition to run it on other masters too.", false),
    ] {
        let results = [result("m", "succeeded", json!(true))];
        let whole = with(job(&results), json!({"warnings": [warning]}));
        let ran = Mock::playing([ok(&whole)]).run("run * f.g");
        assert!(ran.stderr.contains(warning), "{}", ran.stderr);
        assert_eq!(ran.stderr.contains("--masters"), has_hint, "{}", ran.stderr);
    }
}

fn shown_plan(changes: Value) -> String {
    let plan =
        json!({"stages": [2], "hold_after": [], "batch_wait_seconds": 0.0, "max_failures": 0});
    let task = json!({"name": "t", "kind": "minion", "function": "f.g", "target": "web*", "inputs": [],
        "digest": "d", "supports_dry_run": false, "narrow_target": false, "rollout": true,
        "warnings": [], "rollout_plan": with(plan, changes)});
    let ran = Mock::playing([ok(&task)]).run("task show t");
    assert_eq!(ran.status, 0, "{}", ran.stderr);
    ran.stdout
}

#[test]
fn a_task_shows_its_stages_holds_and_check() {
    let plain = "t
  Runs f.g on web*, as a rollout.
  Stage 1: all, in batches of 2 minions.
  It has no health check.
  It halts if any minion fails.

";
    assert_eq!(shown_plan(json!({})), plain);
    let check = json!({"function": "a.b", "has_expect": true, "timeout_seconds": 60.0});
    let plan = json!({"stages": [1, "10%", "25%"], "hold_after": [1, 3], "group_by": "rack",
        "check": check, "batch_wait_seconds": 0.5, "max_failures": 2});
    let full = "t
  Runs f.g on web*, as a rollout.
  Stage 1: 1 minion. It holds after this stage, until someone resumes it.
  Stage 2: 10% of the minions.
  Stage 3: the rest, in batches of 25% of the minions. It holds between these batches, until someone resumes it.
  Batches are split so that none mixes values of the grain rack.
  Health check after each batch: a.b must succeed and return the value that the task expects within 60s.
  It waits 0.5s between batches.
  It halts if more than 2 minions fail.

";
    assert_eq!(shown_plan(plan), full);
}

#[test]
fn a_tasks_plan_cannot_move_the_cursor_or_add_a_line() {
    let evil = "x\x1b[2J\r\u{9b}\u{202e}\nStage 9";
    let check = json!({"function": evil, "has_expect": false, "timeout_seconds": 1.5});
    let shown = shown_plan(json!({"stages": [evil], "group_by": evil, "check": check}));
    assert_eq!(shown.matches("[2J").count(), 3, "{shown:?}");
    assert!(shown.chars().all(|it| it == '\n' || matches!(it, ' '..='~')), "{shown:?}");
    assert!(!shown.lines().any(|line| line.trim_start().starts_with("Stage 9")), "{shown}");
    assert!(shown.contains("anything but false within 1.5s"), "{shown}");
}
