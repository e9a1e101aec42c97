use saltgate_api::rollout_plans::RetryRequest;

use super::*;
use crate::model::RolloutState::{self, Done, Halted, Paused, Running};
use crate::rollouts::Rollout;
use crate::testing::eventually;

/// [`restart`] as a rollout. Its check has the mark `c`, and the fake minions return `done`.
fn gated(changes: Value) -> Value {
    let mut task = restart();
    task["inputs"]["answer"] = json!({"type": "string", "pattern": ".+", "default": "done"});
    task["rollout"] = json!({
        "stages": [1],
        "check": {
            "function": "cmd.run", "args": ["c", {"$input": "word"}],
            "expect": {"$input": "answer"}, "timeout_seconds": 5,
        },
    });
    task["rollout"].as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
    settings(json!({"restart": task}))
}

async fn start(node: &Node, fields: Value) -> String {
    match node.gateway.task_runner.run(&desk(), "restart", &request(fields), None).await.unwrap() {
        Started::Rollout(made) => made.id,
        Started::Job(_) => panic!("it is no rollout"),
    }
}

async fn stopped(node: &Node, id: &str) -> Rollout {
    let find = async || Some(node.rollout(id).await).filter(|it| it.state() != Running);
    eventually("the rollout to stop", find).await
}

async fn steer(node: &Node, id: &str, to: RolloutState) {
    node.gateway.rollouts.steer(&desk(), id, to).await.unwrap();
}

async fn retry(node: &Node, id: &str, fields: Value) -> Result<String, String> {
    let request: RetryRequest = serde_json::from_value(fields).unwrap();
    let desk = desk();
    let retried = node.gateway.rollouts.retry(&desk, id, request, None).await;
    retried.map(|made| made.id).map_err(|error| error.to_string())
}

#[tokio::test(start_paused = true)]
async fn its_owner_resumes_it_after_a_restart_and_its_secret_is_never_listed() {
    let mut site = Site::with(gated(json!({"hold_after": 1}))).await;
    let id = start(&site, json!({})).await;
    assert_eq!(stopped(&site, &id).await.state(), Paused);
    assert_eq!([site.runs("a"), site.runs("c")], [[0, 1, 0]; 2]);
    site.restart_after(60).await;
    steer(&site, &id, Running).await;
    let rollout = stopped(&site, &id).await;
    assert_eq!((rollout.state(), rollout.ok()), (Done, Some(true)));
    assert_eq!([site.runs("a"), site.runs("c")], [[0, 1, 1]; 2]);
    assert!(site.master.published("cmd.run").iter().all(|load| load.to_string().contains(SECRET)));

    let summary = json!(saltgate_api::rollouts::RolloutSummary::from(&rollout));
    assert_eq!(
        json!([summary["task"], summary["check"]["args"]]),
        json!(["restart", ["c", "<redacted>"]])
    );
    let stored = format!("{} {:?}", rollout.row.call_json, rollout.row.check_json);
    assert!(!format!("{summary} {stored}").contains(SECRET));
    for (task, count) in [("restart", 1), ("other", 0)] {
        let desk = desk();
        let listed = site.gateway.rollouts.list(&desk, Some(task), None, 9).await.unwrap();
        assert_eq!(listed.items.len(), count);
    }
}

