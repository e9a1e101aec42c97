//! Rollouts, on the fake master.

mod checks;
mod masters;
mod retries;
mod stages;
mod upgrade;

use std::time::Duration;

use serde_json::json;

use super::{Rollout, RolloutError};
use crate::model::RolloutState::{self, Cancelled, Done, Halted, Paused, Running};
use crate::model::{Counts, Jid, RolloutPlan};
use crate::salt::fake::{Loss, PublishFault, Script};
use crate::testing::fleet::reads_of;
use crate::testing::{
    Node, Site, batches_of, command, eventually, key, pass, rollout_of, state_run, user,
};

async fn stopped(node: &Node, id: &str) -> Rollout {
    eventually("the rollout to stop", async || {
        Some(node.rollout(id).await).filter(|rollout| rollout.state() != Running)
    })
    .await
}

/// Its state, and the outcomes on `db1`, `web1` and `web2`.
async fn ending(node: &Node, id: &str) -> (RolloutState, String) {
    let rollout = stopped(node, id).await;
    let minions = node.rollout_minions(id).await;
    let mut counts = Counts::new();
    minions.iter().for_each(|minion| *counts.entry(minion.progress().outcome).or_default() += 1);
    assert_eq!(rollout.counts(), counts);
    let outcomes: Vec<_> = minions.iter().map(|minion| minion.progress().outcome.name()).collect();
    (rollout.state(), outcomes.join(" "))
}

/// Each minion's failure as the API spells it, or `-`.
async fn failures(node: &Node, id: &str) -> String {
    let minions = node.rollout_minions(id).await;
    let names = minions.iter().map(|minion| json!(minion.progress().failure()));
    names.map(|name| name.as_str().unwrap_or("-").to_owned()).collect::<Vec<_>>().join(" ")
}

/// The targets of the jobs with this mark, oldest first.
fn targets(site: &Site, mark: &str) -> serde_json::Value {
    let loads = site.master.published("cmd.run").into_iter().filter(|load| load["arg"][0] == mark);
    loads.map(|load| load["tgt"].clone()).collect()
}

/// Accepts a minion key that the master leaves out of every job, as if the target did not match it.
fn add_untargeted(site: &Site, id: &str) {
    site.replace_key(id);
}

fn all_succeeded() -> (RolloutState, String) {
    (Done, "succeeded succeeded succeeded".into())
}

/// A rollout in batches of one, of which the first is running until it is let go.
async fn held_on_db1(site: &Site) -> String {
    site.minion("db1").script("a", Script::held());
    let id = site.roll_out(command("*", "a"), batches_of(1)).await.unwrap();
    eventually("the first batch", async || (site.runs("a") == [1, 0, 0]).then_some(())).await;
    id
}

async fn steer(site: &Site, id: &str, to: RolloutState) -> Result<(), RolloutError> {
    site.gateway.rollouts.steer(&user("ann"), id, to).await
}

#[tokio::test(start_paused = true)]
async fn each_batch_is_a_job_for_the_next_minions() {
    let site = Site::start().await;
    let id = site.roll_out(command("*", "a"), batches_of(2)).await.unwrap();
    assert_eq!(ending(&site, &id).await, all_succeeded());
    assert_eq!(targets(&site, "a"), json!([["db1", "web1"], ["web2"]]));
    let rollout = site.rollout(&id).await;
    let batch = Jid::parse(site.rollout_minions(&id).await[2].jid.as_ref().unwrap()).unwrap();
    assert_eq!((rollout.ok(), rollout.row.batch), (Some(true), 2));
    assert_eq!(site.job(&batch).await.rollout, Some(id));
    assert_eq!(site.job_as("bob", &batch).await.unwrap().rollout, None);
}

#[tokio::test(start_paused = true)]
async fn a_batch_waits_for_the_last_one_and_then_for_the_pause() {
    let site = Site::start().await;
    site.minion("db1").script("a", Script::lasting(40));
    let plan = RolloutPlan { wait: Duration::from_secs(60), ..batches_of(1) };
    site.roll_out(command("*", "a"), plan).await.unwrap();
    pass(95).await;
    assert_eq!(site.runs("a"), [1, 0, 0]);
    pass(10).await;
    assert_eq!(site.runs("a"), [1, 1, 0]);
}

