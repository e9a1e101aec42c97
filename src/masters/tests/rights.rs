//! Rights on one master give none over another's jobs, also in requests without `masters`.

use super::*;
use crate::jobs::Interval;
use crate::store::JobRow;
use crate::testing::state_run;

/// As the gateway of `a` knows them: with full rights. The other masters give them none.
fn cy() -> Principal {
    let mut who = user("cy");
    who.rights = user("ann").rights;
    who
}

/// The jids and the cursor.
async fn history(
    node: &Node,
    who: &Principal,
    minion: Option<&str>,
    limit: usize,
) -> (Vec<Jid>, Option<String>) {
    let filter = JobFilter { minion: minion.map(String::from), ..JobFilter::default() };
    let (page, _) = node.gateway.masters.list_history(who, filter, limit).await.unwrap();
    (page.items.into_iter().map(|job| job.jid).collect(), page.next)
}

async fn successes(node: &Node, who: &Principal) -> u64 {
    let counting = node.gateway.masters.count_history(who, JobFilter::default(), Interval::Day);
    let counts = json!(counting.await.unwrap());
    let periods = counts["periods"].as_array().unwrap();
    periods.iter().filter_map(|period| period["counts"]["succeeded"].as_u64()).sum()
}

async fn run_to_end(node: &Node, target: &str) -> Jid {
    let jid = node.run(command(target, "x")).await;
    node.finished(&jid).await;
    jid
}

#[tokio::test(start_paused = true)]
async fn the_history_shows_each_masters_jobs_by_its_own_rules() {
    let [a, b, c] = three_masters().await;
    let of_a = run_to_end(&a, "web1").await;
    let first = run_to_end(&b, "web2").await;
    let second = run_to_end(&b, "web2").await;
    let of_c = run_to_end(&c, "db1").await;
    let all = vec![of_c.clone(), second.clone(), first.clone(), of_a.clone()];
    let (ann, bob, cy) = (user("ann"), user("bob"), cy());
    for is_up in [true, false] {
        if !is_up {
            b.kill().await;
            c.kill().await;
            pass(30).await;
        }
        assert_eq!(history(&a, &ann, None, 9).await, (all.clone(), None));
        assert_eq!(history(&a, &ann, None, 2).await, (all[..2].to_vec(), Some(second.to_string())));
        assert_eq!(history(&a, &bob, None, 9).await.0, all[1..].to_vec());
        assert_eq!(history(&a, &cy, None, 9).await.0, vec![of_a.clone()]);
        // Not even a cursor tells that `web2` has run a job.
        assert_eq!(history(&a, &cy, Some("web2"), 1).await, (Vec::new(), None));
        assert_eq!((successes(&a, &ann).await, successes(&a, &cy).await), (4, 1));
    }

    // Forgetting a master would take away the rules that hide its jobs.
    let refused = a.gateway.registry.forget(&cy, "c").await.unwrap_err().to_string();
    assert!(refused.contains("needs full rights on it too"), "{refused}");
    assert_eq!(history(&a, &cy, None, 9).await.0, vec![of_a.clone()]);

    // A job of no registered master goes by the rules of the gateway that is asked.
    a.gateway.registry.forget(&ann, "c").await.unwrap();
    assert_eq!(history(&a, &cy, None, 9).await.0, vec![of_c, of_a]);
    assert_eq!((successes(&a, &ann).await, successes(&a, &cy).await), (4, 2));
}

#[tokio::test(start_paused = true)]
async fn an_owner_keeps_a_job_in_the_history_after_losing_all_rights_on_its_master() {
    let [a, b, _c] = three_masters().await;
    let jid = a.submit_on("b", "bob", command("web2", "x"), None).await.unwrap();
    a.finished(&jid).await;
    b.reconfigure(json!({"external_auth": {"auto": {"ann": [".*"]}}})).await;
    let bob = user("bob");
    assert_eq!(history(&a, &bob, None, 9).await.0, vec![jid]);
    assert_eq!(successes(&a, &bob).await, 1);
}

