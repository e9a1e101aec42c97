//! A job's `ok` and `source`, and the filters on what its states did, as each user sees them.

use serde_json::{Value, json};

use crate::auth::Principal;
use crate::jobs::JobSummary;
use crate::model::{Jid, Source};
use crate::salt::fake::Script;
use crate::store::JobFilter;
use crate::testing::fleet::user_with;
use crate::testing::highstates::highstate;
use crate::testing::{Site, command, eventually, pass, user};

/// Puts a job in the job cache whose minions all report success, and fires nothing.
fn cached_job(site: &Site, function: &str, arg: Value, returns: &[(&str, Value)]) -> Jid {
    let jid = Jid::generate();
    let load =
        json!({"jid": jid.as_str(), "fun": function, "arg": arg, "tgt": "*", "user": "root"});
    let minions: Vec<_> = returns.iter().map(|(minion, _)| minion.to_string()).collect();
    site.master.store_load(&load, &minions);
    for (minion, value) in returns {
        site.master.take_return(minion, &load, value.clone(), 0, false);
    }
    jid
}

async fn seen_by(site: &Site, who: &Principal, jid: &Jid) -> JobSummary {
    site.gateway.history.summary(&site.gateway.policy.viewer(who), jid).await.unwrap().unwrap()
}

#[tokio::test(start_paused = true)]
async fn a_state_run_is_judged_by_its_states_from_the_bus_and_from_the_job_cache() {
    let site = Site::start().await;
    pass(1).await;
    let trimmed = json!({"a_|-b_|-c_|-d": {"result": false}, "e_|-f_|-g_|-h": "VALUE_TRIMMED"});
    for (function, value, is_ok) in [
        ("state.apply", highstate("web1", 0, 1), true),
        ("state.apply", highstate("web1", 1, 0), false),
        ("state.apply", trimmed, false),
        ("state.highstate", json!(["Rendering SLS 'base:app' failed"]), false),
        ("state.sls", json!("Unhandled exception running state.sls"), false),
        (
            "state.apply",
            json!({"name": "disabled", "result": "False", "comment": "Disabled"}),
            false,
        ),
        ("state.show_states", json!(["nginx"]), true),
        ("test.echo", json!("text"), true),
    ] {
        let returns = [("web1", value.clone())];
        let imported = cached_job(&site, function, json!([]), &returns);
        let scheduled = cached_job(&site, function, json!([]), &returns);
        let event = json!({
            "id": "web1", "tgt": "web1", "jid": scheduled.as_str(), "fun": function, "fun_args": [],
            "schedule": "nightly", "return": value, "retcode": 0, "success": true,
        });
        site.master.fire(format!("salt/job/{scheduled}/ret/web1"), event);
        pass(2).await;
        for (jid, source) in [(imported, Source::Cli), (scheduled, Source::Schedule)] {
            let job = site.job(&jid).await;
            assert_eq!((job.ok, job.source), (Some(is_ok), source), "{function}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_job_of_which_only_a_return_is_known_is_not_ok() {
    let site = Site::start().await;
    pass(1).await;
    let cached = cached_job(&site, "test.ping", json!([]), &[("web1", true.into())]);
    for (jid, is_ok) in [(cached, true), (Jid::generate(), false)] {
        let event = json!({
            "id": "web1", "jid": jid.as_str(), "fun": "test.ping", "fun_args": [], "user": "root",
            "return": true, "retcode": 0, "success": true,
        });
        site.master.fire(format!("salt/job/{jid}/ret/web1"), event);
        pass(2).await;
        let job = site.job(&jid).await;
        assert_eq!((job.ok, job.warnings.is_empty()), (Some(is_ok), is_ok));
    }
}

#[tokio::test(start_paused = true)]
async fn an_orchestration_of_one_state_fails_with_it() {
    let site = Site::start().await;
    pass(1).await;
    for result in [true, false] {
        let jid = Jid::generate();
        let record = json!({
            "jid": jid.as_str(), "fun": "runner.state.orchestrate_single", "user": "root",
            "fun_args": [], "success": true, "return": {"master": {"a_|-b_|-c_|-d": {"result": result}}},
        });
        site.master.fire(format!("salt/run/{jid}/ret"), record);
        pass(2).await;
        assert_eq!(site.job(&jid).await.ok, Some(result));
    }
}

#[tokio::test(start_paused = true)]
async fn ok_is_null_while_a_job_runs_and_tells_nothing_of_hidden_minions() {
    let site = Site::start().await;
    site.minion("db1").script("a", Script { retcode: 1, ..Script::held() });
    let jid = site.run(command("*", "a")).await;
    pass(1).await;
    let job = site.job(&jid).await;
    assert_eq!((job.ok, job.source, job.master.as_deref()), (None, Source::Api, Some("master")));
    site.minion("db1").let_go("a");
    eventually("the job's end", async || site.job(&jid).await.ok).await;
    let of_db = user_with(json!([{"db*": ["cmd.run"]}]));
    for (who, is_ok) in [(user("ann"), false), (user("bob"), true), (of_db, false)] {
        assert_eq!(seen_by(&site, &who, &jid).await.ok, Some(is_ok));
        let viewer = site.gateway.policy.viewer(&who);
        let listed = site.gateway.history.list(&viewer, JobFilter::default(), 9).await.unwrap();
        assert_eq!(listed.items[0].ok, Some(is_ok));
    }
}

#[tokio::test(start_paused = true)]
async fn the_filters_on_states_go_by_what_the_user_may_see() {
    let site = Site::start().await;
    pass(1).await;
    let run = |arg: Value, on_db, on_web| {
        let returns = [("db1", highstate("db1", 0, on_db)), ("web1", highstate("web1", 0, on_web))];
        cached_job(&site, "state.apply", arg, &returns)
    };
    let jids = [
        run(json!([]), 0, 0),
        run(json!([]), 1, 0),
        run(json!([]), 0, 1),
        run(json!(["test=True"]), 0, 0),
        run(json!(["pillar={a: 1}"]), 1, 1),
        run(json!(["pillar={a: 1}", "test=True"]), 0, 0),
        cached_job(&site, "test.ping", json!([]), &[("web1", true.into())]),
    ];
    for jid in &jids {
        site.job(jid).await;
    }
    let [web, everywhere] = ["web*", "*"].map(|target| user_with(json!([{target: [".*"]}])));
    let ann = user("ann");
    let changed = |changed, minion: Option<&str>| JobFilter {
        changed: Some(changed),
        minion: minion.map(String::from),
        ..JobFilter::default()
    };
    let dry_run = |dry_run| JobFilter { dry_run: Some(dry_run), ..JobFilter::default() };
    for (who, filter, expected) in [
        (&ann, changed(true, None), &[4, 2, 1][..]),
        (&ann, changed(false, None), &[6, 5, 3, 0]),
        (&ann, changed(true, Some("db1")), &[4, 1]),
        (&ann, changed(false, Some("db1")), &[5, 3, 2, 0]),
        (&ann, dry_run(true), &[5, 3]),
        (&web, changed(true, None), &[2]),
        (&web, changed(false, None), &[6, 3, 1, 0]),
        (&web, changed(true, Some("db1")), &[]),
        (&web, changed(false, Some("db1")), &[]),
        (&web, dry_run(true), &[3]),
        (&web, dry_run(false), &[6, 2, 1, 0]),
        (&everywhere, changed(true, None), &[2, 1]),
        (&everywhere, changed(false, None), &[6, 3, 0]),
        (&everywhere, changed(false, Some("web1")), &[6, 3, 1, 0]),
    ] {
        let viewer = site.gateway.policy.viewer(who);
        let listed = site.gateway.history.list(&viewer, filter, 50).await.unwrap().items;
        let number = |job: &JobSummary| jids.iter().position(|jid| *jid == job.jid).unwrap();
        assert_eq!(listed.iter().map(number).collect::<Vec<_>>(), expected);
    }
    assert!(site.job(&jids[5]).await.dry_run && !seen_by(&site, &web, &jids[5]).await.dry_run);
}

#[tokio::test(start_paused = true)]
async fn jobs_of_the_first_release_get_the_best_source_and_outcome_that_is_left() {
    let site = Site::start().await;
    let state = |result, changes| json!({"a_|-b_|-c_|-d": {"result": result, "changes": changes}});
    let [clean, changed, failed] =
        [state(true, json!({})), state(true, json!({"a": 1})), state(false, json!({}))];
    // The arguments, the load's `schedule` if the job cache has the load, and the return.
    let cases = [
        (json!([]), Some(json!("nightly")), failed, (Source::Schedule, false, false)),
        (json!(["test=True"]), Some(Value::Null), clean, (Source::SaltCall, true, true)),
        (json!([{"test": true}]), None, json!(["no"]), (Source::Schedule, true, false)),
        (json!(["app"]), None, changed, (Source::Other, false, true)),
        (json!([]), None, highstate("web1", 1, 0), (Source::Other, false, false)),
    ];
    let mut jids = Vec::new();
    for (arg, schedule, value, _) in &cases {
        let jid = Jid::generate();
        let call = json!({"fun": "state.apply", "arg": arg, "tgt": "web1", "tgt_type": "glob"});
        if let Some(schedule) = schedule {
            let mut load = call.clone();
            (load["jid"], load["id"]) = (jid.as_str().into(), "web1".into());
            (load["fun_args"], load["schedule"]) = (arg.clone(), schedule.clone());
            site.master.store_load(&load, &["web1".into()]);
        }
        site.store().add_first_release_job(&jid, &call, value).await;
        jids.push(jid);
    }
    let orchestration = Jid::generate();
    let call = json!({"fun": "runner.state.orchestrate_high", "arg": []});
    let returned = json!({"master": state(false, json!({}))});
    site.store().add_first_release_job(&orchestration, &call, &returned).await;
    pass(70).await;
    assert_eq!(site.job(&orchestration).await.ok, Some(false));
    assert!(site.store().unclassified_jobs(1).await.unwrap().is_empty());
    for (jid, (.., expected)) in jids.iter().zip(cases) {
        let job = site.job(jid).await;
        assert_eq!((job.source, job.dry_run, job.ok.unwrap()), expected);
    }
    let changed = JobFilter { changed: Some(true), ..JobFilter::default() };
    let found = site.store().jobs(&changed, 9).await.unwrap();
    assert_eq!(Vec::from_iter(found.iter().map(|row| row.jid.as_str())), [jids[3].as_str()]);
}