#[tokio::test(start_paused = true)]
async fn it_halts_at_the_next_batch_if_its_definition_or_its_grant_has_changed() {
    let held = || gated(json!({"hold_after": 1}));
    let (mut described, mut revoked) = (held(), held());
    described["saltgate"]["tasks"]["restart"]["description"] = "new".into();
    revoked["external_auth"]["auto"]["bob"] = json!([{"web*": ["cmd.run"]}]);
    for (new_settings, words) in [
        (gated(json!({"hold_after": 1, "max_failures": 1})), "has another definition"),
        (settings(json!({})), "is not in the config of the master"),
        (revoked, "no rule grants the task"),
        (described, ""),
    ] {
        let site = Site::with(held()).await;
        let id = start(&site, json!({})).await;
        stopped(&site, &id).await;
        site.reconfigure(new_settings).await;
        steer(&site, &id, Running).await;
        let rollout = stopped(&site, &id).await;
        assert_eq!(rollout.state(), if words.is_empty() { Done } else { Halted });
        assert!(rollout.row.reason.unwrap_or_default().contains(words), "{words}");
        assert_eq!(site.runs("a"), [0, 1, usize::from(words.is_empty())]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_retry_can_change_only_a_secret_that_is_gone() {
    let site = Site::with(gated(json!({}))).await;
    site.minion("web1").script("a", Script::failing());
    let id = start(&site, json!({"inputs": {"word": SECRET, "unit": "cron"}})).await;
    assert_eq!(stopped(&site, &id).await.state(), Halted);
    // The job cache still has the secret.
    let id = retry(&site, &id, json!({})).await.unwrap();
    assert_eq!(stopped(&site, &id).await.state(), Halted);
    pass(60).await;
    for load in site.master.published("cmd.run") {
        assert_eq!(load["arg"][1]["plain"], json!([SECRET]));
        site.master.expire_job(load["jid"].as_str().unwrap());
    }
    let cases = json!([
        [{}, "the input `word` is no longer stored"],
        [{"inputs": {"word": ""}}, "the input `word` must match"],
        [{"inputs": {"word": "b", "unit": "nginx"}}, "the input `unit` must be that of the rollout"],
        [{"inputs": {"word": "b"}, "max_failures": 9}, "fixes this rollout's"],
        [{"kwargs": {"unit": "cron", "plain": ["b"]}}, "fixes this rollout's"],
    ]);
    for case in cases.as_array().unwrap() {
        let refusal = retry(&site, &id, case[0].clone()).await.unwrap_err();
        assert!(refusal.contains(case[1].as_str().unwrap()), "{case}: {refusal}");
    }
    let given = json!({"inputs": {"word": "b"}});
    site.reconfigure(gated(json!({"stages": [2]}))).await;
    assert!(retry(&site, &id, given.clone()).await.unwrap_err().contains("has changed or gone"));
    site.reconfigure(gated(json!({}))).await;
    site.minion("web1").script("a", Script::default());
    let id = retry(&site, &id, given).await.unwrap();
    assert_eq!(stopped(&site, &id).await.ok(), Some(true));
    let last = site.master.published("cmd.run").into_iter().rfind(|load| load["arg"][0] == "a");
    assert_eq!(last.unwrap()["arg"][1], json!({"__kwarg__": true, "unit": "cron", "plain": ["b"]}));
}

#[tokio::test(start_paused = true)]
async fn an_input_fills_what_the_check_expects() {
    let site = Site::with(gated(json!({}))).await;
    let id = start(&site, json!({"inputs": {"word": "b", "answer": "other"}})).await;
    assert_eq!(stopped(&site, &id).await.state(), Halted);
    assert_eq!(site.runs("a"), [0, 1, 0]);
}

#[tokio::test(start_paused = true)]
async fn a_dry_run_has_no_check_and_no_hold_and_its_retry_is_dry_too() {
    let mut settings = gated(json!({"hold_after": 1}));
    settings["saltgate"]["tasks"]["restart"]["function"] = "state.apply".into();
    let site = Site::with(settings).await;
    site.minion("web2").script("a", Script::failing());
    let id = start(&site, json!({"dry_run": true})).await;
    assert_eq!(stopped(&site, &id).await.state(), Halted);
    let id = retry(&site, &id, json!({})).await.unwrap();
    stopped(&site, &id).await;
    assert_eq!([site.runs("a"), site.runs("c")], [[0, 1, 2], [0; 3]]);
    assert!(site.master.published("state.apply").iter().all(|load| load["arg"][1]["test"] == true));
}
