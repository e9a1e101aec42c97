//! Requests between gateways and the parts of a job, with a store for each master on one PostgreSQL.

use super::*;
use crate::model::{JobPart, MasterName, PartState};

const HOUR: Duration = Duration::from_secs(3600);

async fn two_masters(folder: &TempDir) -> [Store; 2] {
    let url = new_database().await;
    let a = Store::open(folder.path(), Some(&url)).await.unwrap();
    let b = Store::open(folder.path(), Some(&url)).await.unwrap();
    [a.for_master(MasterName::new("a")), b.for_master(MasterName::new("b"))]
}

fn request(id: &str) -> NewRequest {
    NewRequest {
        id: id.into(),
        master: "b".into(),
        kind: "test",
        runner: None,
        user_name: "ann".into(),
        caller_json: None,
        body_json: "hunter2".into(),
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL, which scripts/test starts"]
async fn a_request_prompts_its_master_is_claimed_once_and_leaves_no_secret() {
    let folder = TempDir::new().unwrap();
    let [a, b] = two_masters(&folder).await;
    let mut prompt = b.watch(Subject::Requests("b"));
    tokio::spawn(b.clone().listen_for_prompts());
    // The first prompt says that it listens.
    assert!(prompt.or_after(HOUR).await);
    let now = a.shared_time().await.unwrap();
    assert!(a.add_request(&request("fresh"), now + 600.0, now + 600.0).await.unwrap());
    assert!(prompt.or_after(Duration::from_secs(60)).await);
    assert!(a.add_request(&request("old"), now - 60.0, now - 60.0).await.unwrap());
    let for_one = NewRequest { runner: Some("1".into()), ..request("runner") };
    assert!(a.add_request(&for_one, now + 700.0, now + 700.0).await.unwrap());
    assert_eq!(b.waiting_requests(&[], 9).await.unwrap().len(), 1);
    assert_eq!(b.waiting_requests(&["1".into()], 9).await.unwrap().len(), 2);
    assert!(a.waiting_requests(&[], 9).await.unwrap().is_empty());

    let claims = futures_util::future::join_all((0..8).map(|_| b.claim_request("fresh"))).await;
    assert_eq!(claims.into_iter().filter(|claim| *claim.as_ref().unwrap()).count(), 1);
    assert!(!a.withdraw_request("fresh").await.unwrap() && !b.claim_request("old").await.unwrap());
    assert!(a.withdraw_request("runner").await.unwrap());
    a.sweep_requests().await.unwrap();
    let bodies = sql("SELECT body_json FROM master_requests");
    assert_eq!(bodies.column::<Option<String>>(&a.database).await.unwrap(), [None]);
    let logged = sql("SELECT relpersistence = 'p' FROM pg_class WHERE relname = 'master_requests'");
    assert_eq!(logged.value::<bool>(&a.database).await.unwrap(), Some(false));
}

#[tokio::test]
#[ignore = "needs PostgreSQL, which scripts/test starts"]
async fn a_job_is_done_with_its_last_part_and_keeps_two_hosts_of_one_id_apart() {
    let folder = TempDir::new().unwrap();
    let [a, b] = two_masters(&folder).await;
    let done = job("1", "a.b");
    let running = JobRow { done: false, ..done.clone() };
    let parts = [JobPart::waiting("a"), JobPart::waiting("b")];
    a.add_job_with_parts(&running, &parts, 600.0, Vec::new()).await.unwrap();
    assert!(a.begin_part("1", None).await.unwrap() && b.begin_part("1", None).await.unwrap());
    assert!(!b.begin_part("1", None).await.unwrap());
    b.save_job(&running, true, &[result("db1", "pending")]).await.unwrap();
    a.save_job(&done, true, &[result("db1", "succeeded")]).await.unwrap();
    assert!(
        !a.job("1").await.unwrap().unwrap().done && a.own_job("1").await.unwrap().unwrap().done
    );
    b.save_job(&done, true, &[result("db1", "failed")]).await.unwrap();
    assert!(a.job("1").await.unwrap().unwrap().done);
    assert_eq!(a.outcome("1", "db1").await.unwrap(), Some(Outcome::Succeeded));
    assert_eq!(b.outcome("1", "db1").await.unwrap(), Some(Outcome::Failed));
    let changed = a.changed_results("1", OLDEST_SERIAL).await.unwrap();
    let changed = Vec::from_iter(changed.iter().map(|it| it.outcome));
    assert_eq!(changed, [Outcome::Succeeded, Outcome::Failed]);
    assert!(a.open_progress("1").await.unwrap().is_empty());

    let late = JobRow { jid: "2".into(), ..running };
    a.add_job_with_parts(&late, &parts, -1.0, Vec::new()).await.unwrap();
    assert_eq!(a.abandoned_jobs(f64::MAX).await.unwrap().len(), 2);
    assert!(!b.begin_part("2", None).await.unwrap());
    b.end_overdue_parts().await.unwrap();
    assert_eq!(a.parts("2").await.unwrap()[1].state, PartState::NotReached);
    assert_eq!(a.job("2").await.unwrap().unwrap().warnings().len(), 2);
    let of_b = JobFilter {
        master: Some("b".into()),
        outcome: Some(Outcome::Failed),
        ..JobFilter::default()
    };
    assert_eq!(a.jobs(&of_b, 9).await.unwrap().len(), 1);
    assert!(a.jobs(&JobFilter { master: Some("a".into()), ..of_b }, 9).await.unwrap().is_empty());

    a.back_up(&folder.path().join(FILE), JobData::Included).await.unwrap();
    let backup = Store::open(folder.path(), None).await.unwrap();
    assert_eq!(backup.parts("1").await.unwrap(), a.parts("1").await.unwrap());
}