#[tokio::test(start_paused = true)]
async fn the_jobs_of_another_masters_runner_are_shown_by_that_masters_rules() {
    let [a, b, _c] = three_masters().await;
    let call = Submission::Function(FunctionCall::new(Family::Runner, "test.arg", Map::new()));
    let choice = MasterChoice::from_query(vec!["b".into()]);
    let parent = a.gateway.masters.submit(&user("ann"), call, choice, None).await.unwrap().jid;
    a.finished(&parent).await;
    let model = run_to_end(&b, "web2").await;
    let model = b.store().job(model.as_str()).await.unwrap().unwrap();
    let child = Jid::generate().to_string();
    let child = JobRow { jid: child, parent: Some(parent.to_string()), ..model };
    b.store().save_job(&child, true, &[]).await.unwrap();

    // The rules of `a` alone would show it to `cy`, and not to `bob`.
    for (who, hidden) in [(user("ann"), vec![false]), (user("bob"), vec![true]), (cy(), vec![])] {
        let mut job = a.job(&parent).await;
        let steps = a.gateway.masters.steps(&who, &mut job).await.unwrap();
        let seen: Vec<bool> = steps.other_jobs.iter().map(|job| job.hides_returns()).collect();
        assert_eq!(seen, hidden, "{}", who.identity.name);
    }
}

#[tokio::test(start_paused = true)]
async fn deleting_a_jobs_status_needs_rights_on_its_master_also_after_the_job_is_gone() {
    let [a, _b, _c] = three_masters().await;
    let jid = a.submit_on("b", "ann", state_run("web2", "x", false), None).await.unwrap();
    a.finished(&jid).await;
    let owner = a.job(&jid).await.owner;
    pass(60).await;
    // Takes the job's row and leaves its status, as the history's limits do.
    a.store().remove_unsent_job(jid.as_str()).await.unwrap();
    assert!(a.store().job(jid.as_str()).await.unwrap().is_none());
    assert_eq!(a.store().status_masters_of(jid.as_str()).await.unwrap(), ["b"]);

    let masters = &a.gateway.masters;
    let refused = masters.delete_job_data(&cy(), &jid, owner.as_ref()).await.unwrap_err();
    assert_eq!(kind(&refused), ErrorKind::Forbidden);
    masters.delete_job_data(&user("ann"), &jid, None).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_cancel_warns_of_an_unfinished_part_that_the_user_does_not_see() {
    let [a, _b, c] = three_masters().await;
    [&a, &c].iter().for_each(|site| site.minion("db1").script("x", Script::held()));
    let jid = a.submit_on("all", "ann", command("db1", "x"), None).await.unwrap();
    pass(1).await;
    let (masters, cy) = (&a.gateway.masters, cy());
    let job = masters.summary(&cy, &jid).await.unwrap().unwrap();
    let warnings = masters.cancel(&cy, &job).await.unwrap();
    assert!(warnings.len() == 1 && warnings[0].starts_with("The master c "), "{warnings:?}");
}

#[tokio::test(start_paused = true)]
async fn an_orchestrations_steps_warn_of_a_master_that_does_not_answer() {
    let [a, b, _c] = three_masters().await;
    let call = Submission::Function(FunctionCall::new(Family::Runner, "test.arg", Map::new()));
    let (ann, choice) = (user("ann"), MasterChoice::from_query(vec!["b".into()]));
    let jid = a.gateway.masters.submit(&ann, call, choice, None).await.unwrap().jid;
    a.finished(&jid).await;
    let mut job = a.job(&jid).await;
    b.kill().await;
    pass(30).await;
    let warnings = a.gateway.masters.steps(&ann, &mut job).await.unwrap().warnings;
    assert!(warnings.len() == 1 && warnings[0].starts_with("The master b "), "{warnings:?}");
}

#[test]
fn the_manual_tells_how_to_keep_the_secrets_in_requests_out_of_a_dump() {
    let schema = include_str!("../../store/migrations/0020_several_masters.sql");
    assert!(schema.contains("CREATE /* UNLOGGED */ TABLE master_requests"));
    let manual = include_str!("../../../docs/masters.md");
    assert!(manual.contains("`master_requests`") && manual.contains("--no-unlogged-table-data"));
}
