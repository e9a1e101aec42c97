//! Stages, holds and groups.

use saltgate_api::rollout_plans::{OnResume, Phase};

use super::*;
use crate::rollouts::MinionPage;
use crate::testing::fleet::user_with;
use crate::testing::plan;

async fn start(site: &Site, fields: serde_json::Value) -> String {
    site.roll_out(command("*", "a"), plan(fields)).await.unwrap()
}

fn in_racks(site: &Site, racks: [serde_json::Value; 3]) {
    for (id, rack) in crate::testing::MINIONS.into_iter().zip(racks) {
        site.set_grains(id, json!({"site": {"rack": rack}}));
    }
}

#[tokio::test(start_paused = true)]
async fn it_holds_after_the_canary_through_a_restart_until_it_is_resumed() {
    let mut site = Site::start().await;
    let id = start(&site, json!({"stages": [1, "100%"], "hold_after": [1, 2]})).await;
    stopped(&site, &id).await;
    site.restart_after(600).await;
    pass(60).await;
    let held = site.rollout(&id).await;
    assert!(held.is_held() && held.ok().is_none() && held.phase().is_none());
    assert_eq!(
        (held.on_resume(), held.next_batch().unwrap().minions),
        (Some(OnResume::SendBatch), 2)
    );
    assert_eq!(site.runs("a"), [1, 0, 0]);

    steer(&site, &id, Running).await.unwrap();
    assert_eq!(ending(&site, &id).await, all_succeeded());
    assert_eq!(targets(&site, "a"), json!([["db1"], ["web1", "web2"]]));
}

#[tokio::test(start_paused = true)]
async fn a_last_stage_holds_after_each_of_its_batches() {
    let site = Site::start().await;
    let id = start(&site, json!({"batch_size": 1, "hold_after": 1})).await;
    for runs in [[1, 0, 0], [1, 1, 0]] {
        assert!(stopped(&site, &id).await.is_held());
        assert_eq!(site.runs("a"), runs);
        let batch = runs.iter().sum::<usize>() as u64;
        let resume =
            async |batch| site.gateway.rollouts.resume(&user("ann"), &id, Some(batch)).await;
        assert!(matches!(resume(batch - 1).await, Err(RolloutError::Conflict(_))));
        resume(batch).await.unwrap();
    }
    assert_eq!(ending(&site, &id).await, all_succeeded());
}

#[tokio::test(start_paused = true)]
async fn a_resume_does_what_was_announced_and_skips_no_hold() {
    let site = Site::start().await;
    for (fields, retcode, announced, state) in [
        (json!({"stages": [1, 2], "hold_after": 1}), 0, OnResume::Hold, Paused),
        (json!({"stages": [1, 2], "hold_after": 1}), 1, OnResume::Halt, Halted),
        (json!({"stages": [3], "hold_after": 1}), 0, OnResume::Finish, Done),
    ] {
        site.minion("db1").script("a", Script { retcode, ..Script::lasting(20) });
        let id = start(&site, fields).await;
        pass(5).await;
        steer(&site, &id, Paused).await.unwrap();
        let paused = site.rollout(&id).await;
        assert_eq!(
            (paused.phase(), paused.on_resume()),
            (Some(Phase::Job), Some(OnResume::FinishBatch))
        );
        pass(30).await;
        assert_eq!(site.rollout(&id).await.on_resume(), Some(announced));
        steer(&site, &id, Running).await.unwrap();
        assert_eq!(stopped(&site, &id).await.state(), state);
    }
}

#[tokio::test(start_paused = true)]
async fn between_batches_it_says_when_the_next_is_due() {
    let site = Site::start().await;
    let id = start(&site, json!({"stages": [1, 2], "batch_wait_seconds": 600})).await;
    pass(10).await;
    let rollout = site.rollout(&id).await;
    let next = rollout.next_batch().unwrap();
    assert_eq!((rollout.phase(), next.batch, next.stage), (Some(Phase::Wait), 2, 2));
    assert!(jiff::Timestamp::now().duration_until(next.due_at.unwrap()).as_secs() > 500);
}

#[tokio::test(start_paused = true)]
async fn groups_go_in_the_order_of_their_values_and_those_without_one_last() {
    let site = Site::start().await;
    for (racks, batches, warnings) in [
        ([json!("b"), json!("a"), json!("b")], json!([["web1"], ["db1", "web2"]]), 0),
        ([json!(null), json!(10), json!(9)], json!([["web2"], ["web1"], ["db1"]]), 1),
    ] {
        in_racks(&site, racks);
        let mark = format!("{warnings} warnings");
        let by_rack = plan(json!({"group_by": "site:rack"}));
        let id = site.roll_out(command("*", &mark), by_rack).await.unwrap();
        assert_eq!(stopped(&site, &id).await.row.plan.warnings.len(), warnings);
        assert_eq!(targets(&site, &mark), batches);
    }
    let misspelt = site.roll_out(command("*", "a"), plan(json!({"group_by": "rakc"}))).await;
    assert!(matches!(misspelt, Err(RolloutError::Invalid(why)) if why.contains("rakc")));
}

