//! The registry's statements.

use saltgate_api::keys::KeyStatus;
use saltgate_api::minions::Presence;

use super::*;
use crate::model::JobPart;
use crate::testing::state_runs::{save_states, seconds_ago};

on_both! {
    a_name_has_one_holder_and_an_inventory_one_writer,
    hosts_with_one_id_have_their_own_status_and_changes,
    a_rename_leaves_nothing_under_the_former_name,
}

async fn register(store: &Store, name: &str, marker: &str) -> bool {
    let (name, marker) = (name.to_owned(), marker.to_owned());
    let gateway = GatewayRow {
        id: format!("{name} {marker}"),
        master: name.clone(),
        host: "host".into(),
        version: "0".into(),
        run_digest: None,
        is_connected: true,
        heard_at: 1.5,
    };
    let master =
        MasterRow { name, marker, registration: "r".into(), heard_at: 1.5, ..Default::default() };
    store.save_heartbeat(&master, &gateway).await.unwrap()
}

async fn row(store: &Store, name: &str) -> MasterRow {
    store.masters().await.unwrap().into_iter().find(|row| row.name == name).unwrap()
}

async fn rename(store: &Store, from: &str, to: &str) {
    let renamed = store.clone().for_master(MasterName::new(to));
    let mut progress = RenameProgress::default();
    while let Some(former) = store.masters().await.unwrap().iter().find(|row| row.name == from) {
        renamed.replace_former_name(former, &mut progress).await.unwrap();
    }
}

fn key(minion: &str, state: KeyStatus, fingerprint: &str) -> KeyEntry {
    KeyEntry {
        minion: minion.into(),
        state,
        fingerprint: fingerprint.into(),
        presence: Presence::Connected,
        is_syndic: false,
        os: Some("Debian".into()),
        osrelease: None,
        saltversion: None,
    }
}

async fn save(store: &Store, seen: &MasterRow, changed: &[KeyEntry], removed: &[KeyEntry]) -> bool {
    let (changed, removed) = (changed.iter().collect(), removed.iter().collect());
    let changes = InventoryChanges { changed, removed, key_count: 1, minion_count: 1 };
    store.save_inventory(seen, &changes, 2.0).await.unwrap()
}

async fn a_name_has_one_holder_and_an_inventory_one_writer(store: Store) {
    let store = store.for_master(MasterName::new("a"));
    assert!(register(&store, "a", "first").await && register(&store, "a", "first").await);
    assert!(!register(&store, "a", "second").await);
    let seen = row(&store, "a").await;
    store.take_over_master(&MasterRow { heard_at: 1.0, ..seen.clone() }, "second").await.unwrap();
    assert!(!register(&store, "a", "second").await);
    store.take_over_master(&seen, "second").await.unwrap();
    assert!(register(&store, "a", "second").await);
    store.remove_gateways(&["a first"]).await.unwrap();
    assert_eq!(store.gateways().await.unwrap().len(), 1);
    store.save_master_rules("{}", "digest").await.unwrap();
    assert_eq!(store.master_rules("a").await.unwrap(), Some(("{}".into(), "digest".into())));

    let keys = [key("web1", KeyStatus::Accepted, "aa"), key("web1", KeyStatus::Denied, "bb")];
    assert!(save(&store, &seen, &keys, &[]).await);
    assert!(!save(&store, &seen, &[], &keys).await);
    assert!(save(&store, &row(&store, "a").await, &keys[..1], &keys[1..]).await);
    assert_eq!(store.master_minions_since("a", 0).await.unwrap(), keys[..1]);
    assert_eq!(store.master_minions_since("a", 2).await.unwrap(), []);

    rename(&store, "a", "b").await;
    assert!(
        store.masters().await.unwrap().is_empty() && store.gateways().await.unwrap().is_empty()
    );
}

