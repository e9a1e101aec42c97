//! Retries.

use futures_util::future::join_all;
use serde_json::Value;

use super::*;
use crate::model::{MinionProgress, Outcome, Work};
use crate::testing::{checked, plan};

async fn retry(node: &Node, id: &str, request: Value) -> Result<String, RolloutError> {
    let request = serde_json::from_value(request).unwrap();
    Ok(node.gateway.rollouts.retry(&user("ann"), id, request, None).await?.id)
}

async fn conflict(node: &Node, id: &str, request: Value) -> String {
    match retry(node, id, request).await {
        Err(RolloutError::Conflict(why)) => why,
        other => panic!("{other:?}"),
    }
}

async fn invalid(node: &Node, id: &str, request: Value) -> String {
    match retry(node, id, request).await {
        Err(RolloutError::Invalid(why)) => why,
        other => panic!("{other:?}"),
    }
}

fn expire_jobs(site: &Site, function: &str) {
    let loads = site.master.published(function);
    loads.iter().for_each(|load| site.master.expire_job(load["jid"].as_str().unwrap()));
}

#[tokio::test(start_paused = true)]
async fn it_takes_the_failed_and_the_unsent_once_however_often_it_is_asked() {
    let site = Site::start().await;
    site.minion("web1").answer("ok", json!(false));
    let id =
        site.start_rollout(checked(rollout_of(command("*", "a"), batches_of(1)), "ok", 5)).await;
    assert!(conflict(&site, &id, json!({})).await.contains("running"));
    assert_eq!(stopped(&site, &id).await.retryable().minions, 2);
    assert!(conflict(&site, &id, json!({"expected_minions": 1})).await.contains("take 2"));

    site.minion("web1").answer("ok", json!(true));
    let nodes = [site.node.clone(), site.another_node().await];
    let asked = nodes.iter().cycle().take(4).map(|node| retry(node, &id, json!({})));
    let mut ids: Vec<_> = join_all(asked).await.into_iter().map(Result::unwrap).collect();
    let second = stopped(&site, &ids[0]).await;
    ids.push(retry(&site, &id, json!({})).await.unwrap());
    ids.dedup();
    let first = site.rollout(&id).await;
    assert_eq!((&first.retried_by, first.retryable().minions, first.ok()), (&ids, 0, Some(false)));
    assert_eq!((second.ok(), second.row.retry_of), (Some(true), Some(id.clone())));
    assert_eq!((site.runs("a"), site.runs("ok")[2]), ([1, 2, 1], 1));
    assert!(conflict(&site, &id, json!({"max_failures": 5})).await.contains(&ids[0]));
    assert!(conflict(&site, &ids[0], json!({})).await.contains("no minion"));
}

#[tokio::test(start_paused = true)]
async fn those_that_may_still_run_the_job_are_left_out_unless_asked_for() {
    let site = Site::start().await;
    site.master.fail_next_publish("a", PublishFault::RequestLost);
    site.minion("web1").set_stopped(true);
    let fields = json!({"batch_size": 1, "max_failures": 1});
    let id = site.roll_out(command("*", "a"), plan(fields)).await.unwrap();
    assert_eq!(stopped(&site, &id).await.retryable().may_still_run, 2);
    assert_eq!(failures(&site, &id).await, "unconfirmed silent -");
    site.minion("web1").set_stopped(false);

    let careful = stopped(&site, &retry(&site, &id, json!({})).await.unwrap()).await;
    assert!(careful.row.plan.warnings[0].starts_with("It leaves out 2"));
    assert_eq!((careful.state(), careful.ok()), (Done, Some(false)));
    assert_eq!(site.runs("a"), [0, 0, 1]);
    let rest = retry(&site, &id, json!({"include_may_still_run": true})).await.unwrap();
    assert_eq!((stopped(&site, &rest).await.ok(), site.runs("a")), (Some(true), [1, 1, 1]));
}

#[tokio::test(start_paused = true)]
async fn the_batch_that_a_cancel_left_running_is_left_out() {
    let site = Site::start().await;
    let id = held_on_db1(&site).await;
    steer(&site, &id, Cancelled).await.unwrap();
    stopped(&site, &retry(&site, &id, json!({})).await.unwrap()).await;
    assert_eq!(site.runs("a"), [1, 1, 1]);
}

#[tokio::test(start_paused = true)]
async fn secret_arguments_come_from_the_job_cache_or_must_be_given_again() {
    let site = Site::start().await;
    site.minion("db1").script("a", Script::failing());
    let first = site.roll_out(state_run("*", "a", false), batches_of(1)).await.unwrap();
    stopped(&site, &first).await;
    let second = retry(&site, &first, json!({})).await.unwrap();
    stopped(&site, &second).await;
    assert_eq!(site.runs("a"), [2, 0, 0]);

    pass(10).await;
    expire_jobs(&site, "state.apply");
    assert!(invalid(&site, &second, json!({})).await.contains("give them again"));
    let kwargs = json!({"pillar": {"mark": "b"}, "queue": false});
    let other_state = json!({"args": ["other"], "kwargs": kwargs});
    assert!(invalid(&site, &second, other_state).await.contains("only in their secrets"));
    let third = retry(&site, &second, json!({"kwargs": kwargs})).await.unwrap();
    assert_eq!((stopped(&site, &third).await.ok(), site.runs("b")), (Some(true), [1, 1, 1]));
}

