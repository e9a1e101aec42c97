//! What runs mean, and that neither their order of arrival nor pruning changes it.

use proptest::prelude::*;
use serde_json::{Value, json};

use super::MinionStatus::{Changed, Clean, Drifted, Failed, Unknown};
use super::run_log::MOST_RUNS;
use super::*;
use crate::model::JobSpec;
use crate::testing::state_runs::{call, states};

const HOUR: Micros = 3600 * SECOND;

fn reports(spec: &JobSpec, value: &Value) -> Vec<RunReport> {
    RunReport::all_of(spec, &Returns::Value(value))
}

/// Each step is a call, a colon, and its states or its return as JSON. They are an hour apart, and
/// their jids count from 0.
fn runs_of(steps: &[impl AsRef<str>]) -> Vec<Run> {
    let run = |(number, step): (usize, &str)| {
        let (line, returned) = step.split_once(": ").unwrap();
        let value = serde_json::from_str(returned).unwrap_or_else(|_| states(returned));
        let verdict = reports(&call(line), &value).pop()?.verdict;
        let at = number as i64 * HOUR;
        Some(Run { at, jid: number.to_string(), part: 0, arrived_at: at, verdict })
    };
    steps.iter().map(AsRef::as_ref).enumerate().filter_map(run).collect()
}

fn assessment(runs: &[Run]) -> Assessment<'_> {
    Assessment::of(&Vec::from_iter(runs))
}

/// Checks the status, the step that brought it about, and how many states fail or drift.
#[track_caller]
fn check(steps: &[&str], status: MinionStatus, since: usize, faults: usize) {
    let runs = runs_of(steps);
    let assessment = assessment(&runs);
    let found = assessment.findings().filter(|(_, it)| it.status != StateStatus::Changed).count();
    let found = (assessment.status, assessment.since.map(|run| run.jid.clone()), found);
    assert_eq!(found, (status, Some(since.to_string()), faults), "{steps:?}");
}

#[test]
fn the_worst_state_decides_and_since_is_when_that_began() {
    check(&["state.apply: a b", "state.highstate: a b"], Clean, 0, 0);
    check(&["state.apply: a b", "state.apply: a+ b"], Changed, 1, 0);
    check(&["state.apply: a+ b", "state.apply: a b"], Clean, 1, 0);
    check(&["state.apply: a! b z", "state.apply: a! b! z", "state.apply: a+ b! z"], Failed, 0, 1);
    check(&["state.apply: a! z", "state.apply: a z", "state.apply: a! z"], Failed, 2, 1);
    check(&["state.apply: a! z", "state.apply: {}"], Clean, 1, 0);
}

#[test]
fn only_a_whole_highstate_clears_states_that_it_did_not_run() {
    let broken = "state.apply: a! b z";
    for whole in
        ["state.apply", "state.highstate", "state.apply saltenv=base", "state.apply pillar={v:1}"]
    {
        check(&[broken, &format!("{whole}: b z")], Clean, 1, 0);
    }
    for partial in [
        "state.apply app",
        "state.apply mods=app",
        "state.sls app",
        "state.sls_id b app",
        "state.top other.sls",
        "state.single file.managed b",
        "state.apply exclude=app",
        "state.highstate saltenv=dev",
        "state.apply whitelist=app",
        "state.apply pillarenv=dev",
        "state.apply <redacted>",
    ] {
        check(&[broken, &format!("{partial}: b z")], Failed, 0, 1);
        check(&[broken, &format!("{partial}: a+")], Changed, 1, 0);
    }
}

#[test]
fn the_same_call_clears_a_state_that_it_no_longer_has() {
    for line in ["state.apply app", "state.apply saltenv=prod"] {
        check(&[&format!("{line}: a! z"), &format!("{line}: renamed z")], Clean, 1, 0);
    }
    let (ann, bob) = ("state.sls user pillar={n:ann}: ann!", "state.sls user pillar={n:bob}: bob");
    check(&[ann, bob], Failed, 0, 1);
    // The way out that the deploy recipe gives.
    check(&[ann, bob, "state.apply: z"], Clean, 2, 0);
}

#[test]
fn a_run_that_ends_with_a_failure_may_have_left_states_out() {
    check(&["state.apply: a b! z", "state.apply: a!"], Failed, 0, 2);
    check(&["state.apply: a b! z", "state.apply: a!", "state.apply: a!"], Failed, 0, 2);
    // It got as far as the run that had `a`.
    check(&["state.apply: a! z!", "state.apply: z!"], Failed, 0, 1);
}

