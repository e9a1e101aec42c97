//! Minions and their keys over several masters.

use std::fs;

use saltgate_api::keys::KeyToAccept;
use serde_json::{Value, json};

use super::*;
use crate::auth::{Principal, Rights};
use crate::model::TargetType;
use crate::salt::files::disk;
use crate::salt::generate_key_pair;
use crate::testing::masters::{PublishPort, choice, exchange, with_bobs_rules};
use crate::testing::{Attached, Site, pass, user};

const ANY_KEY: ExpectedKey = ExpectedKey { state: None, fingerprint: None };

fn everyone(target: Option<Target>) -> InventoryFilter {
    let grains = vec!["os".into()];
    InventoryFilter { target, key_state: None, presence: None, grains, after: None, limit: 100 }
}

fn search(text: Option<&str>) -> KeyFilter {
    KeyFilter { state: None, search: text.map(String::from), after: None, limit: 100 }
}

impl Site {
    /// As in `web1@a,b>b`: the id, its masters, and those that it is connected to.
    async fn minions_of_all(&self, who: &Principal, filter: InventoryFilter) -> (String, Value) {
        let mut views = self.views(who, "all", filter.target.as_ref()).await;
        let page = self.gateway.fleet.minions_of(&mut views, filter).await.unwrap();
        let mut each = Vec::from_iter(page.items.into_iter().map(|it| {
            let [masters, connected] =
                [it.masters, it.connected_to].map(|it| it.unwrap().join(","));
            format!("{}@{masters}>{connected}", it.id)
        }));
        each.sort();
        assert_eq!(views.warnings.is_empty(), json!(views.parts[1].state) == "current");
        (each.join(" "), json!(views.parts[1].state))
    }

    async fn change_key(
        &self,
        who: &str,
        masters: Option<&str>,
        id: &str,
        change: KeyChange,
    ) -> Result<Value, FleetError> {
        let (who, masters) = (user(who), masters.map(choice));
        let changing =
            self.gateway.fleet.change_key_on(&who, masters.as_ref(), id, change, ANY_KEY);
        Ok(json!(changing.await?.1))
    }
}

/// `web1` is one host on both masters, and `web2` is two. On b, bob has the role `front`.
async fn two_masters(mut on_b: Value) -> (Site, Site) {
    let a =
        Site::named("a", &["db1", "web1", "web2"], with_bobs_rules(json!([{"web*": ["cmd.run"]}])))
            .await;
    let rules = with_bobs_rules(json!([{"G@role:front": ["cmd.run", "grains.items"]}]));
    on_b.as_object_mut().unwrap().extend(rules.as_object().unwrap().clone());
    let b = a.beside("b", &["db2", "web1", "web2"], on_b).await;
    b.share_minion(&a, "web1", Attached::Here);
    b.set_grains("db2", json!({"role": "front", "os": "Debian"}));
    b.set_grains("web1", json!({"role": "back", "os": "Rocky", "ipv4": ["127.0.1.1"]}));
    exchange(&[&a, &b]).await;
    (a, b)
}

