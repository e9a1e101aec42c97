//! The registry's statements.

use saltgate_api::keys::KeyStatus;
use saltgate_api::minions::Presence;

use super::*;
use crate::testing::state_runs::{save_states, seconds_ago};

on_both! {
    a_name_has_one_holder_and_an_inventory_one_writer,
    hosts_with_one_id_have_their_own_status_and_changes,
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

    store.clone().for_master(MasterName::new("b")).replace_former_name(&seen).await.unwrap();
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