#[tokio::test(start_paused = true)]
async fn it_halts_once_more_than_max_failures_have_failed() {
    let site = Site::start().await;
    site.minion("db1").script("a", Script::failing());
    site.minion("web1").script("a", Script::failing());
    for (max_failures, state, outcomes) in [
        (0, Halted, "failed pending pending"),
        (1, Halted, "failed failed pending"),
        (2, Done, "failed failed succeeded"),
    ] {
        let plan = RolloutPlan { max_failures, ..batches_of(1) };
        let id = site.roll_out(command("*", "a"), plan).await.unwrap();
        assert_eq!(ending(&site, &id).await, (state, outcomes.into()));
    }
}

#[tokio::test(start_paused = true)]
async fn a_lost_job_a_silent_minion_and_a_missing_key_are_failures() {
    let site = Site::start().await;
    site.minion("db1").script("a", Script::losing(Loss::Process));
    site.minion("web1").set_stopped(true);
    let plan = RolloutPlan { max_failures: 2, ..batches_of(1) };
    let id = site.roll_out(command("db1,ghost,web1,web2", "a"), plan).await.unwrap();
    assert_eq!(ending(&site, &id).await, (Halted, "lost offline unresponsive pending".into()));
}

#[tokio::test(start_paused = true)]
async fn it_waits_for_a_batch_that_is_queued() {
    let site = Site::start().await;
    site.minion("db1").script("other", Script::lasting(120));
    site.run(state_run("db1", "other", false)).await;
    let id = site.roll_out(state_run("*", "a", true), batches_of(1)).await.unwrap();
    assert_eq!(ending(&site, &id).await, all_succeeded());
}

#[tokio::test(start_paused = true)]
async fn a_forged_return_sends_no_further_batch() {
    let site = Site::start().await;
    let id = held_on_db1(&site).await;
    let jid = site.rollout_minions(&id).await[0].jid.clone().unwrap();
    let data = json!({"jid": jid, "id": "db1", "fun": "cmd.run", "return": 1, "retcode": 0});
    site.master.fire(format!("salt/job/{jid}/ret/db1"), data);
    pass(60).await;
    assert_eq!(site.runs("a"), [1, 0, 0]);
}

#[tokio::test(start_paused = true)]
async fn a_pause_lets_the_batch_end_and_sends_no_other_until_it_is_resumed() {
    let site = Site::start().await;
    let id = held_on_db1(&site).await;
    steer(&site, &id, Paused).await.unwrap();
    site.minion("db1").let_go("a");
    pass(60).await;
    assert_eq!(ending(&site, &id).await, (Paused, "succeeded pending pending".into()));
    steer(&site, &id, Running).await.unwrap();
    assert_eq!(ending(&site, &id).await, all_succeeded());
}

#[tokio::test(start_paused = true)]
async fn a_cancelled_rollout_cannot_be_resumed() {
    let site = Site::start().await;
    let id = held_on_db1(&site).await;
    steer(&site, &id, Cancelled).await.unwrap();
    site.minion("db1").let_go("a");
    assert!(matches!(steer(&site, &id, Running).await, Err(RolloutError::WrongState(Cancelled))));
    pass(60).await;
    assert_eq!(site.runs("a"), [1, 0, 0]);
}

#[tokio::test(start_paused = true)]
async fn each_batch_needs_the_rules_and_the_client_that_are_in_force() {
    for (change, named) in [
        (json!({"external_auth": {"auto": {"ann": ["test.*"]}}}), "cmd.run"),
        (json!({"netapi_enable_clients": ["runner"]}), "netapi_enable_clients"),
    ] {
        let site = Site::start().await;
        let id = held_on_db1(&site).await;
        site.reconfigure(change).await;
        site.minion("db1").let_go("a");
        let reason = stopped(&site, &id).await.row.reason.unwrap();
        assert!(
            reason.starts_with("The next batch was refused") && reason.contains(named),
            "{reason}"
        );
        assert_eq!(site.runs("a"), [1, 0, 0]);
    }
}

