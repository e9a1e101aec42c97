//! A batch's check.

use saltgate_api::rollout_plans::Phase;

use super::*;
use crate::model::{CheckState, Work};
use crate::rollouts::NewRollout;
use crate::store::JobFilter;
use crate::testing::{checked, plan};

/// The job `a` in batches of this size, each with 60 seconds for the check `ok`.
fn gated(size: usize) -> NewRollout {
    checked(rollout_of(command("*", "a"), batches_of(size)), "ok", 60)
}

async fn until_checking(node: &Node, id: &str) {
    let is_checking = async || (node.rollout(id).await.phase() == Some(Phase::Check)).then_some(());
    eventually("the check", is_checking).await;
}

/// With `J` for the jid of the last try.
async fn check_reason(node: &Node, id: &str, place: usize) -> String {
    let minions = node.rollout_minions(id).await;
    let jid = minions[place].check_jid.as_deref().unwrap_or("J");
    minions[place].check_reason.as_ref().unwrap().replace(jid, "J")
}

#[tokio::test(start_paused = true)]
async fn it_is_tried_again_only_where_it_has_not_passed_and_holds_up_the_next_batch() {
    let site = Site::start().await;
    site.minion("web1").answer("ok", json!(false));
    let id = site.start_rollout(gated(2)).await;
    pass(30).await;
    assert_eq!((site.runs("a"), site.runs("ok")[0]), ([1, 1, 0], 1));
    assert_eq!(check_reason(&site, &id, 1).await, "Its last try (job J) returned false.");
    site.minion("web1").answer("ok", json!(0));
    let done = stopped(&site, &id).await;
    assert_eq!((done.ok(), site.runs("a")), (Some(true), [1, 1, 1]));
    assert_eq!(done.tally.count_by(|it| it.check), [(CheckState::Passed, 3)].into());
}

#[tokio::test(start_paused = true)]
async fn only_a_success_with_the_expected_return_passes() {
    let site = Site::start().await;
    site.minion("db1").answer("ok", json!("2.0"));
    site.minion("web1").answer("ok", json!("1.9"));
    site.minion("web2").answer("ok", json!("2.0"));
    site.minion("web2").script("ok", Script::failing());
    let mut new = gated(3);
    new.plan.max_failures = 2;
    new.check.as_mut().unwrap().expect = Some(json!("2.0"));
    let id = site.start_rollout(new).await;
    assert_eq!(ending(&site, &id).await, all_succeeded());
    assert_eq!(failures(&site, &id).await, "- check_failed check_failed");
    assert_eq!(site.rollout(&id).await.ok(), Some(false));
    let reason =
        "It did not pass within 60 s. Its last try (job J) did not return the expected value.";
    assert_eq!(check_reason(&site, &id, 1).await, reason);
    assert!(site.runs("ok")[1] < 20, "{:?}", site.runs("ok"));
}

#[tokio::test(start_paused = true)]
async fn the_reason_of_a_halt_tells_failed_from_silent_from_a_failed_check() {
    let site = Site::start().await;
    site.minion("db1").script("a", Script::failing());
    site.minion("web1").set_stopped(true);
    site.minion("web2").answer("ok", json!(false));
    let id = site.start_rollout(gated(3)).await;
    assert_eq!(
        stopped(&site, &id).await.row.reason.unwrap(),
        "The job failed on db1. No answer came from web1. The check failed on web2. That is 3 failures, and max_failures is 0."
    );
    assert_eq!(site.runs("ok")[..2], [0, 0]);
    let refusal = steer(&site, &id, Running).await.unwrap_err().to_string();
    assert_eq!(refusal, "the rollout is halted; a halted rollout is continued by retrying it");
}

#[tokio::test(start_paused = true)]
async fn a_minion_that_reboots_is_waited_for_and_one_that_stays_away_fails() {
    let site = Site::start().await;
    for id in ["db1", "web1"] {
        site.minion(id).answer("ok", json!(false));
    }
    let id = site.start_rollout(gated(3)).await;
    until_checking(&site, &id).await;
    for id in ["db1", "web1"] {
        site.minion(id).set_stopped(true);
        site.minion(id).answer("ok", json!(true));
    }
    pass(35).await;
    site.minion("db1").set_stopped(false);
    assert_eq!(stopped(&site, &id).await.state(), Halted);
    assert_eq!(failures(&site, &id).await, "- check_failed -");
    assert!(check_reason(&site, &id, 1).await.ends_with("(job J) got no answer from the minion."));
}

