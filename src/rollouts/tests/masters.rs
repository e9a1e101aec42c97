//! Rollouts where there are several masters.

use saltgate_api::masters::MasterChoice;
use saltgate_api::rollout_plans::RolloutMasterState::{NotReached, Planned, Refused};

use super::*;
use crate::masters::tests::three_masters;
use crate::rollouts::NewRollout;
use crate::testing::{Attached, checked, plan};

fn on(masters: &str, new: NewRollout) -> NewRollout {
    NewRollout { masters: MasterChoice::from_query(vec![masters.into()]), ..new }
}

/// How often each of the six hosts has begun the job.
fn runs([a, b, c]: &[Site; 3], mark: &str) -> [usize; 6] {
    let hosts = [(a, "db1"), (a, "hot"), (a, "moved"), (a, "web1"), (b, "web2"), (c, "db1")];
    hosts.map(|(site, id)| site.minion(id).times_begun(mark))
}

async fn reason(node: &Node, id: &str) -> String {
    eventually("a reason", async || node.rollout(id).await.row.reason).await
}

async fn retry(node: &Node, id: &str) -> Result<String, RolloutError> {
    Ok(node.gateway.rollouts.retry(&user("ann"), id, Default::default(), None).await?.id)
}

/// Two masters with `db1` and `web1`, which are the same hosts if they are `attached`.
async fn pair(attached: Option<Attached>) -> [Site; 2] {
    let a = Site::named("a", &["db1", "web1"], json!({})).await;
    let b = a.beside("b", &["db1", "web1"], json!({})).await;
    if let Some(attached) = attached {
        ["db1", "web1"].iter().for_each(|id| b.share_minion(&a, id, attached));
    }
    pass(11).await;
    [a, b]
}

fn slow() -> NewRollout {
    rollout_of(command("*", "a"), plan(json!({"batch_size": 1, "batch_wait_seconds": 30})))
}

#[tokio::test(start_paused = true)]
async fn each_host_gets_the_job_and_the_check_once_whichever_gateway_is_asked() {
    let sites = three_masters().await;
    for (place, site) in sites.iter().enumerate() {
        let [job, check] = ["job", "check"].map(|kind| format!("{kind} {place}"));
        let gates = plan(json!({"stages": [1, "100%"], "hold_after": 1}));
        let id = site
            .start_rollout(on("all", checked(rollout_of(command("*", &job), gates), &check, 60)))
            .await;
        let other = &sites[(place + 1) % 3];
        assert!(stopped(other, &id).await.is_held());
        assert_eq!(runs(&sites, &job).iter().sum::<usize>(), 1);
        steer(other, &id, Running).await.unwrap();
        let done = stopped(other, &id).await;
        assert_eq!((done.ok(), done.row.batch), (Some(true), 2));
        assert_eq!([runs(&sites, &job), runs(&sites, &check)], [[1; 6]; 2]);

        // A page may end between two hosts with one id.
        let mut listed = Vec::new();
        let mut after = None;
        while listed.is_empty() || after.is_some() {
            let page = crate::rollouts::MinionPage { after, failed_only: false, limit: 1 };
            let (_, page) = site.gateway.rollouts.get(&user("ann"), &id, page).await.unwrap();
            listed.extend(page.items.into_iter().map(|it| it.planned.minion));
            after = page.next;
        }
        assert_eq!(listed, ["db1", "db1", "hot", "moved", "web1", "web2"]);
    }
}

