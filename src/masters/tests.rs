//! Jobs on three fake masters: `a` and `b` share minions, and `c` has another host called `db1`.

mod deadlines;
mod rights;
mod streams;

use serde_json::json;

use super::*;
use crate::dispatch::{Delivery, DispatchError, HasDelivery, Submission};
use crate::jobs::{JobSummary, ResultFilter};
use crate::model::{Family, FunctionCall, Map, MinionCall, PartState, Target, Work};
use crate::salt::fake::{PublishFault, Script};
use crate::store::{Fault, JobFilter};
use crate::testing::{Attached, Node, Site, command, eventually, key, pass, user};

const EVERYWHERE: &str =
    "db1:succeeded db1:succeeded hot:succeeded moved:succeeded web1:succeeded web2:succeeded";

/// `bob` may run commands on `web*` at `a`, on every minion at `b`, and is unknown at `c`. `cy` may
/// do anything at `a`, and is unknown elsewhere.
pub(crate) async fn three_masters() -> [Site; 3] {
    let full = json!([".*", "@runner", "@wheel"]);
    let with = |users| json!({"external_auth": {"auto": users}, "rest_timeout": 8});
    let users = json!({"ann": full, "bob": [{"web*": ["cmd.run"]}], "cy": full});
    let a = Site::named("a", &["db1", "hot", "moved", "web1"], with(users)).await;
    let users = json!({"ann": full, "bob": ["cmd.run"]});
    let b = a.beside("b", &["hot", "moved", "web2"], with(users)).await;
    let c = a.beside("c", &["db1"], with(json!({"ann": full}))).await;
    b.share_minion(&a, "hot", Attached::Both);
    b.share_minion(&a, "moved", Attached::Here);
    pass(11).await;
    [a, b, c]
}

fn parts(job: &JobSummary) -> String {
    let each = job.masters.iter().map(|it| format!("{}:{}", it.master, <&str>::from(it.state)));
    each.collect::<Vec<_>>().join(" ")
}

fn kind(error: &DispatchError) -> ErrorKind {
    match &*error.0 {
        crate::dispatch::Cause::Remote(error) => error.kind,
        other => panic!("{other}"),
    }
}

async fn listed(node: &Node, who: &str, masters: &str) -> (Vec<Jid>, Vec<String>) {
    let choice = MasterChoice::from_query(vec![masters.into()]).unwrap();
    let who = user(who);
    let listing = node.gateway.masters.list(&who, &choice, JobFilter::default(), 50);
    let (page, warnings) = listing.await.unwrap();
    (page.items.into_iter().map(|job| job.jid).collect(), warnings)
}