#[tokio::test(start_paused = true)]
async fn a_try_that_hangs_is_not_repeated_and_delays_no_other_minion() {
    let site = Site::start().await;
    site.minion("db1").script("ok", Script::held());
    site.minion("web1").answer("ok", json!(false));
    site.minion("web2").script(
        "ok",
        Script {
            duration: Duration::from_secs(40),
            loss: Some(Loss::ReturnEvent),
            ..Script::default()
        },
    );
    let id = site.start_rollout(gated(3)).await;
    pass(20).await;
    site.minion("web1").answer("ok", json!(true));
    stopped(&site, &id).await;
    site.minion("db1").let_go("ok");
    pass(10).await;
    assert_eq!(failures(&site, &id).await, "check_failed - -");
    assert_eq!([site.runs("ok")[0], site.runs("ok")[2]], [1, 1]);
}

#[tokio::test(start_paused = true)]
async fn a_late_success_of_the_job_is_not_a_passed_check() {
    let site = Site::start().await;
    site.minion("db1").freeze();
    let mut new = gated(1);
    new.plan = plan(json!({"batch_size": 1, "max_failures": 1, "batch_wait_seconds": 100}));
    let id = site.start_rollout(new).await;
    pass(60).await;
    site.minion("db1").thaw();
    assert_eq!(ending(&site, &id).await, all_succeeded());
    assert_eq!(failures(&site, &id).await, "unchecked - -");
    assert_eq!((site.rollout(&id).await.ok(), site.runs("ok")), (Some(false), [0, 1, 1]));
}

#[tokio::test(start_paused = true)]
async fn a_forged_return_does_not_pass() {
    let site = Site::start().await;
    site.minion("db1").script("ok", Script::held());
    let id = site.start_rollout(gated(1)).await;
    eventually("the first try", async || (site.runs("ok")[0] == 1).then_some(())).await;
    let jid = site.master.published("cmd.run")[1]["jid"].as_str().unwrap().to_owned();
    let data = json!({"jid": jid, "id": "db1", "fun": "cmd.run", "return": true, "retcode": 0});
    site.master.fire(format!("salt/job/{jid}/ret/db1"), data);
    assert_eq!(ending(&site, &id).await, (Halted, "succeeded pending pending".into()));
}

#[tokio::test(start_paused = true)]
async fn it_survives_a_kill_in_each_phase_and_the_outage_uses_none_of_its_time() {
    // Each batch takes 3 s for its job, and 3 s for its check.
    for (millis, outage) in [(1500, 100), (3100, 0), (4500, 100), (6200, 0)] {
        let mut site = Site::start().await;
        for id in crate::testing::MINIONS {
            ["a", "ok"].iter().for_each(|mark| site.minion(id).script(mark, Script::lasting(3)));
        }
        let id = site.start_rollout(gated(2)).await;
        tokio::time::sleep(Duration::from_millis(millis)).await;
        site.restart_after(outage).await;
        assert_eq!(stopped(&site, &id).await.ok(), Some(true), "{millis}");
        assert_eq!([site.runs("a"), site.runs("ok")], [[1; 3]; 2], "{millis}");
    }
}

#[tokio::test(start_paused = true)]
async fn another_gateway_goes_on_with_the_time_that_is_left() {
    let site = Site::start().await;
    site.minion("db1").answer("ok", json!(false));
    let id = site.start_rollout(gated(1)).await;
    let other = site.another_node().await;
    pass(50).await;
    site.kill().await;
    pass(30).await;
    assert_eq!(other.rollout(&id).await.state(), Halted);
    assert_eq!(site.runs("a"), [1, 0, 0]);
}

#[tokio::test(start_paused = true)]
async fn a_takeover_near_the_end_leaves_time_for_an_answer() {
    let mut site = Site::start().await;
    site.minion("db1").answer("ok", json!(false));
    let id = site.start_rollout(gated(3)).await;
    until_checking(&site, &id).await;
    pass(58).await;
    site.kill().await;
    site.minion("db1").answer("ok", json!(true));
    site.minion("db1").script("ok", Script::lasting(9));
    site.restart_after(100).await;
    assert_eq!(stopped(&site, &id).await.ok(), Some(true));
}