#[tokio::test(start_paused = true)]
async fn a_minion_is_listed_once_by_each_masters_own_rules_and_an_old_part_says_so() {
    let port = PublishPort::open().await;
    let _connection = port.connect(1).await;
    let (a, b) = two_masters(port.settings()).await;
    let (ann, bob) = (user("ann"), user("bob"));
    let all = ("db1@a> db2@b> web1@a,b>b web2@a> web2@b>".to_owned(), json!("current"));
    assert_eq!(a.minions_of_all(&ann, everyone(None)).await, all);
    assert_eq!(b.minions_of_all(&ann, everyone(None)).await, all);
    assert_eq!(a.minions_of_all(&bob, everyone(None)).await.0, "db2@b> web1@a> web2@a>");
    let back =
        Target::parse(TargetType::Grain, &"role:back".into(), None, &Default::default()).ok();
    assert_eq!(a.minions_of_all(&ann, everyone(back.clone())).await.0, "web1@a,b>b");
    assert_eq!(a.minions_of_all(&bob, everyone(back)).await.0, "");
    let page = InventoryFilter { after: Some("web1".into()), limit: 1, ..everyone(None) };
    assert_eq!(a.minions_of_all(&ann, page).await.0, "web2@a> web2@b>");

    let counts = async |who| {
        let views = a.views(who, "all", None).await;
        let counts =
            json!(a.gateway.fleet.count_minions_of(&views, Default::default()).await.unwrap());
        json!([counts["total"], counts["os"]])
    };
    assert_eq!(counts(&ann).await, json!([5, {"Debian": 1, "Rocky": 1}]));
    assert_eq!(counts(&bob).await, json!([3, {"Debian": 1}]));

    b.kill().await;
    pass(16).await;
    let old = ("db1@a> db2@b> web1@a,b> web2@a> web2@b>".to_owned(), json!("old"));
    assert_eq!(a.minions_of_all(&ann, everyone(None)).await, old);
    let without_grains = ("web1@a> web2@a>".to_owned(), json!("missing"));
    assert_eq!(a.minions_of_all(&bob, everyone(None)).await, without_grains);
}

#[tokio::test(start_paused = true)]
async fn a_change_of_a_key_says_where_it_remains_and_spares_another_host() {
    let (a, b) = two_masters(json!({})).await;
    let has = |site: &Site, id: &str| site.key_file("minions").join(id).exists();
    assert_eq!(a.change_key("ann", None, "db1", KeyChange::Delete).await.unwrap(), Value::Null);
    let report = a.change_key("ann", None, "web1", KeyChange::Reject).await.unwrap();
    assert_eq!(report["remains"], json!([{"master": "b", "state": "accepted"}]));
    assert_eq!(
        report["warnings"],
        json!(["The minion key of web1 remains accepted on the master b."])
    );

    let refusal = a.change_key("bob", Some("all"), "web1", KeyChange::Delete).await.unwrap_err();
    assert!(matches!(refusal, FleetError::Remote(RemoteError { kind: ErrorKind::Forbidden, .. })));
    let report = a.change_key("ann", Some("all"), "web1", KeyChange::Delete).await.unwrap();
    assert_eq!((&report["remains"], &report["warnings"]), (&json!([]), &json!([])));
    let report = a.change_key("ann", Some("all"), "db2", KeyChange::Delete).await.unwrap();
    assert_eq!([0, 1].map(|at| report["masters"][at]["outcome"].clone()), ["no_key", "changed"]);
    assert!(!has(&b, "web1") && !has(&b, "db2"));

    let by_bob = a.change_key("bob", Some("all"), "web2", KeyChange::Delete).await;
    assert_eq!(by_bob.unwrap_err().to_string(), refusal.to_string());
    let two_hosts = a.change_key("ann", Some("all"), "web2", KeyChange::Delete).await;
    assert!(
        matches!(two_hosts, Err(FleetError::Conflict(_))) && has(&a, "web2") && has(&b, "web2")
    );

    b.share_minion(&a, "web2", Attached::Both);
    exchange(&[&a, &b]).await;
    b.kill().await;
    let report = a.change_key("ann", Some("all"), "web2", KeyChange::Delete).await.unwrap();
    assert_eq!(report["masters"][1]["outcome"], "not_reached");
    assert_eq!(report["remains"], json!([{"master": "b", "state": "accepted"}]));
    let _back = b.another_node().await;
    pass(30).await;
    assert!(!has(&a, "web2") && has(&b, "web2"));
}

