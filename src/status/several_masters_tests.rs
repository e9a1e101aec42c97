//! One status over several masters.

use std::fs;

use serde_json::json;

use super::Scope;
use crate::fleet::FleetError;
use crate::model::status::{SECOND, StateStatus};
use crate::store::{ChangeFilter, now_in_micros};
use crate::testing::masters::{exchange, with_bobs_rules};
use crate::testing::state_runs::{save_states, seconds_ago};
use crate::testing::{Attached, Site, pass, user};

impl Site {
    /// With no `masters`, as a request without that parameter.
    async fn scope(&self, who: &str, masters: &str) -> Scope {
        let views = match masters {
            "" => None,
            names => Some(self.views(&user(who), names, None).await.masters),
        };
        Scope { target: None, masters: views }
    }

    /// As in `web1@a,b:failed`.
    async fn status_on(&self, who: &str, masters: &str) -> String {
        let scope = self.scope(who, masters).await;
        let page = self.gateway.status.minions(&user(who), scope, &[], None, 100).await.unwrap();
        let mut each = Vec::from_iter(page.items.into_iter().map(|it| {
            let status = if it.hidden { "hidden" } else { it.status.into() };
            format!("{}@{}:{status}", it.minion, it.masters.unwrap_or_default().join(","))
        }));
        each.sort();
        each.join(" ")
    }

    /// As in `web1:a`, the minion and the state's id.
    async fn changes_on(&self, who: &str, masters: &str, minion: Option<&str>) -> String {
        let masters = self.scope(who, masters).await.masters;
        let filter = ChangeFilter { minion: minion.map(String::from), ..Default::default() };
        let page = self.gateway.status.changes(&user(who), masters, filter, 100).await.unwrap();
        let each =
            page.items.into_iter().map(|it| format!("{}:{}", it.minion, it.label.id.unwrap()));
        Vec::from_iter(each).join(" ")
    }
}

/// `web1` is one host on both masters, and `web2` is two. bob sees state runs only on b's `web*`.
async fn two_masters() -> (Site, Site) {
    let a = Site::named("a", &["web1", "web2"], json!({})).await;
    let on_b = with_bobs_rules(json!([{"web*": ["state.apply"]}]));
    let b = a.beside("b", &["db2", "web1", "web2"], on_b).await;
    b.share_minion(&a, "web1", Attached::Both);
    exchange(&[&a, &b]).await;
    (a, b)
}

#[tokio::test(start_paused = true)]
async fn two_hosts_with_one_id_keep_their_own_status_by_their_own_masters_rules() {
    let (a, b) = two_masters().await;
    save_states(a.store(), &seconds_ago(9), "state.apply", &[("web1", "p+"), ("web2", "x! y+")])
        .await;
    save_states(b.store(), &seconds_ago(8), "state.apply", &[("db2", "d+"), ("web2", "x z+")])
        .await;
    let all = "db2@b:changed web1@a,b:changed web2@a:failed web2@b:changed";
    assert_eq!([a.status_on("ann", "all").await, b.status_on("ann", "all").await], [all, all]);
    assert_eq!(a.status_on("ann", "").await, "web1@:changed web2@:failed");
    assert_eq!(a.status_on("bob", "all").await, "web1@a,b:changed web2@a:hidden web2@b:changed");

    assert_eq!(a.changes_on("ann", "all", Some("web2")).await, "web2:z web2:y");
    assert_eq!(a.changes_on("ann", "", Some("web2")).await, "web2:y");
    assert_eq!(a.changes_on("ann", "", Some("db2")).await, "");
    assert_eq!(a.changes_on("bob", "all", None).await, "web2:z web1:p");
    assert_eq!(a.changes_on("bob", "", None).await, "");

    let (status, ann) = (&b.gateway.status, user("ann"));
    let failing = async |who: &str| {
        let scope = b.scope(who, "all").await;
        status.states(&user(who), scope, &[StateStatus::Failed], None, 10).await.unwrap().items
    };
    assert!(failing("bob").await.is_empty());
    let key = failing("ann").await.remove(0).key;
    let state = status.state(&ann, b.scope("ann", "all").await, &key).await.unwrap().unwrap();
    assert_eq!((state.minions, state.first.minion), (vec!["web2".into()], "web2".into()));
    let ambiguous = status.minion(&ann, b.scope("ann", "all").await, "web2").await;
    assert!(matches!(ambiguous, Err(FleetError::Conflict(_))));
    let one = status.minion(&ann, b.scope("ann", "a").await, "web2").await.unwrap().unwrap();
    assert_eq!(one.failed_count, 1);
}

#[tokio::test(start_paused = true)]
async fn a_status_stays_while_a_master_has_the_host_and_never_passes_to_another_host() {
    let a = Site::named("a", &["web1", "web2"], json!({})).await;
    save_states(a.store(), &seconds_ago(9), "state.apply", &[("web1", "x!"), ("web2", "x!")]).await;
    let b = a.beside("b", &["web1", "web2"], json!({})).await;
    b.share_minion(&a, "web1", Attached::Both);
    exchange(&[&a, &b]).await;
    assert_eq!(b.status_on("ann", "all").await, "web1@a,b:failed web2@a:failed web2@b:unknown");
    a.accept("other");
    for id in ["web1", "web2"] {
        fs::remove_file(a.key_file("minions").join(id)).unwrap();
    }
    exchange(&[&a, &b]).await;
    assert_eq!(b.status_on("ann", "").await, "web1@:failed web2@:unknown");
    pass(70).await;
    assert_eq!(b.status_on("ann", "").await, "web1@:failed web2@:unknown");
}

#[tokio::test(start_paused = true)]
async fn a_scheduled_run_that_both_masters_get_counts_once() {
    let (a, b) = two_masters().await;
    for (site, seconds, words) in [(&a, 21, "p+"), (&b, 20, "p+"), (&b, 11, "q+"), (&a, 10, "q+")] {
        save_states(site.store(), &seconds_ago(seconds), "state.apply@s", &[("web1", words)]).await;
    }
    assert_eq!(a.changes_on("ann", "all", None).await, "web1:q web1:p");
    assert_eq!(b.changes_on("ann", "", None).await, "web1:q web1:p");
}

#[tokio::test(start_paused = true)]
async fn a_minion_that_may_report_to_an_unwatched_master_is_not_stale() {
    let (a, b) = two_masters().await;
    a.reconfigure(json!({"saltgate": {"python": "/nonexistent", "stale_after_seconds": 60}})).await;
    save_states(a.store(), &seconds_ago(1), "state.apply", &[("web1", "x"), ("web2", "x")]).await;
    save_states(b.store(), &seconds_ago(2), "state.apply", &[("db2", "x"), ("web2", "x")]).await;
    let watch = now_in_micros()..now_in_micros() + 100 * SECOND;
    a.gateway.status.mark_stale(watch.clone()).await.unwrap();
    let stale_on_a = "db2@b:clean web1@a,b:clean web2@a:stale web2@b:clean";
    assert_eq!(a.status_on("ann", "all").await, stale_on_a);
    b.store().save_watch("b", &watch).await.unwrap();
    a.gateway.status.mark_stale(watch).await.unwrap();
    assert_eq!(a.status_on("ann", "").await, "web1@:stale web2@:stale");
}