#[tokio::test(start_paused = true)]
async fn each_master_decides_by_its_own_rules() {
    let sites = three_masters().await;
    let [a, b, _] = &sites;
    let start = async |masters, mark| {
        let new = on(masters, rollout_of(command("*", mark), batches_of(1)));
        a.gateway.rollouts.start(&user("bob"), new, None).await.map(|made| made.id)
    };
    let done = stopped(a, &start("all", "a").await.unwrap()).await;
    let mut masters = done.row.plan.masters.clone();
    masters.sort_by_key(|it| it.master.clone());
    assert_eq!(Vec::from_iter(masters.iter().map(|it| it.state)), [Refused, Planned, Refused]);
    assert_eq!((done.state(), done.ok(), done.row.plan.warnings.len()), (Done, Some(false), 2));
    assert_eq!(runs(&sites, "a"), [0, 1, 1, 0, 1, 0]);
    assert!(start("a,c", "none").await.unwrap_err().to_string().contains("the master c refused"));
    assert!(start("nowhere", "none").await.unwrap_err().to_string().contains("nowhere"));

    b.reconfigure(json!({"external_auth": {"auto": {"ann": ["cmd.run"]}}})).await;
    a.minion("db1").script("b", Script::held());
    let id = a.start_rollout(on("a,b", rollout_of(command("db1,web2", "b"), batches_of(1)))).await;
    b.reconfigure(json!({"external_auth": {"auto": {"ann": ["test.*"]}}})).await;
    a.minion("db1").let_go("b");
    assert!(stopped(a, &id).await.row.reason.unwrap().starts_with("The next batch was refused"));
    assert_eq!(runs(&sites, "b"), [1, 0, 0, 0, 0, 0]);
}

#[tokio::test(start_paused = true)]
async fn a_master_that_does_not_answer_is_named_and_gets_no_job_later() {
    let mut sites = three_masters().await;
    sites[2].kill().await;
    let id = sites[0].start_rollout(on("all", rollout_of(command("*", "a"), batches_of(9)))).await;
    let done = stopped(&sites[0], &id).await;
    assert_eq!((done.ok(), done.row.plan.masters[2].state), (Some(false), NotReached));
    sites[2].restart_after(1).await;
    pass(30).await;
    let why = retry(&sites[0], &id).await.unwrap_err().to_string();
    assert!(why.ends_with("start the rollout again with `masters` set to `c`"), "{why}");
    assert_eq!(runs(&sites, "a"), [1, 1, 1, 1, 1, 0]);
}

#[tokio::test(start_paused = true)]
async fn a_retry_at_any_gateway_takes_only_the_host_that_failed() {
    let sites = three_masters().await;
    let [a, b, c] = &sites;
    c.minion("db1").script("a", Script::failing());
    let everywhere = a.start_rollout(on("all", rollout_of(command("*", "a"), batches_of(9)))).await;
    stopped(a, &everywhere).await;
    let only_c = c.roll_out(command("*", "a"), batches_of(9)).await.unwrap();
    stopped(a, &only_c).await;
    c.minion("db1").script("a", Script::default());
    for (node, id) in [(b, everywhere), (a, only_c)] {
        assert_eq!(stopped(node, &retry(node, &id).await.unwrap()).await.ok(), Some(true));
    }
    assert_eq!(runs(&sites, "a"), [1, 1, 1, 1, 1, 4]);
}

#[tokio::test(start_paused = true)]
async fn without_masters_it_stays_with_its_own_hosts_and_says_what_it_misses() {
    let [mut a, b] = pair(None).await;
    let id = a.start_rollout(slow()).await;
    assert!(a.rollout(&id).await.row.plan.warnings[0].contains("2 minions of the master b"));
    pass(10).await;
    a.kill().await;
    pass(120).await;
    assert!(reason(&b, &id).await.starts_with("It waits for a gateway of the master a, or"));
    a.restart_after(0).await;
    assert_eq!(stopped(&b, &id).await.ok(), Some(true));
    assert_eq!(b.master.published("cmd.run").len(), 0);
}