#[test]
fn a_dry_run_sets_and_clears_drift_and_clears_no_real_failure() {
    for dry in [
        "state.test",
        "state.apply test=True",
        "state.apply test=yes",
        "state.apply Test=True",
        "state.apply test=0",
        "state.highstate true",
    ] {
        check(&["state.apply: a z", &format!("{dry}: a? z")], Drifted, 1, 1);
        check(
            &["state.apply: a+ z", &format!("{dry}: a? z"), &format!("{dry}: a z")],
            Changed,
            2,
            0,
        );
        check(&["state.apply: a! z", &format!("{dry}: a z")], Failed, 0, 1);
    }
    check(&["state.apply: a! z", "state.sls app true: a z"], Failed, 0, 1);
    check(&["state.apply: a! z", "state.highstate <redacted>: a z"], Clean, 1, 0);
    check(&["state.apply: a! z", "state.apply test=False: a z"], Clean, 1, 0);
    check(&["state.test: a? z", "state.apply: a+ z"], Changed, 1, 0);
    check(&["state.test: a! z"], Failed, 0, 1);
    check(&["state.test: a! z", "state.test: a z"], Clean, 1, 0);
    check(
        &["state.test: a! z", "state.apply: a! z", "state.test: a! z", "state.test: a z"],
        Failed,
        0,
        1,
    );
}

#[test]
fn a_minion_that_only_tests_drifts_and_a_state_that_only_tests_hides_no_mend() {
    check(&["state.apply: a? z"], Drifted, 0, 1);
    check(&["state.apply test=False: a! z", "state.apply: a? z"], Failed, 0, 1);
    check(&["state.apply: a! t? z", "state.apply: a t? z"], Drifted, 1, 1);
    check(&["state.apply: a+ t? z"], Drifted, 0, 1);
}