#[tokio::test(start_paused = true)]
async fn it_goes_on_after_a_restart_with_its_secret_arguments() {
    let mut site = Site::start().await;
    site.minion("db1").script("a", Script::lasting(20));
    let id = site.roll_out(state_run("*", "a", false), batches_of(1)).await.unwrap();
    pass(5).await;
    site.restart_after(60).await;
    assert_eq!(ending(&site, &id).await, all_succeeded());
    assert_eq!(site.runs("a"), [1, 1, 1]);
}

#[tokio::test(start_paused = true)]
async fn another_gateway_takes_over_from_one_that_has_lost_the_master() {
    let site = Site::start().await;
    let id = held_on_db1(&site).await;
    let other = site.another_node().await;
    site.link.set_cut(true);
    site.minion("db1").let_go("a");
    assert_eq!(ending(&other, &id).await, all_succeeded());
    site.link.set_cut(false);
    pass(30).await;
    assert_eq!(site.runs("a"), [1, 1, 1]);
}

#[tokio::test(start_paused = true)]
async fn without_the_master_it_says_why_it_waits() {
    let site = Site::start().await;
    site.master.set_up(false);
    let id = site.roll_out(command("*", "a"), batches_of(1)).await.unwrap();
    pass(30).await;
    assert!(site.rollout(&id).await.row.reason.unwrap().contains("master"));
    site.master.set_up(true);
    assert_eq!(ending(&site, &id).await, all_succeeded());
}

#[tokio::test(start_paused = true)]
async fn a_batch_that_may_have_gone_out_is_unconfirmed_and_not_sent_again() {
    let site = Site::start().await;
    site.master.fail_next_publish("a", PublishFault::RequestLost);
    let plan = RolloutPlan { max_failures: 1, ..batches_of(1) };
    let id = site.roll_out(command("*", "a"), plan).await.unwrap();
    assert_eq!(ending(&site, &id).await, (Done, "failed succeeded succeeded".into()));
    assert!(site.rollout_minions(&id).await[0].unconfirmed);
    assert_eq!(site.rollout(&id).await.tally.unconfirmed, ["db1"]);
    assert_eq!(site.runs("a"), [0, 1, 1]);
}

#[tokio::test(start_paused = true)]
async fn a_batch_that_the_master_rejects_halts_it_and_is_no_failure() {
    let site = Site::start().await;
    site.master.fail_next_publish("a", PublishFault::Rejected);
    let id = site.roll_out(command("*", "a"), batches_of(1)).await.unwrap();
    assert_eq!(ending(&site, &id).await, (Halted, "pending pending pending".into()));
}

#[tokio::test(start_paused = true)]
async fn a_key_starts_its_rollout_once() {
    let site = Site::start().await;
    let start = async || {
        let rollouts = &site.gateway.rollouts;
        rollouts
            .start(&user("ann"), rollout_of(command("*", "a"), batches_of(3)), key("k", "one"))
            .await
            .unwrap()
    };
    let (first, second) = tokio::join!(start(), start());
    assert_eq!(first.id, second.id);
    assert_ne!(first.is_replay, second.is_replay);
    stopped(&site, &first.id).await;
    let repeat = start().await;
    assert_eq!((repeat.id, repeat.is_replay), (first.id, true));
    assert_eq!(site.runs("a"), [1, 1, 1]);
}

#[tokio::test(start_paused = true)]
async fn batches_pauses_and_listings_read_no_more_rows_among_many_minions() {
    let site = Site::start().await;
    // They come after the real ones, and the first of them halts the rollout.
    let ghosts: Vec<_> = (0..2000).map(|number| format!("zz{number}")).collect();
    let call = command(&format!("db1,web1,web2,{}", ghosts.join(",")), "a");
    let plan = RolloutPlan { wait: Duration::from_secs(5), ..batches_of(1) };
    let ((), reads) = reads_of(async {
        let id = site.roll_out(call, plan).await.unwrap();
        assert_eq!(stopped(&site, &id).await.state(), Halted);
        let page = site.gateway.rollouts.list(&user("ann"), None, None, 9).await.unwrap();
        assert_eq!(Vec::from_iter(page.items[0].counts().into_values()), [1999, 3, 1]);
    })
    .await;
    assert!(reads.rows < ghosts.len() / 2, "{reads:?}");
}
