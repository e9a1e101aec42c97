use std::sync::atomic::{AtomicUsize, Ordering};

use serde::Deserialize;
use serde_json::json;

use super::*;
use crate::auth::Rights;
use crate::store::Fault;
use crate::testing::{Node, Site, pass, user};

/// Answers with the caller's rules, after this many seconds.
#[derive(Serialize, Deserialize)]
struct Change(u64);

impl Request for Change {
    const KIND: &'static str = "test_change";
    const CHANGES: bool = true;
    type Answer = String;
}

async fn change(made: Arc<AtomicUsize>, asked: Asked, it: Change) -> Result<String, RemoteError> {
    pass(it.0).await;
    asked.deadline.check()?;
    made.fetch_add(1, Ordering::Relaxed);
    let Rights::Rules { rules, .. } = asked.who.rights else { panic!("the master decides") };
    Ok(json!(rules).to_string())
}

/// The masters `a` and `b`, and the count of the changes that `b` has made.
async fn two_masters() -> (Site, Site, Arc<AtomicUsize>) {
    let a = Site::named("a", &[], json!({})).await;
    let rules = json!({"auto": {"ann": ["test.*"], "eve": [{"ldap(ou=web)": ["test.*"]}]}});
    let b = a.beside("b", &[], json!({"external_auth": rules})).await;
    let made = Arc::default();
    b.gateway.relay.serve(&made, change);
    pass(6).await;
    (a, b, made)
}

async fn ask(node: &Node, who: &str, seconds: u64) -> Result<String, RemoteError> {
    node.gateway.relay.ask(&user(who), "b", &Change(seconds)).await
}

#[tokio::test(start_paused = true)]
async fn one_gateway_answers_each_request_by_its_own_rules() {
    let (a, b, made) = two_masters().await;
    let second = b.another_node().await;
    second.gateway.relay.serve(&made, change);
    let answers = futures_util::future::join_all((0..20).map(|_| ask(&a, "ann", 0))).await;
    assert!(answers.iter().all(|answer| answer.as_deref().unwrap() == r#"["test.*"]"#));
    assert_eq!(made.load(Ordering::Relaxed), 20);

    for (who, reason) in [("bob", "has no rules"), ("eve", "only the master itself can decide")] {
        let error = ask(&a, who, 0).await.unwrap_err();
        assert!(error.kind == ErrorKind::Forbidden && error.message.contains(reason), "{error}");
    }
}

#[tokio::test(start_paused = true)]
async fn an_unclaimed_request_is_withdrawn_and_a_gateway_that_comes_back_does_not_get_it() {
    let (a, mut b, made) = two_masters().await;
    b.kill().await;
    assert_eq!(ask(&a, "ann", 0).await.unwrap_err().kind, ErrorKind::Unavailable);
    b.restart_after(0).await;
    b.gateway.relay.serve(&made, change);
    pass(60).await;
    assert_eq!(made.load(Ordering::Relaxed), 0);
}

#[tokio::test(start_paused = true)]
async fn a_lost_claim_is_unknown_and_goes_to_no_other_gateway() {
    let (a, b, made) = two_masters().await;
    b.store().inject_faults([Fault { is_reply_lost: true, ..Fault::default() }]);
    let successor = async {
        pass(1).await;
        let node = b.another_node().await;
        node.gateway.relay.serve(&made, change);
        node
    };
    let (answer, _successor) = tokio::join!(ask(&a, "ann", 0), successor);
    assert_eq!(answer.unwrap_err().kind, ErrorKind::Unknown);
    assert_eq!(made.load(Ordering::Relaxed), 0);
}

#[tokio::test(start_paused = true)]
async fn nothing_is_changed_after_the_deadline() {
    let (a, b, made) = two_masters().await;
    let late = Change::TIME_LIMIT + Duration::from_secs(1);
    assert_eq!(ask(&a, "ann", late.as_secs()).await.unwrap_err().kind, ErrorKind::Unavailable);
    // The reply to the claim is slow, and then the statement that stores the request.
    b.store().inject_faults([Fault { delay_after: late, ..Fault::default() }]);
    assert_eq!(ask(&a, "ann", 0).await.unwrap_err().kind, ErrorKind::Unavailable);
    a.store().inject_faults([Fault { delay_before: CLAIM_WAIT * 2, ..Fault::default() }]);
    assert_eq!(ask(&a, "ann", 0).await.unwrap_err().kind, ErrorKind::Unavailable);
    assert_eq!(made.load(Ordering::Relaxed), 0);
}

#[tokio::test(start_paused = true)]
async fn one_user_cannot_fill_the_table() {
    let (a, b, _made) = two_masters().await;
    b.kill().await;
    let asking = futures_util::future::join_all((0..260).map(|_| ask(&a, "ann", 0)));
    let other = async {
        pass(1).await;
        ask(&a, "bob", 0).await
    };
    let (errors, other) = tokio::join!(asking, other);
    let is_crowded =
        |it: &Result<_, RemoteError>| it.as_ref().unwrap_err().message.contains("many");
    assert_eq!(errors.iter().filter(|it| is_crowded(it)).count(), 4);
    assert!(!is_crowded(&other));
}