#[tokio::test(start_paused = true)]
async fn the_other_master_of_a_pair_takes_over_the_batches_and_a_check() {
    for masters in [None, MasterChoice::from_query(vec!["all".into()])] {
        let [a, b] = pair(Some(Attached::Both)).await;
        a.minion("db1").answer("ok", json!(false));
        let id = a.start_rollout(NewRollout { masters, ..checked(slow(), "ok", 60) }).await;
        pass(10).await;
        let is_on_a = a.rollout(&id).await.row.batch_master == "a";
        let (doomed, survivor) = if is_on_a { (&a, &b) } else { (&b, &a) };
        doomed.kill().await;
        a.minion("db1").answer("ok", json!(true));
        assert_eq!(stopped(survivor, &id).await.ok(), Some(true));
        assert_eq!(["db1", "web1"].map(|id| a.minion(id).times_begun("a")), [1, 1]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_master_that_has_the_keys_but_is_not_heard_takes_no_batch_and_no_check() {
    for new in [on("all", slow()), slow(), checked(slow(), "ok", 60)] {
        let [mut a, b] = pair(Some(Attached::There)).await;
        a.minion("db1").answer("ok", json!(false));
        let id = a.start_rollout(new).await;
        pass(10).await;
        a.kill().await;
        pass(100).await;
        assert!(reason(&b, &id).await.starts_with("It waits for a gateway of the master a, or"));
        a.minion("db1").answer("ok", json!(true));
        a.restart_after(0).await;
        assert_eq!(stopped(&b, &id).await.ok(), Some(true));
    }
}

#[tokio::test(start_paused = true)]
async fn a_batch_whose_gateway_has_died_is_not_judged_by_another_master() {
    let [mut a, b] = pair(Some(Attached::Both)).await;
    a.minion("db1").script("a", Script::lasting(20));
    let id = a.start_rollout(slow()).await;
    pass(5).await;
    a.kill().await;
    pass(200).await;
    let waiting = b.rollout(&id).await;
    assert_eq!((waiting.state(), waiting.failures()), (Running, 0));
    assert!(reason(&b, &id).await.contains("the master a, which sent the batch that is running"));
    a.restart_after(0).await;
    assert_eq!(stopped(&b, &id).await.ok(), Some(true));
}

#[tokio::test(start_paused = true)]
async fn after_its_master_has_gone_for_good_a_retry_goes_on_through_the_other() {
    let [a, b] = pair(Some(Attached::Both)).await;
    a.minion("db1").script("a", Script::held());
    let id = a.start_rollout(slow()).await;
    pass(5).await;
    a.kill().await;
    pass(30).await;
    steer(&b, &id, Cancelled).await.unwrap();
    let retried = stopped(&b, &retry(&b, &id).await.unwrap()).await;
    assert_eq!((retried.state(), retried.failures()), (Done, 0));
    assert_eq!(["db1", "web1"].map(|id| a.minion(id).times_begun("a")), [1, 1]);
}

#[tokio::test(start_paused = true)]
async fn whichever_gateway_is_killed_when_no_host_runs_the_job_twice() {
    for round in 0..3_u64 {
        let mut sites = three_masters().await;
        let new = checked(rollout_of(command("*", "a"), batches_of(2)), "ok", 60);
        let id = sites[0].start_rollout(on("all", new)).await;
        tokio::time::sleep(Duration::from_millis(round * 1260 + 5)).await;
        sites[round as usize % 3].restart_after(round * 10).await;
        assert_eq!(stopped(&sites[0], &id).await.ok(), Some(true), "{round}");
        assert_eq!(runs(&sites, "a"), [1; 6], "{round}");
    }
}

#[tokio::test(start_paused = true)]
async fn someone_elses_rollout_needs_the_right_on_each_of_its_masters() {
    let [a, b, _c] = three_masters().await;
    let held = || rollout_of(command("*", "a"), plan(json!({"stages": [1, 9], "hold_after": 1})));
    let on_a = a.start_rollout(held()).await;
    let on_b = b.start_rollout(held()).await;
    let on_both = a.start_rollout(on("a,b", held())).await;
    // `cy` may do anything at `a`, and is unknown elsewhere.
    let mut cy = user("ann");
    cy.identity.name = "cy".into();
    let rollouts = &a.gateway.rollouts;
    for id in [&on_b, &on_both] {
        assert!(matches!(rollouts.check_visible(&cy, id).await, Err(RolloutError::Unknown)));
        assert!(matches!(rollouts.steer(&cy, id, Cancelled).await, Err(RolloutError::Unknown)));
    }
    let listed = rollouts.list(&cy, None, None, 9).await.unwrap().items;
    assert_eq!(Vec::from_iter(listed.iter().map(|it| &it.row.id)), [&on_a]);
    rollouts.steer(&cy, &on_a, Cancelled).await.unwrap();

    let admins = json!({"external_auth": {"auto": {"cy": [".*", "@runner", "@wheel"]}}});
    b.reconfigure(admins).await;
    pass(11).await;
    rollouts.steer(&cy, &on_both, Cancelled).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_user_without_an_account_on_a_masters_host_is_refused_at_the_start() {
    let [a, b] = pair(None).await;
    let mut who = user("ann");
    who.identity.eauth = "pam".into();
    who.identity.name = "saltgate-no-account".into();
    for site in [&a, &b] {
        site.reconfigure(json!({"external_auth": {"pam": {"saltgate-no-account": [".*"]}}})).await;
    }
    for new in [on("b", slow()), slow()] {
        let refusal = a.gateway.rollouts.start(&who, new, None).await.unwrap_err().to_string();
        assert!(refusal.contains("no usable account"), "{refusal}");
    }
}

#[tokio::test(start_paused = true)]
async fn rules_that_one_master_kept_approve_no_batch_on_another() {
    let [a, b] = pair(None).await;
    let keeping =
        |rule: &str| json!({"keep_acl_in_token": true, "external_auth": {"auto": {"ann": [rule]}}});
    a.reconfigure(keeping("test.*")).await;
    b.reconfigure(keeping("cmd.run")).await;
    let mut ann = user("ann");
    ann.rights = crate::auth::Rights::Rules { rules: vec![json!(".*")], kept: true };
    a.minion("db1").script("a", Script::held());
    let new = on("a,b", rollout_of(command("db1", "a"), batches_of(1)));
    let id = a.gateway.rollouts.start(&ann, new, None).await.unwrap().id;
    let has_begun = async || (a.minion("db1").times_begun("a") == 1).then_some(());
    eventually("the first batch", has_begun).await;
    b.reconfigure(keeping("test.*")).await;
    a.minion("db1").let_go("a");
    assert_eq!(stopped(&a, &id).await.state(), Halted);
    assert_eq!(b.minion("db1").times_begun("a"), 0);
}

async fn refusal(node: &Node, id: &str) -> Option<String> {
    node.rollout(id).await.row.reason.filter(|it| it.contains("refused"))
}

/// Kills the gateway of `a` during a rollout that the rules of `b` refuse. Gives both sites, the
/// rollout's id and its reason.
async fn refused_takeover(new: NewRollout) -> ([Site; 2], String, String) {
    let [a, b] = pair(Some(Attached::Both)).await;
    b.reconfigure(json!({"external_auth": {"auto": {"ann": ["test.*"]}}})).await;
    a.minion("db1").answer("ok", json!(false));
    let id = a.start_rollout(new).await;
    pass(10).await;
    a.kill().await;
    let why = eventually("the refusal", async || refusal(&b, &id).await).await;
    ([a, b], id, why)
}

#[tokio::test(start_paused = true)]
async fn a_master_that_refuses_anothers_batch_or_check_leaves_it_to_that_master() {
    for (new, step) in [(slow(), "The next batch"), (checked(slow(), "ok", 60), "The check")] {
        let ([mut a, b], id, why) = refused_takeover(new).await;
        assert!(
            why.starts_with("It waits for a gateway of the master a") && why.contains(step),
            "{why}"
        );
        a.minion("db1").answer("ok", json!(true));
        a.restart_after(20).await;
        assert_eq!(stopped(&b, &id).await.ok(), Some(true));
        assert_eq!(b.master.published("cmd.run").len(), 0);
    }
}

#[tokio::test(start_paused = true)]
async fn a_refused_takeover_is_tried_ever_more_rarely_and_soon_after_a_reload() {
    for new in [slow(), checked(slow(), "ok", 60)] {
        let ([a, b], id, _) = refused_takeover(new).await;
        pass(500).await;
        let mut filter = crate::store::AuditFilter::default();
        filter.keys.verdict = Some("refused".into());
        let records = b.gateway.audit.list(&filter, (None, None), None, 100).await.unwrap().items;
        assert!((2..=5).contains(&records.len()), "{} records", records.len());

        for state in [Paused, Running] {
            steer(&b, &id, state).await.unwrap();
        }
        pass(60).await;
        assert!(refusal(&b, &id).await.is_some());

        // Without the reload, the next try would be over five minutes away.
        a.minion("db1").answer("ok", json!(true));
        b.reconfigure(json!({})).await;
        pass(60).await;
        assert!(!b.master.published("cmd.run").is_empty());
        assert_eq!(stopped(&b, &id).await.ok(), Some(true));
    }
}

/// A rollout of version 0.1.0, which holds after `db1`.
async fn old_rollout(site: &Site) -> String {
    let gates = plan(json!({"stages": [1, 9], "hold_after": 1}));
    let id = site.start_rollout(rollout_of(command("*", "a"), gates)).await;
    let home = stopped(site, &id).await.row.home;
    site.store().make_rollout_old(&id, &home).await;
    id
}

/// May do anything at the gateway that is asked, and is in no master's rules.
fn stranger() -> crate::auth::Principal {
    let mut cy = user("ann");
    cy.identity.name = "cy".into();
    cy
}

#[tokio::test(start_paused = true)]
async fn someone_elses_old_rollout_and_its_retry_need_the_right_on_every_master() {
    let [a, b] = pair(None).await;
    let (cy, id) = (stranger(), old_rollout(&a).await);
    let at_b = &b.gateway.rollouts;
    assert!(matches!(at_b.steer(&cy, &id, Running).await, Err(RolloutError::Unknown)));
    a.gateway.rollouts.steer(&cy, &id, Cancelled).await.unwrap();
    let retried = retry(&b, &id).await.unwrap();
    assert!(matches!(at_b.check_visible(&cy, &retried).await, Err(RolloutError::Unknown)));
    assert!(at_b.list(&cy, None, None, 9).await.unwrap().items.is_empty());

    a.reconfigure(json!({"external_auth": {"auto": {"cy": [".*", "@runner", "@wheel"]}}})).await;
    pass(11).await;
    at_b.check_visible(&cy, &id).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn an_old_rollout_does_not_run_on_another_masters_hosts_with_the_same_ids() {
    let [mut a, b] = pair(None).await;
    let id = old_rollout(&a).await;
    a.kill().await;
    steer(&b, &id, Running).await.unwrap();
    pass(60).await;
    assert!(reason(&b, &id).await.contains("the master on which it was started"));
    a.restart_after(0).await;
    assert_eq!(stopped(&b, &id).await.ok(), Some(true));
    assert_eq!([&a, &b].map(|site| site.minion("web1").times_begun("a")), [1, 0]);
}

#[tokio::test(start_paused = true)]
async fn an_old_rollout_and_its_retry_go_on_after_the_only_masters_host_is_renamed() {
    let a = Site::named("a", &["db1", "web1"], json!({})).await;
    for to in [Running, Cancelled] {
        let mut id = old_rollout(&a).await;
        a.store().make_rollout_old(&id, "earlier_master:4506").await;
        a.gateway.rollouts.steer(&stranger(), &id, to).await.unwrap();
        if to == Cancelled {
            id = retry(&a, &id).await.unwrap();
        }
        assert_eq!(stopped(&a, &id).await.ok(), Some(true));
    }
}
