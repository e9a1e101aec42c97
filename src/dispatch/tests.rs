use serde_json::json;

use super::{Cause, Delivery, HasDelivery, Submission, exact_work};
use crate::config::JobClient;
use crate::model::{Family, FunctionCall, Map, MinionCall, Outcome};
use crate::policy::Refusal;
use crate::salt::fake::{PublishFault, Script};
use crate::testing::{Site, command, key, pass, user};

#[tokio::test(start_paused = true)]
async fn a_refused_job_is_not_published() {
    let site = Site::start().await;
    for (who, target) in [("bob", "*"), ("bob", "db1"), ("ann", "nobody*")] {
        let error = site.submit(who, command(target, "a"), None).await.unwrap_err();
        assert_eq!(error.delivery(), Delivery::Refused, "{target}");
    }
    assert_eq!(site.master.published("cmd.run").len(), 0);
}

#[tokio::test(start_paused = true)]
async fn a_limited_users_job_is_published_to_a_list_under_their_name() {
    let site = Site::start().await;
    site.submit("bob", command("web*", "a"), None).await.unwrap();
    let load = &site.master.published("cmd.run")[0];
    assert_eq!(json!([load["tgt"], load["user"]]), json!([["web1", "web2"], "bob"]));
}

#[tokio::test(start_paused = true)]
async fn approval_needs_an_enabled_client() {
    let site = Site::with(json!({"netapi_enable_clients": ["local_batch"]})).await;
    let dispatch = &site.gateway.dispatch;
    for (client, is_enabled) in [
        (JobClient::Single, false),
        (JobClient::Subset, false),
        (JobClient::Batch, true),
        (JobClient::Rollout, true),
    ] {
        let approved = dispatch.approve_job(&user("ann"), command("*", "a"), client).await;
        assert_eq!(approved.is_ok(), is_enabled, "{:?}", client.names());
    }
    let call = FunctionCall::new(Family::Runner, "test.arg", Map::new());
    let error = dispatch.submit(&user("ann"), Submission::Function(call), None).await.err();
    assert!(error.unwrap().to_string().contains("`netapi_enable_clients` must hold runner"));
}

#[tokio::test(start_paused = true)]
async fn without_the_master_nothing_is_sent_and_the_key_is_free() {
    let site = Site::start().await;
    site.master.set_up(false);
    let error = site.submit("ann", command("*", "a"), key("k", "one")).await.unwrap_err();
    assert_eq!(error.delivery(), Delivery::NotSent);
    site.master.set_up(true);
    pass(30).await;
    assert_eq!(site.runs("a"), [0, 0, 0]);
    site.finished(&site.submit("ann", command("*", "b"), key("k", "other")).await.unwrap()).await;
    assert_eq!(site.runs("b"), [1, 1, 1]);
}

#[tokio::test(start_paused = true)]
async fn a_publish_that_the_master_rejects_frees_its_key() {
    let site = Site::start().await;
    site.master.fail_next_publish("a", PublishFault::Rejected);
    let error = site.submit("ann", command("*", "a"), key("k", "one")).await.unwrap_err();
    assert_eq!(error.delivery(), Delivery::Refused);
    site.finished(&site.submit("ann", command("*", "a"), key("k", "one")).await.unwrap()).await;
    assert_eq!(site.runs("a"), [1, 1, 1]);
}