#[test]
fn a_render_error_fails_until_the_same_files_render() {
    for error in
        [r#"["Rendering SLS 'base:app' failed"]"#, r#""The minion function caused an exception""#]
    {
        let (highstate, app) = (format!("state.apply: {error}"), format!("state.sls app: {error}"));
        check(&["state.apply: a! z", &highstate], Failed, 0, 2);
        check(&[&highstate, "state.apply app: a"], Failed, 0, 1);
        check(&[&highstate, "state.highstate exclude=a: z"], Clean, 1, 0);
        check(&[&highstate, "state.apply: z!"], Failed, 0, 1);
        check(&[&app, "state.apply other: a"], Failed, 0, 1);
        check(&[&app, "state.apply app: a"], Clean, 1, 0);
        check(&[&app, "state.apply: a"], Clean, 1, 0);
    }
}

#[test]
fn a_run_that_did_not_start_or_was_mocked_is_no_verdict() {
    let mocked = r#"{"a_|-a_|-a_|-f": {"result": true, "comment": "Not called, mocked"}}"#;
    let runs = runs_of(&[
        r#"state.apply: ["The function \"state.apply\" is running as PID 1"]"#,
        r#"state.apply a: ["The state file \"a\" is currently disabled"]"#,
        r#"state.apply: {"name": "Salt highstate run is disabled", "result": "False"}"#,
        r#"state.apply: {"result": false, "comment": "Failed to queue job", "changes": {}}"#,
        r#"state.sls: "Passed invalid arguments to state.sls""#,
        r#"state.apply mock=True: ["Rendering failed"]"#,
        &format!("state.apply <redacted>: {mocked}"),
        "state.apply mock=True: a",
        r#"state.apply a,typo: ["No matching sls found for 'typo' in env 'base'"]"#,
        "state.apply: null",
        "state.apply: []",
        "state.show_sls a: a!",
        "cmd.run a: a!",
    ]);
    assert_eq!((runs.len(), assessment(&runs).status), (0, Unknown));
}

#[test]
fn each_state_function_of_a_list_counts() {
    let functions = ["state.sls", "test.ping", "state.test"];
    let spec = JobSpec::minion_job(&json!({"fun": functions, "arg": [["app"], [], []]}));
    let in_order = json!([states("a!"), true, states("b?")]);
    let by_name = json!({"state.sls": states("a!"), "test.ping": true, "state.test": states("b?")});
    for value in [in_order, by_name] {
        let found = reports(&spec, &value);
        let found = found.iter().map(|it| (it.verdict.failed.len(), it.verdict.drifted.len()));
        assert_eq!(Vec::from_iter(found), [(1, 0), (0, 1)]);
    }
}

#[test]
fn a_failure_names_its_first_run_and_the_last_good_one() {
    let runs = runs_of(&[
        "state.apply: a z",
        "state.apply: a+ z",
        "state.apply other: b",
        "state.test: a z",
        "state.apply: a! z",
        "state.apply app: a! z",
        "state.apply other: b",
    ]);
    let assessment = assessment(&runs);
    let (_, finding) = assessment.findings().next().unwrap();
    let jids = [finding.last_good.unwrap(), finding.first, finding.latest].map(|run| &*run.jid);
    assert_eq!((jids, &*assessment.evidence().unwrap().jid), (["1", "4", "5"], "5"));
}

#[test]
fn a_state_changes_on_every_run_once_it_has_three_times_in_a_row() {
    let (changed, unchanged) = ("state.apply: a+ z", "state.apply: a z");
    for (steps, count) in [
        (&[changed, changed][..], 0),
        (&[changed, "state.test: a z", changed, "state.apply other: b", changed], 1),
        (&[changed, changed, unchanged, changed], 0),
        (&[changed, changed, changed, unchanged], 0),
    ] {
        assert_eq!(assessment(&runs_of(steps)).findings().count(), count, "{steps:?}");
    }
}

#[test]
fn a_rhythm_is_learned_from_a_schedule_or_from_regular_runs_but_not_from_a_person() {
    let minutes = |line: &str, times: &[i64]| {
        let mut runs = runs_of(&vec![format!("{line}: a"); times.len()]);
        runs.iter_mut().zip(times).for_each(|(run, time)| run.at = time * 60 * SECOND);
        assessment(&runs).rhythm.interval().map(|it| it / 60 / SECOND)
    };
    assert_eq!(minutes("state.apply@s", &[0, 30]), None);
    assert_eq!(minutes("state.apply@s", &[0, 30, 60]), Some(30));
    assert_eq!(minutes("state.test@s", &[0, 30, 600, 630, 660]), Some(30));
    assert_eq!(minutes("state.apply app@s", &[0, 30, 60, 90, 120]), None);
    assert_eq!(minutes("state.apply", &[0, 60, 121, 180, 300]), Some(61));
    assert_eq!(minutes("state.apply", &[0, 60, 120, 180]), None);
    assert_eq!(minutes("state.apply", &[0, 1, 2, 3, 4]), None);
    assert_eq!(minutes("state.apply", &[0, 6, 40, 52, 300]), None);
}

#[test]
fn what_is_kept_of_a_huge_run_is_bounded_and_still_fails() {
    let words: Vec<_> =
        (0..3000).map(|number| format!("s{number}{}", ["!", "+"][number % 2])).collect();
    let mut value = states(&words.join(" "));
    for state in value.as_object_mut().unwrap().values_mut() {
        state["comment"] = "é".repeat(2000).into();
        state["changes"] = json!({"lines": vec!["x".repeat(100); 100]});
    }
    let report = reports(&call("state.apply app"), &value).pop().unwrap();
    let bytes_of = |state: &NotableState| {
        let changes = state.change.as_ref().map_or(0, |it| it.json.as_ref().unwrap().len());
        serde_json::to_string(&state.text).unwrap().len() + changes
    };
    assert!(report.states.iter().map(bytes_of).sum::<usize>() < 512 << 10);
    assert!(report.states.iter().filter_map(|it| it.change.as_ref()).all(|it| it.is_truncated));
    let unlisted = report
        .states
        .iter()
        .filter_map(|it| it.text.as_ref())
        .filter(|it| it.kind == StateKind::Unlisted);
    assert_eq!(Vec::from_iter(unlisted.map(|it| &*it.comment)), ["1000 states are not listed."; 2]);
    assert_eq!(report.verdict.failed.len(), 501);
}

#[test]
fn stored_digests_never_change() {
    assert_eq!(short_digest(&["file", "a"]).cast_unsigned(), 0xfe5d_4504_5e85_f250);
}

fn any_steps(most: usize) -> impl Strategy<Value = Vec<String>> {
    let line = prop::sample::select(
        &[
            "state.apply@s",
            "state.apply@s",
            "state.apply",
            "state.test",
            "state.apply app",
            "state.sls db test=True",
            "state.single a.b c",
            "state.apply saltenv=dev",
        ][..],
    );
    let mark =
        || prop::sample::select(&[Some(""), Some(""), Some("+"), Some("?"), Some("!"), None][..]);
    let step = (line, [mark(), mark(), mark()], 0..12, 1..6_usize).prop_map(
        |(line, marks, dice, times)| {
            let words = ["a", "b", "c"]
                .iter()
                .zip(marks)
                .filter_map(|(id, it)| Some(format!("{id}{}", it?)));
            let returned =
                if dice == 0 { r#"["no"]"#.into() } else { Vec::from_iter(words).join(" ") };
            vec![format!("{line}: {returned}"); times]
        },
    );
    prop::collection::vec(step, 1..most)
        .prop_map(move |steps| steps.concat().into_iter().take(most).collect())
}

/// The log after these arrivals, each at its time, with pruning after each.
fn log_after<'a>(arrivals: impl IntoIterator<Item = (&'a Run, Micros)>) -> Vec<&'a Run> {
    let mut log = Vec::new();
    for (run, now) in arrivals {
        if let Err(place) = log.binary_search(&run) {
            log.insert(place, run);
        }
        prune(&mut log, now);
    }
    log
}