#[tokio::test(start_paused = true)]
async fn each_host_runs_the_job_once_from_any_gateway() {
    let [a, b, c] = three_masters().await;
    for (site, mark) in [(&a, "from a"), (&b, "from b"), (&c, "from c")] {
        let jid = site.submit_on("all", "ann", command("*", mark), None).await.unwrap();
        assert_eq!(a.finished(&jid).await, EVERYWHERE);
        let job = c.job(&jid).await;
        assert_eq!((job.ok, parts(&job)), (Some(true), "a:sent b:sent c:sent".into()));
        assert_eq!(job.spec.call.target, "*");
        let hosts =
            [(&a, "db1"), (&a, "hot"), (&a, "moved"), (&a, "web1"), (&b, "web2"), (&c, "db1")];
        assert_eq!(hosts.map(|(site, id)| site.minion(id).times_begun(mark)), [1; 6]);
        assert_eq!(b.master.published("cmd.run").last().unwrap()["jid"], jid.as_str());

        for (master, count) in [(None, 2), (Some("a"), 1), (Some("c"), 1), (Some("b"), 0)] {
            let filter = ResultFilter {
                master: master.map(String::from),
                minions: ["db1".into()].into(),
                ..ResultFilter::default()
            };
            let mut job = b.job(&jid).await;
            let page = b.gateway.masters.results(&user("ann"), &mut job, None, &filter, 9).await;
            assert_eq!(page.unwrap().items.len(), count, "{master:?}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_listed_id_is_offline_only_if_no_master_has_its_key() {
    let [a, _b, c] = three_masters().await;
    let jid = a.submit_on("all", "ann", command("web1,web2,ghost", "x"), None).await.unwrap();
    assert_eq!(a.finished(&jid).await, "ghost:offline web1:succeeded web2:succeeded");
    assert_eq!(parts(&a.job(&jid).await), "a:sent b:sent c:sent");

    c.kill().await;
    let jid = a.submit_on("all", "ann", command("web2,ghost", "y"), None).await.unwrap();
    assert_eq!(a.finished(&jid).await, "web2:succeeded");
    let job = a.job(&jid).await;
    assert_eq!((job.ok, parts(&job)), (Some(false), "a:sent b:sent c:not_reached".into()));
    assert!(job.warnings[0].starts_with("The master c was not reached"), "{:?}", job.warnings);
}

#[tokio::test(start_paused = true)]
async fn each_master_gives_its_own_verdict_and_a_job_that_none_sends_is_an_error() {
    let [a, b, mut c] = three_masters().await;
    let jid = a.submit_on("all", "bob", command("*", "x"), None).await.unwrap();
    assert_eq!(a.finished(&jid).await, "hot:succeeded moved:succeeded web2:succeeded");
    let job = b.job_as("bob", &jid).await.unwrap();
    assert_eq!((job.ok, parts(&job)), (Some(false), "a:refused b:sent c:refused".into()));
    assert!(job.warnings[0].contains("no single rule") && job.warnings[1].contains("has no rules"));

    let failed = async |masters, who, target| {
        a.submit_on(masters, who, command(target, "y"), key("k", "same")).await.unwrap_err()
    };
    assert_eq!(kind(&failed("a,c", "bob", "*").await), ErrorKind::Forbidden);
    assert_eq!(kind(&failed("c", "bob", "*").await), ErrorKind::Forbidden);
    assert_eq!(kind(&failed("all", "ann", "nobody").await), ErrorKind::NoMinions);
    assert_eq!(kind(&failed("b", "ann", "nobody").await), ErrorKind::NoMinions);
    assert!(failed("a,d", "ann", "*").await.to_string().ends_with("the masters are a, b, c"));
    c.kill().await;
    assert_eq!(failed("c", "ann", "*").await.delivery(), Delivery::NotSent);
    c.restart_after(1).await;
    pass(60).await;
    assert_eq!(c.minion("db1").times_begun("y"), 0);
    assert_eq!(listed(&a, "ann", "all").await, (vec![jid], Vec::new()));

    // None of those has kept the key, and a repeat at another gateway starts nothing.
    let first = a.submit_on("c", "ann", command("*", "y"), key("k", "same")).await.unwrap();
    let again = b.submit_on("c", "ann", command("*", "y"), key("k", "same")).await.unwrap();
    assert_eq!((a.finished(&again).await, again), ("db1:succeeded".into(), first));
    assert_eq!(c.minion("db1").times_begun("y"), 1);
}

#[tokio::test(start_paused = true)]
async fn a_runner_call_names_one_master() {
    let [a, ..] = &three_masters().await;
    let call = Submission::Function(FunctionCall::new(Family::Runner, "test.arg", Map::new()));
    let ann = user("ann");
    let error = a.gateway.masters.submit(&ann, call, Some(MasterChoice::All), None).await.err();
    assert!(error.unwrap().to_string().ends_with("name one of a, b, c"));

    let call = Submission::Function(FunctionCall::new(Family::Runner, "test.arg", Map::new()));
    let choice = MasterChoice::from_query(vec!["b".into()]);
    let jid = a.gateway.masters.submit(&ann, call, choice, None).await.unwrap().jid;
    assert_eq!(a.finished(&jid).await, "b:succeeded");
}

#[tokio::test(start_paused = true)]
async fn a_job_outlives_the_gateway_that_took_it_and_waits_for_one_that_has_a_part() {
    let [a, mut b, c] = three_masters().await;
    b.minion("web2").script("x", Script::lasting(5));
    let jid = c.submit_on("a,b", "ann", command("web*", "x"), None).await.unwrap();
    c.kill().await;
    b.kill().await;
    pass(40).await;
    let job = a.job(&jid).await;
    assert_eq!((job.done, job.ok), (false, None));
    assert!(job.warnings[0].starts_with("No gateway of the master b"), "{:?}", job.warnings);
    assert_eq!(a.outcomes(&jid).await, "web1:succeeded web2:pending");
    b.restart_after(0).await;
    assert_eq!(a.finished(&jid).await, "web1:succeeded web2:succeeded");
    assert_eq!(a.job(&jid).await.ok, Some(true));
}

#[tokio::test(start_paused = true)]
async fn only_a_jobs_own_master_follows_it_until_that_is_forgotten() {
    let [a, mut b, c] = three_masters().await;
    b.minion("web2").script("x", Script::lasting(30));
    c.minion("db1").script("x", Script::held());
    let of_b = b.run(command("web2", "x")).await;
    let of_c = c.run(command("db1", "x")).await;
    let of_both = a.submit_on("a,c", "ann", command("db1", "x"), None).await.unwrap();
    b.kill().await;
    c.kill().await;
    b.master.expire_job(of_b.as_str());
    pass(20).await;
    assert_eq!(a.outcomes(&of_b).await, "web2:pending");
    b.restart_after(0).await;
    assert_eq!(a.finished(&of_b).await, "web2:succeeded");

    a.gateway.registry.forget(&user("ann"), "c").await.unwrap();
    a.gateway.masters.jobs.end_abandoned_jobs(Duration::ZERO).await.unwrap();
    assert_eq!(a.finished(&of_c).await, "db1:unresponsive");
    assert!(a.finished(&of_both).await.contains("db1:unresponsive"));
    assert!(a.job(&of_both).await.warnings[0].starts_with("The master c was forgotten"));
}

#[tokio::test(start_paused = true)]
async fn a_part_in_doubt_is_never_published_late_or_called_unsent() {
    let [a, b, _c] = three_masters().await;
    let slow = Duration::from_secs(27);
    let none = Fault::default();
    // At `b` the statements are the claim of the offer, its answer, the claim of the part, and the
    // one that begins its publish.
    for (mark, faults) in [
        ("lost claim", [Fault { is_reply_lost: true, ..none }, none]),
        ("slow claim", [Fault { delay_after: slow, ..none }, none]),
        ("slow begin", [none, Fault { delay_before: slow, ..none }]),
        ("slow reply", [none, Fault { delay_after: slow, ..none }]),
        ("lost reply", [none, Fault { is_reply_lost: true, ..none }]),
    ] {
        b.store().inject_faults([none, none].into_iter().chain(faults));
        let jid = a.submit_on("a,b", "ann", command("web*", mark), None).await.unwrap();
        pass(5).await;
        let job = a.job(&jid).await;
        assert_eq!((job.ok, parts(&job)), (Some(false), "a:sent b:not_reached".into()), "{mark}");
        assert_eq!(b.minion("web2").times_begun(mark), 0, "{mark}");
    }

    b.master.fail_next_publish("lost", PublishFault::RequestLost);
    let jid = a.submit_on("a,b", "ann", command("web*", "lost"), None).await.unwrap();
    a.finished(&jid).await;
    let job = a.job(&jid).await;
    assert_eq!((job.ok, parts(&job)), (Some(false), "a:sent b:unknown".into()));
}

#[tokio::test(start_paused = true)]
async fn an_unknown_part_is_found_by_the_gateway_that_comes_back() {
    let [a, mut b, _c] = three_masters().await;
    b.master.fail_next_publish("x", PublishFault::ReplyLost);
    b.minion("web2").script("x", Script::lasting(5));
    let killing = async {
        pass(2).await;
        b.kill().await;
    };
    let (jid, ()) = tokio::join!(a.submit_on("b", "ann", command("web2", "x"), None), killing);
    let jid = jid.unwrap();
    a.finished(&jid).await;
    let job = a.job(&jid).await;
    assert_eq!((job.ok, job.masters[0].state), (Some(false), PartState::Unknown));
    b.restart_after(0).await;
    eventually("the part", async || (a.job(&jid).await.ok == Some(true)).then_some(())).await;
    assert_eq!(a.outcomes(&jid).await, "web2:succeeded");
}

#[tokio::test(start_paused = true)]
async fn a_cancel_reaches_every_master_or_names_the_one_that_it_does_not() {
    let [a, b, c] = three_masters().await;
    for mark in ["both", "plain", "half"] {
        [&a, &c].iter().for_each(|site| site.minion("db1").script(mark, Script::held()));
    }
    let jid = a.submit_on("all", "ann", command("db1", "both"), None).await.unwrap();
    b.cancel("ann", &jid).await.unwrap();
    assert_eq!(b.finished(&jid).await, "db1:lost db1:lost");
    assert!(b.job(&jid).await.warnings[0].starts_with("Cancelled by ann."));

    let plain = c.run(command("db1", "plain")).await;
    c.job(&plain).await;
    a.cancel("ann", &plain).await.unwrap();
    assert_eq!(a.finished(&plain).await, "db1:lost");

    let jid = a.submit_on("all", "ann", command("db1", "half"), None).await.unwrap();
    c.kill().await;
    let warnings = b.gateway.masters.cancel(&user("ann"), &b.job(&jid).await).await.unwrap();
    assert!(warnings[0].starts_with("The master c was not reached"), "{warnings:?}");
    pass(30).await;
    assert_eq!(b.cancel("ann", &jid).await.unwrap_err().delivery(), Delivery::NotSent);
}

#[tokio::test(start_paused = true)]
async fn each_master_decides_who_sees_its_part_also_while_its_gateway_is_down() {
    let [a, b, c] = three_masters().await;
    let jid = a.submit_on("all", "ann", command("*", "x"), None).await.unwrap();
    a.finished(&jid).await;
    let plain = b.run(command("web2", "y")).await;
    b.finished(&plain).await;
    let seen = async |who: &str| {
        let mut job = c.job_as(who, &jid).await.unwrap();
        let filter = ResultFilter::default();
        let page = c.gateway.masters.results(&user(who), &mut job, None, &filter, 9).await.unwrap();
        let shown = |row: &crate::store::ResultRow| {
            let returned = if row.return_json.is_some() { "+" } else { "" };
            format!("{}@{}{returned}", row.minion_id(), row.master.as_ref().unwrap())
        };
        let rows = page.items.iter().filter(|row| row.minion != "hot");
        (job.arguments_hidden, rows.map(shown).collect::<Vec<_>>().join(" "))
    };
    for is_up in [true, false] {
        if !is_up {
            a.kill().await;
            b.kill().await;
            pass(30).await;
        }
        assert_eq!(seen("bob").await, (true, "moved@b web1@a web2@b".into()));
        assert_eq!(seen("cy").await, (false, "db1@a+ web1@a+".into()));
        assert!(c.job_as("cy", &plain).await.is_none());
        assert_eq!(listed(&c, "bob", "b").await.0, [plain.clone(), jid.clone()]);
        assert_eq!(listed(&c, "cy", "a,b").await.0, std::slice::from_ref(&jid));
        assert_eq!(listed(&c, "ann", "all").await.1.len(), if is_up { 0 } else { 2 });
    }
}

#[tokio::test(start_paused = true)]
async fn secrets_come_from_the_other_masters_job_cache_until_they_are_deleted() {
    let [a, ..] = &three_masters().await;
    let secret = json!({"__kwarg__": true, "pillar": {"token": "hunter2"}});
    let call = MinionCall::new(Target::glob("web2"), Work::one("pillar.items", vec![secret]));
    let jid = a.submit_on("b", "ann", call, None).await.unwrap();
    a.finished(&jid).await;
    pass(60).await;
    let read = async || {
        let arguments = a.job(&jid).await.spec.call.arguments.to_string();
        (arguments.contains("hunter2"), a.results(&jid).await[0].return_json.is_some())
    };
    assert_eq!(read().await, (true, true));
    assert!(!a.store().job(jid.as_str()).await.unwrap().unwrap().call_json.contains("hunter2"));
    assert!(a.store().result(jid.as_str(), "web2").await.unwrap().unwrap().return_json.is_none());

    let owner = a.job(&jid).await.owner;
    let delete =
        async |who| a.gateway.masters.delete_job_data(&user(who), &jid, owner.as_ref()).await;
    assert_eq!(kind(&delete("cy").await.unwrap_err()), ErrorKind::Forbidden);
    delete("ann").await.unwrap();
    assert_eq!(read().await, (false, false));
}

#[tokio::test(start_paused = true)]
async fn a_preview_lists_the_hosts_that_a_job_reaches() {
    let [a, ..] = &three_masters().await;
    let (ann, all) = (user("ann"), MasterChoice::All);
    let preview = a.gateway.masters.preview(&ann, &all, Target::glob("*"), None).await.unwrap();
    assert_eq!(preview.minions, ["db1", "db1", "hot", "moved", "web1", "web2"]);
}

#[tokio::test(start_paused = true)]
async fn a_preview_has_each_masters_verdict() {
    let [a, ..] = &three_masters().await;
    let MinionCall { target, work, .. } = command("web*", "x");
    let bob = user("bob");
    let preview =
        a.gateway.masters.preview(&bob, &MasterChoice::All, target, Some(work)).await.unwrap();
    let verdicts: Vec<_> = preview.masters.iter().map(|it| it.allowed).collect();
    assert_eq!(verdicts, [Some(true), Some(true), Some(false)]);
    assert_eq!(
        (preview.allowed, preview.minions),
        (Some(false), vec!["web1".into(), "web2".into()])
    );
    assert!(preview.reason.unwrap().starts_with("on c: `bob` has no rules"));
}

#[tokio::test(start_paused = true)]
async fn a_gateway_that_has_lost_its_master_leaves_requests_to_one_that_has_not() {
    let [a, _b, c] = three_masters().await;
    let connected = c.another_node().await;
    c.link.set_cut(true);
    pass(11).await;
    assert!(!c.gateway.registry.may_claim_requests());
    let jid = a.submit_on("c", "ann", command("*", "once"), None).await.unwrap();
    assert_eq!(a.finished(&jid).await, "db1:succeeded");

    // With no better gateway left, it answers at once that the master is away.
    connected.kill().await;
    pass(21).await;
    assert!(c.gateway.registry.may_claim_requests());
}

#[tokio::test(start_paused = true)]
async fn a_catch_up_reads_only_this_masters_jids() {
    let [a, _b, c] = three_masters().await;
    let jid = c.run(command("*", "local")).await;
    c.finished(&jid).await;
    assert_eq!(c.store().jids_since("").await.unwrap(), [jid.as_str()]);
    assert_eq!(a.store().jids_since("").await.unwrap(), [""; 0]);
}

#[tokio::test(start_paused = true)]
async fn each_answer_of_a_minion_counts_as_its_latest_sign_of_life() {
    let [a, _b, _c] = three_masters().await;
    for mark in ["first", "second"] {
        pass(100).await;
        a.finished(&a.run(command("web1", mark)).await).await;
        let ago = a.gateway.fleet.jobs.heard_ago("web1").unwrap();
        assert!(ago.as_secs() < 60, "{mark}: {ago:?}");
    }
}