#[tokio::test(start_paused = true)]
async fn the_bus_shows_that_a_job_went_out_whose_reply_was_lost() {
    let site = Site::start().await;
    site.master.fail_next_publish("a", PublishFault::ReplyLost);
    assert_eq!(site.finished(&site.run(command("db1", "a")).await).await, "db1:succeeded");
    assert_eq!(site.master.published("cmd.run").len(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_job_that_may_have_gone_out_is_named_and_never_sent_again() {
    let site = Site::start().await;
    site.master.fail_next_publish("a", PublishFault::RequestLost);
    let error = site.submit("ann", command("*", "a"), key("k", "one")).await.unwrap_err();
    let Delivery::MaybeSent(Some(jid)) = error.delivery() else { panic!("{error}") };
    assert_eq!(site.submit("ann", command("*", "a"), key("k", "one")).await.unwrap(), jid);
    assert!(site.job(&jid).await.warnings[0].contains("Nothing shows"));
    assert_eq!(site.runs("a"), [0, 0, 0]);
}

#[tokio::test(start_paused = true)]
async fn a_key_runs_its_job_once_at_any_gateway() {
    let mut site = Site::start().await;
    let other = site.another_node().await;
    let (one, two) = tokio::join!(
        site.submit("ann", command("*", "a"), key("k", "one")),
        other.submit("ann", command("*", "a"), key("k", "one")),
    );
    site.restart_after(1).await;
    let three = site.submit("ann", command("*", "a"), key("k", "one")).await.unwrap();
    assert_eq!([one.unwrap(), two.unwrap()], [three.clone(), three]);
    assert_eq!(site.runs("a"), [1, 1, 1]);
}

#[tokio::test(start_paused = true)]
async fn a_key_is_one_users_and_for_one_request() {
    let site = Site::start().await;
    let first = site.submit("ann", command("web1", "a"), key("k", "one")).await.unwrap();
    let error = site.submit("ann", command("web1", "b"), key("k", "other")).await.unwrap_err();
    assert!(matches!(*error.0, Cause::KeyMismatch), "{error}");
    assert_ne!(site.submit("bob", command("web1", "a"), key("k", "one")).await.unwrap(), first);
}

#[tokio::test(start_paused = true)]
async fn a_repeat_finds_the_job_of_a_gateway_that_died_waiting_for_the_reply() {
    let site = Site::start().await;
    site.master.fail_next_publish("a", PublishFault::ReplyLost);
    let dying = async {
        pass(5).await;
        site.kill().await;
    };
    let _ = tokio::join!(site.submit("ann", command("*", "a"), key("k", "one")), dying);
    let successor = site.another_node().await;
    let jid = successor.submit("ann", command("*", "a"), key("k", "one")).await.unwrap();
    assert_eq!(successor.finished(&jid).await, "db1:succeeded web1:succeeded web2:succeeded");
    assert_eq!(site.runs("a"), [1, 1, 1]);
}

#[tokio::test(start_paused = true)]
async fn a_jid_is_used_once() {
    let site = Site::start().await;
    let jid = site.run(command("web1", "a")).await;
    let again = MinionCall { jid: Some(jid), ..command("web1", "b") };
    assert_eq!(site.submit("bob", again, None).await.unwrap_err().delivery(), Delivery::Refused);
    assert_eq!(site.runs("b"), [0, 0, 0]);
}

#[tokio::test(start_paused = true)]
async fn only_the_owner_cancels_without_a_rule_for_it() {
    let site = Site::start().await;
    site.minion("web1").script("a", Script::held());
    let anns = site.run(command("web1", "a")).await;
    let bobs = site.submit("bob", command("web1", "a"), None).await.unwrap();
    for (who, jid, is_possible) in
        [("bob", &anns, false), ("bob", &bobs, true), ("ann", &bobs, true)]
    {
        let job = site.job_as(who, jid).await.unwrap();
        let obstacle = site.gateway.dispatch.obstacle_to_cancel(&user(who), &job).await.unwrap();
        assert_eq!(obstacle.is_none(), is_possible, "{who}: {obstacle:?}");
    }
    let error = site.cancel("bob", &anns).await.unwrap_err();
    assert!(matches!(*error.0, Cause::Refusal(Refusal::Denied(_))), "{error}");
    site.cancel("bob", &bobs).await.unwrap();
    site.until(&bobs, "web1", Outcome::Lost, "Cancelled by bob").await;
    site.until(&anns, "web1", Outcome::Running, "").await;
}

#[tokio::test(start_paused = true)]
async fn a_job_that_has_ended_cannot_be_cancelled() {
    let site = Site::start().await;
    let jid = site.run(command("*", "a")).await;
    site.finished(&jid).await;
    assert!(matches!(*site.cancel("ann", &jid).await.unwrap_err().0, Cause::CannotCancel(_)));
    let obstacle =
        site.gateway.dispatch.obstacle_to_cancel(&user("ann"), &site.job(&jid).await).await;
    assert_eq!(obstacle.unwrap().unwrap(), "the job is not running anywhere");
    assert_eq!(site.master.published("saltutil.kill_job").len(), 0);
}

#[tokio::test(start_paused = true)]
async fn the_data_of_a_running_job_stays_deleted_when_it_returns() {
    let site = Site::start().await;
    site.minion("web1").script("a", Script::lasting(30));
    let jid = site.run(command("web*", "a")).await;
    let job = site.job(&jid).await;
    pass(1).await;
    site.gateway.dispatch.delete_job_data(&user("ann"), &jid, job.owner.as_ref()).await.unwrap();
    assert_eq!(site.finished(&jid).await, "web1:succeeded web2:succeeded");
    assert!(site.results(&jid).await.iter().all(|row| row.return_json.is_none()));
    assert!(site.job(&jid).await.arguments_gone());
}

#[test]
fn arguments_that_would_not_arrive_as_given_are_refused() {
    for (args, named) in [(json!(["a", "b=c"]), "args[1]"), (json!(["-p<redacted>"]), "args[0]")] {
        let error = exact_work("a.b", args.as_array().unwrap().clone(), Map::new()).unwrap_err();
        assert!(error.to_string().contains(named), "{error}");
    }
    assert!(exact_work("a.b", vec!["a == b".into()], Map::new()).is_ok());
}
