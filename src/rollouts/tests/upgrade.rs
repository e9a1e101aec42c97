//! Rollouts that version 0.1.0 stored.

use std::path::Path;

use sqlx::{Connection, SqliteConnection};

use super::*;

const ID: &str = "r20261225163154471658";

/// Starts a gateway on the released store, whose one rollout is set back to where it had sent its
/// job to `web1`, and not to `web2`.
async fn upgraded_site(changes: &'static str) -> Site {
    let folder = tempfile::TempDir::new().unwrap();
    let file = folder.path().join("saltgate.db");
    let released =
        Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/data/stores/0.1.0/saltgate.db");
    std::fs::copy(released, &file).unwrap();
    {
        let _clock = crate::testing::hold_clock();
        let mut old = SqliteConnection::connect(file.to_str().unwrap()).await.unwrap();
        let midway =
            "UPDATE rollouts SET state = 'running', owner_eauth = 'auto', owner_name = 'ann';
            UPDATE rollout_minions SET jid = NULL, outcome = NULL WHERE minion = 'web2'";
        for statements in [midway, changes] {
            sqlx::raw_sql(statements).execute(&mut old).await.unwrap();
        }
        old.close().await.unwrap();
    }
    let mut site = Site::start().await;
    site.restart_on_store(&file).await;
    site
}

fn pinged(site: &Site) -> serde_json::Value {
    site.master.published("test.ping").iter().map(|load| load["tgt"].clone()).collect()
}

#[tokio::test(start_paused = true)]
async fn one_with_a_batch_out_goes_on_where_it_was() {
    let site = upgraded_site(
        "UPDATE rollouts SET batch_jid = (SELECT max(jid) FROM rollout_minions);
         UPDATE rollout_minions SET outcome = NULL",
    )
    .await;
    let done = stopped(&site, ID).await;
    assert_eq!((done.ok(), done.row.batch, done.row.plan.planned[0].batches), (Some(true), 2, 2));
    assert_eq!(pinged(&site), json!([["web2"]]));
    let first = Jid::parse(site.rollout_minions(ID).await[0].jid.as_ref().unwrap()).unwrap();
    assert_eq!(site.job(&first).await.rollout.as_deref(), Some(ID));
}

#[tokio::test(start_paused = true)]
async fn a_paused_one_can_be_resumed_and_a_halted_one_retried() {
    let site = upgraded_site("UPDATE rollouts SET state = 'paused'").await;
    assert!(!site.rollout(ID).await.is_held());
    steer(&site, ID, Running).await.unwrap();
    assert_eq!((stopped(&site, ID).await.ok(), pinged(&site)), (Some(true), json!([["web2"]])));

    let site = upgraded_site("UPDATE rollouts SET state = 'halted'").await;
    let retry = site.gateway.rollouts.retry(&user("ann"), ID, Default::default(), None).await;
    assert_eq!(stopped(&site, &retry.unwrap().id).await.ok(), Some(true));
    assert_eq!(pinged(&site), json!([["web2"]]));
}