#[tokio::test(start_paused = true)]
async fn it_is_authorised_at_the_start_and_for_each_try() {
    let site = Site::start().await;
    let mut new = checked(rollout_of(command("web*", "a"), batches_of(1)), "ok", 60);
    new.check.as_mut().unwrap().call.work = Work::one("test.ping", Vec::new());
    let refused = site.gateway.rollouts.start(&user("bob"), new, None).await;
    assert!(refused.unwrap_err().to_string().contains("test.ping"));

    site.minion("db1").answer("ok", json!(false));
    let id = site.start_rollout(gated(1)).await;
    until_checking(&site, &id).await;
    site.reconfigure(json!({"external_auth": {"auto": {"ann": ["test.*"]}}})).await;
    assert!(stopped(&site, &id).await.row.reason.unwrap().starts_with("The check was refused"));
    pass(5).await;
    assert_eq!((failures(&site, &id).await, site.runs("a")), ("unchecked - -".into(), [1, 0, 0]));
}

#[tokio::test(start_paused = true)]
async fn a_pause_lets_it_go_on_and_a_cancel_ends_it() {
    let site = Site::start().await;
    site.minion("db1").answer("ok", json!(false));
    let id = site.start_rollout(gated(1)).await;
    until_checking(&site, &id).await;
    for (state, goes_on) in [(Paused, true), (Cancelled, false)] {
        steer(&site, &id, state).await.unwrap();
        pass(1).await;
        let before = site.runs("ok");
        pass(15).await;
        assert_eq!(site.runs("ok") != before, goes_on);
    }
    assert_eq!(site.rollout(&id).await.phase(), None);
    assert!(check_reason(&site, &id, 0).await.starts_with("The rollout was cancelled"));
}

#[tokio::test(start_paused = true)]
async fn its_tries_leave_no_secret_and_no_status() {
    let mut site = Site::start().await;
    site.minion("db1").script("PLANTED", Script::failing());
    let mut new = gated(1);
    new.check.as_mut().unwrap().call = state_run("*", "PLANTED", false);
    let id = site.start_rollout(new).await;
    until_checking(&site, &id).await;
    site.restart_after(5).await;
    let row = stopped(&site, &id).await.row;
    assert!(row.reason.unwrap().starts_with("The check failed on db1."));
    let jobs = site.store().jobs(&JobFilter::default(), 99).await.unwrap();
    assert_eq!(jobs.iter().filter(|job| job.is_check).count(), jobs.len() - 1);
    assert_eq!(site.runs("PLANTED")[0], jobs.len() - 1);
    let mut stored = jobs.into_iter().map(|job| job.call_json).chain(row.check_json);
    assert!(stored.all(|text| !text.contains("PLANTED")));
    assert!(site.store().rollout_secrets(&id).await.unwrap().is_none());
    assert_eq!(site.store().status_calls().await.unwrap(), [""; 0]);
}

#[tokio::test(start_paused = true)]
async fn a_reason_quotes_only_short_values_of_a_check_without_secrets() {
    let unexpected = "did not return the expected value";
    let secret = json!({"__kwarg__": true, "password": "hunter2hunter2"});
    for (arg, of_db1) in [
        (vec![json!("ok")], "returned 22 where 0 was expected"),
        (vec![json!("ok"), secret], unexpected),
    ] {
        let site = Site::start().await;
        site.minion("db1").answer("ok", json!(22));
        site.minion("web1").answer("ok", json!(123_456));
        site.minion("web2").answer("ok", json!(0));
        site.minion("web2").script("ok", Script::failing());
        let mut new = gated(3);
        let check = new.check.as_mut().unwrap();
        check.call.work = Work::one("cmd.run", arg);
        check.expect = Some(json!(0));
        let id = site.start_rollout(new).await;
        stopped(&site, &id).await;
        for (place, what) in [of_db1, unexpected, "failed with retcode 1"].into_iter().enumerate() {
            let reason = format!("It did not pass within 60 s. Its last try (job J) {what}.");
            assert_eq!(check_reason(&site, &id, place).await, reason);
        }
    }
}