#[tokio::test(start_paused = true)]
async fn groups_need_the_right_to_read_grains() {
    let site = Site::start().await;
    in_racks(&site, [json!("a"), json!("b"), json!("c")]);
    let rollouts = &site.gateway.rollouts;
    // The answer must not tell whether the grain exists either.
    for grain in ["site:rack", "absent"] {
        let new = rollout_of(command("web*", "a"), plan(json!({"group_by": grain})));
        let refused = rollouts.start(&user("bob"), new, None).await;
        assert!(matches!(refused, Err(RolloutError::Refused(_))), "{grain}");
    }
    let id = start(&site, json!({"group_by": "site:rack"})).await;
    let reader = user_with(json!([{"@runner": ["jobs.lookup_jid"]}, {"web1": ["grains.items"]}]));
    let page = MinionPage { limit: 9, ..MinionPage::default() };
    let (_, page) = rollouts.get(&reader, &id, page).await.unwrap();
    let groups = Vec::from_iter(page.items.iter().map(|it| it.planned.group_value.as_deref()));
    assert_eq!(groups, [None, Some("b"), None]);
}

#[tokio::test(start_paused = true)]
async fn a_host_that_has_taken_an_id_since_the_start_is_not_sent_the_job() {
    let site = Site::start().await;
    let id = held_on_db1(&site).await;
    site.replace_key("web1");
    site.minion("db1").let_go("a");
    assert_eq!(ending(&site, &id).await, (Halted, "succeeded offline pending".into()));
    assert!(
        site.rollout_minions(&id).await[1].reason.as_ref().unwrap().contains("key has changed")
    );
    assert_eq!(site.runs("a"), [1, 0, 0]);
}

#[tokio::test(start_paused = true)]
async fn the_next_minion_stands_in_for_a_canary_that_is_not_targeted() {
    let site = Site::start().await;
    add_untargeted(&site, "a1");
    add_untargeted(&site, "a2");
    site.minion("db1").answer("ok", json!(false));
    let new = rollout_of(command("*", "a"), plan(json!({"stages": [1, "100%"]})));
    let id = site.start_rollout(crate::testing::checked(new, "ok", 5)).await;
    let outcomes = "not_targeted not_targeted succeeded pending pending";
    assert_eq!(ending(&site, &id).await, (Halted, outcomes.into()));
    assert_eq!(site.runs("a"), [1, 0, 0]);
}

#[tokio::test(start_paused = true)]
async fn the_hold_comes_after_the_stand_ins_and_the_rest_are_divided_afresh() {
    let mut site = Site::start().await;
    add_untargeted(&site, "a1");
    site.set_grains("a1", json!({"site": {"rack": "a"}}));
    in_racks(&site, [json!("b"), json!("b"), json!("b")]);
    let gates = json!({"stages": [2, 1, "100%"], "hold_after": [1, 2], "group_by": "site:rack"});
    let id = start(&site, gates).await;
    assert!(stopped(&site, &id).await.is_held());
    site.restart_after(60).await;
    pass(60).await;
    assert_eq!((site.runs("a"), site.rollout(&id).await.row.batch), ([1, 1, 0], 1));
    steer(&site, &id, Running).await.unwrap();
    let rollout = stopped(&site, &id).await;
    let minions = Vec::from_iter(rollout.row.plan.planned.iter().map(|it| it.minions));
    assert_eq!((rollout.ok(), minions), (Some(true), vec![3, 1]));
}

#[tokio::test(start_paused = true)]
async fn a_silent_canary_within_the_budget_gets_a_stand_in_too() {
    let site = Site::start().await;
    site.minion("db1").set_stopped(true);
    site.minion("web1").script("a", Script::failing());
    let id = start(&site, json!({"stages": [1, "100%"], "max_failures": 1})).await;
    assert_eq!(ending(&site, &id).await, (Halted, "unresponsive failed pending".into()));
}

#[tokio::test(start_paused = true)]
async fn the_rest_keep_their_batches_until_a_stand_in_has_run() {
    let site = Site::start().await;
    for id in ["a1", "a2", "a3"] {
        add_untargeted(&site, id);
    }
    site.minion("db1").script("a", Script::held());
    let id = start(&site, json!({"stages": [1, 1, 2]})).await;
    let batches = async || {
        let minions = site.rollout_minions(&id).await;
        Vec::from_iter(minions.iter().map(|it| it.planned.batch))
    };
    eventually("the stand-in", async || (site.runs("a") == [1, 0, 0]).then_some(())).await;
    assert_eq!(batches().await, [1, 1, 1, 1, 4, 4]);
    site.minion("db1").let_go("a");
    let rollout = stopped(&site, &id).await;
    assert_eq!(batches().await, [1, 1, 1, 1, 2, 3]);
    let minions = Vec::from_iter(rollout.row.plan.planned.iter().map(|it| it.minions));
    assert_eq!((rollout.ok(), minions), (Some(true), vec![4, 1, 1]));
}