#[tokio::test(start_paused = true)]
async fn what_a_check_expects_of_a_secret_function_must_be_given_again() {
    let site = Site::start().await;
    let mut new = checked(rollout_of(command("db1", "a"), batches_of(1)), "", 2);
    let check = new.check.as_mut().unwrap();
    check.call.work = Work::one("pillar.get", vec!["release".into()]);
    check.expect = Some(json!("PLANTED"));
    let id = site.start_rollout(new).await;
    assert!(!stopped(&site, &id).await.row.check_json.unwrap().contains("PLANTED"));
    assert!(invalid(&site, &id, json!({})).await.contains("`check.expect`"));
    site.minion("db1").answer("release", json!("PLANTED"));
    let again = retry(&site, &id, json!({"check": {"expect": "PLANTED"}})).await.unwrap();
    assert_eq!(stopped(&site, &again).await.ok(), Some(true));
}

#[tokio::test(start_paused = true)]
async fn it_needs_the_callers_own_rights_now() {
    let site = Site::start().await;
    site.minion("web1").script("a", Script::failing());
    let rollouts = &site.gateway.rollouts;
    let new = rollout_of(command("web*", "a"), batches_of(1));
    let id = rollouts.start(&user("bob"), new, None).await.unwrap().id;
    stopped(&site, &id).await;
    let demoted = crate::testing::fleet::user_with(json!([{"web1": ["cmd.run"]}]));
    let refused = rollouts.retry(&demoted, &id, Default::default(), None).await;
    assert!(refused.unwrap_err().to_string().contains("cmd.run"));
    let by_ann = retry(&site, &id, json!({})).await.unwrap();
    assert_eq!(site.rollout(&by_ann).await.row.owner_name, "ann");
}

#[tokio::test(start_paused = true)]
async fn it_is_not_ok_if_a_minion_no_longer_matches_the_target() {
    let site = Site::start().await;
    let id = site.roll_out(command("web*", "a"), batches_of(2)).await.unwrap();
    let mut rollout = stopped(&site, &id).await;
    let (succeeded, _) = *rollout.tally.groups.keys().next().unwrap();
    let moved = MinionProgress { outcome: Outcome::NotTargeted, ..succeeded };
    rollout.tally.groups.insert((moved, false), 1);
    assert_eq!((rollout.ok(), rollout.warnings().len()), (Some(true), 0));
    rollout.row.retry_of = Some("r1".into());
    assert_eq!((rollout.ok(), rollout.warnings().len()), (Some(false), 1));
}

#[tokio::test(start_paused = true)]
async fn it_is_not_ok_if_the_retry_before_it_missed_a_minion() {
    let site = Site::start().await;
    add_untargeted(&site, "db2");
    site.minion("db1").script("a", Script::failing());
    let id = site.roll_out(command("*", "a"), batches_of(1)).await.unwrap();
    stopped(&site, &id).await;
    let first = retry(&site, &id, json!({"max_failures": 1})).await.unwrap();
    let outcomes = "failed not_targeted succeeded succeeded";
    assert_eq!(ending(&site, &first).await, (Done, outcomes.into()));
    site.minion("db1").script("a", Script::default());
    let second = stopped(&site, &retry(&site, &first, json!({})).await.unwrap()).await;
    assert_eq!((second.failures(), second.ok(), second.warnings().len()), (0, Some(false), 1));
}

#[tokio::test(start_paused = true)]
async fn it_is_ok_only_if_the_minions_that_other_retries_took_are_mended() {
    for is_mended in [false, true] {
        let site = Site::start().await;
        site.minion("db1").script("a", Script::failing());
        site.minion("web1").set_stopped(true);
        let id = site.roll_out(command("*", "a"), batches_of(3)).await.unwrap();
        stopped(&site, &id).await;
        let first = retry(&site, &id, json!({})).await.unwrap();
        assert_eq!(ending(&site, &first).await, (Halted, "failed".into()));
        if is_mended {
            site.minion("db1").script("a", Script::default());
            stopped(&site, &retry(&site, &first, json!({})).await.unwrap()).await;
        }
        site.minion("web1").set_stopped(false);
        let rest = retry(&site, &id, json!({"include_may_still_run": true})).await.unwrap();
        let rest = stopped(&site, &rest).await;
        assert_eq!((rest.failures(), rest.ok()), (0, Some(is_mended)));
    }
}