fn faults<'a>(assessment: &Assessment<'a>) -> Vec<(StateKey, StateStatus)> {
    let faults = assessment.findings().filter(|(_, it)| it.status != StateStatus::Changed);
    faults.map(|(state, it)| (state, it.status)).collect()
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(32))]
    #[test]
    fn runs_that_arrive_together_give_the_same_assessment_in_any_order_and_twice(
        steps in any_steps(32),
        order in Just(Vec::from_iter(0..64_usize)).prop_shuffle(),
    ) {
        let mut runs = runs_of(&steps);
        runs.iter_mut().for_each(|run| run.arrived_at = 0);
        let log = log_after(order.iter().filter_map(|at| Some((runs.get(at / 2)?, 0))));
        prop_assert_eq!(Assessment::of(&log), assessment(&runs));
    }

    #[test]
    fn pruning_as_time_goes_by_changes_no_status(steps in any_steps(90)) {
        let runs = runs_of(&steps);
        let log = log_after(runs.iter().map(|run| (run, run.at)));
        let (pruned, whole) = (Assessment::of(&log), assessment(&runs));
        prop_assert_eq!((pruned.status, pruned.since), (whole.status, whole.since));
        prop_assert_eq!(Vec::from_iter(pruned.findings()), Vec::from_iter(whole.findings()));
    }

    #[test]
    fn a_long_history_gives_the_same_faults_in_any_order(
        steps in any_steps(90),
        order in Just(Vec::from_iter(0..90_usize)).prop_shuffle(),
    ) {
        let runs = runs_of(&steps);
        let whole = assessment(&runs);
        let shuffled = Vec::from_iter(order.iter().filter_map(|at| runs.get(*at)));
        for arrivals in [shuffled, runs.iter().rev().collect()] {
            let log = log_after(arrivals.into_iter().map(|run| (run, 1000 * HOUR)));
            let pruned = Assessment::of(&log);
            prop_assert_eq!((pruned.status, faults(&pruned)), (whole.status, faults(&whole)));
        }
    }
}

#[test]
fn a_month_of_failures_keeps_a_few_runs_and_its_start_in_either_direction() {
    let mut steps = vec!["state.apply@s: a b z"; 100];
    steps.extend(["state.apply@s: a! b z", "state.apply@s: a! b! z"].repeat(350));
    let runs = runs_of(&steps);
    for arrivals in [Vec::from_iter(&runs), runs.iter().rev().collect()] {
        let log = log_after(arrivals.into_iter().map(|run| (run, 1000 * HOUR)));
        assert!(log.len() < 12, "{}", log.len());
        assert_eq!(Assessment::of(&log), assessment(&runs));
    }
}

#[test]
fn runs_that_each_have_states_of_their_own_do_not_grow_the_log_without_end() {
    for mark in ["!", "+"] {
        let others = (0..110).map(|number| format!("state.single a.b c: s{number}{mark}"));
        let runs = runs_of(&Vec::from_iter(["state.sls db: a!".into()].into_iter().chain(others)));
        let log = log_after(runs.iter().map(|run| (run, run.at)));
        assert_eq!((log.len(), Assessment::of(&log).status), (MOST_RUNS, Failed));
    }
}