#[tokio::test(start_paused = true)]
async fn a_change_of_a_key_tells_nothing_of_keys_that_the_user_may_not_list() {
    let (a, b) = two_masters(json!({})).await;
    let has = |site: &Site, id: &str| site.key_file("minions").join(id).exists();
    let delete = async |rules: Value, masters: Option<&str>, id: &str| {
        let mut bob = user("bob");
        bob.rights = Rights::Rules { rules: vec![rules], kept: false };
        let (fleet, masters) = (&a.gateway.fleet, masters.map(choice));
        let changing = fleet.change_key_on(&bob, masters.as_ref(), id, KeyChange::Delete, ANY_KEY);
        changing.await.map(|(_, report)| json!(report)).map_err(|error| error.to_string())
    };
    // These are his rules on `a`. On `b` he may neither list nor change keys.
    let lister = json!({"@wheel": ["key.list_all"]});
    let of_one_host = delete(lister.clone(), Some("all"), "web1").await.unwrap_err();
    assert_eq!(delete(lister, Some("all"), "web2").await.unwrap_err(), of_one_host);

    let blind = delete(json!({"@wheel": ["key.delete"]}), Some("all"), "web2").await;
    assert!(blind.unwrap_err().contains("`fingerprint`") && has(&a, "web2"));
    delete(json!("@wheel"), Some("all"), "web2").await.unwrap();
    assert!(!has(&a, "web2") && has(&b, "web2"));

    let also_on_b = delete(json!("@wheel"), None, "web1").await.unwrap();
    assert_eq!(delete(json!("@wheel"), None, "db1").await.unwrap(), also_on_b);
    assert!(also_on_b["warnings"][0].as_str().unwrap().contains("does not show you"));
}

#[tokio::test(start_paused = true)]
async fn a_key_that_no_inventory_has_yet_is_accepted_without_a_fingerprint() {
    let (a, b) = two_masters(json!({})).await;
    let public = generate_key_pair(2048).ok().unwrap().public;
    disk::write(&b.key_file("minions_pre").join("new1"), public.as_bytes(), 0o600).unwrap();
    a.change_key("ann", Some("all"), "new1", KeyChange::Accept).await.unwrap();
    assert!(b.key_file("minions/new1").exists());
}

#[tokio::test(start_paused = true)]
async fn keys_are_searched_and_many_are_accepted_by_their_fingerprints() {
    let (a, b) = two_masters(json!({})).await;
    let (fleet, ann) = (&a.gateway.fleet, user("ann"));
    let public = generate_key_pair(2048).ok().unwrap().public;
    for (site, id) in [(&a, "new1"), (&b, "new1"), (&a, "New2"), (&a, "new3")] {
        disk::write(&site.key_file("minions_pre").join(id), public.as_bytes(), 0o600).unwrap();
    }
    exchange(&[&a, &b]).await;
    let found = fleet.keys(&ann, KeyFilter { limit: 2, ..search(Some("new")) }).await.unwrap();
    assert_eq!((found.total, found.page.items.len()), (Some(3), 2));
    let fingerprint = found.page.items[0].fingerprint.clone();
    assert_eq!(fleet.keys(&ann, search(Some(&fingerprint[3..20]))).await.unwrap().total, Some(3));
    let mut views = a.views(&ann, "all", None).await;
    let on_all = fleet.keys_on(&mut views, search(Some("new1"))).await.unwrap().page.items;
    assert_eq!(
        json!(on_all),
        json!([{"id": "new1", "state": "pending", "fingerprint": fingerprint, "masters": ["a", "b"]}])
    );
    let mut views = a.views(&user("bob"), "all", None).await;
    assert!(matches!(fleet.keys_on(&mut views, search(None)).await, Err(FleetError::Refused(_))));

    let key = |id: &str, print: &str| KeyToAccept { id: id.into(), fingerprint: print.into() };
    let keys = vec![
        key("new1", &fingerprint),
        key("new3", "00:11"),
        key("gone", &fingerprint),
        key("New2", &fingerprint),
    ];
    assert!(fleet.accept_keys(&user("bob"), None, keys.clone()).await.is_err());
    let answer = fleet.accept_keys(&ann, None, keys).await.unwrap();
    assert_eq!(
        Vec::from_iter(answer.items.iter().map(|it| it.accepted)),
        [true, false, false, true]
    );
    assert_eq!(answer.warnings, ["The minion key of new1 remains pending on the master b."]);
    assert!(a.key_file("minions_pre/new3").exists());
    fleet.accept_keys(&ann, Some(&choice("b")), vec![key("new1", &fingerprint)]).await.unwrap();
    assert_eq!(fs::read_to_string(b.key_file("minions/new1")).unwrap(), public);
}