async fn hosts_with_one_id_have_their_own_status_and_changes(store: Store) {
    let [a, b] = ["a", "b"].map(|name| store.clone().for_master(MasterName::new(name)));
    let accepted = |id, fingerprint| key(id, KeyStatus::Accepted, fingerprint);
    for (name, fingerprint) in [("a", "aa:01"), ("b", "bb:02")] {
        register(&store, name, name).await;
        let keys = [accepted("pair", "cc"), accepted("web1", fingerprint)];
        save(&store, &row(&store, name).await, &keys, &[]).await;
    }
    for (store, seconds, words) in [(&a, 9, "x+"), (&b, 8, "y+")] {
        let runs = [("pair", "p+"), ("web1", words), ("web10", "z+")];
        save_states(store, &seconds_ago(seconds), "state.apply@s", &runs).await;
    }
    let changed = async |minion: &str| {
        let filter = ChangeFilter { minion: Some(minion.into()), ..Default::default() };
        let heads = store.change_heads(&filter, ChangeScope::All, None, 10).await.unwrap();
        Vec::from_iter(heads.into_iter().map(|head| head.minion))
    };
    assert_eq!(changed("web1").await, [r"web1\bb02", r"web1\aa01"]);
    assert_eq!(changed("pair").await, ["pair"]);

    assert!(save(&b, &row(&b, "b").await, &[], &[accepted("web1", "bb:02")]).await);
    assert!(a.last_returned_through("web1", &["a".into()]).await.unwrap().is_some());
    assert!(a.forget_master(&row(&a, "b").await).await.unwrap());
    let left = a.statuses_of(&["pair", r"web1\aa01", r"web1\bb02"]).await.unwrap();
    let mut left = Vec::from_iter(left.into_iter().map(|row| row.minion));
    left.sort();
    assert_eq!(left, ["pair", r"web1\aa01"]);
}

async fn a_rename_leaves_nothing_under_the_former_name(store: Store) {
    let [east, west, west2] =
        ["east", "west", "west2"].map(|name| store.clone().for_master(MasterName::new(name)));
    for name in ["east", "west", "west2"] {
        register(&store, name, name).await;
    }
    let running = JobRow { done: false, ..job("1", "a.b") };
    let parts = [JobPart::waiting("east"), JobPart::waiting("west")];
    east.add_job_with_parts(&running, &parts, 600.0, Vec::new()).await.unwrap();
    for store in [&east, &west] {
        assert!(store.begin_part("1", None).await.unwrap());
        store.save_job(&running, true, &[result("db1", "pending")]).await.unwrap();
    }
    // More than a page of each.
    for seconds in 1..8 {
        save_states(&west, &seconds_ago(seconds), "state.apply@s", &[("web1", "x+")]).await;
        let record = AuditRow {
            id: seconds.to_string(),
            at: 1.0,
            retention: RetentionClass::Reads,
            keys: crate::store::AuditKeys {
                action: Some("call".into()),
                verdict: Some("allowed".into()),
                ..Default::default()
            },
            function: None,
            json: "{}".into(),
        };
        west.add_audit_rows(&[record]).await.unwrap();
    }
    west.register_master(1.0).await.unwrap();
    west2.register_master(2.0).await.unwrap();
    add_rollout_on(&store, &[("web1", 1)]).await;
    let plan = crate::model::StoredPlan { only_master: Some("west".into()), ..Default::default() };
    let update = sql("UPDATE rollouts SET plan_json = $1");
    update.bind(&serde_json::to_string(&plan).unwrap()).run(&store.database).await.unwrap();

    rename(&store, "west", "west2").await;
    let tables = "jobs job_parts job_owners results audit minion_status state_runs state_changes \
        notify_masters";
    for table in tables.split(' ') {
        let left = sql(format!("SELECT count(*) FROM {table} WHERE master = 'west'"));
        assert_eq!(left.value::<i64>(&store.database).await.unwrap(), Some(0), "{table}");
    }
    assert!(!west2.own_job("1").await.unwrap().unwrap().done);
    assert!(store.abandoned_jobs(f64::MAX).await.unwrap().is_empty());
    let heads = store.result_heads("1").await.unwrap();
    assert_eq!(Vec::from_iter(heads.iter().map(|it| it.key.as_str())), ["db1", "db1\u{1f}west2"]);
    assert_eq!(store.rollout("r1").await.unwrap().unwrap().plan.master_names(), ["west2"]);

    let shown = async |hidden: &[&str]| {
        let hidden_masters = hidden.iter().copied().map(String::from).collect();
        let filter = AuditFilter { hidden_masters, ..Default::default() };
        store.audit_rows(&filter, None, None, 100, |_| true).await.unwrap().len()
    };
    assert_eq!((shown(&["west2"]).await, shown(&["east"]).await), (0, 7));
    assert!(store.forget_master(&row(&store, "west2").await).await.unwrap());
    assert_eq!((shown(&[]).await, shown(&["east"]).await), (7, 0));
}
