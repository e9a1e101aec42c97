//! Names, and what a job on one master learns of the others.

use std::fs;

use serde_json::json;

use super::*;
use crate::model::{MinionCall, Outcome, Target, TargetType};
use crate::testing::fleet::{reads_of, user_with};
use crate::testing::masters::{PublishPort, choice, exchange, with_bobs_rules};
use crate::testing::{Attached, Site, command, pass, user};

impl Site {
    /// A further gateway's registry beside this site's master, under this name.
    fn registry_as(&self, name: &str) -> Arc<Registry> {
        self.registry_on(self.store(), name)
    }

    /// For a site whose own connection to the store is closed.
    fn registry_on(&self, store: &Store, name: &str) -> Arc<Registry> {
        let (own, name) = (&self.gateway.registry, MasterName::new(name));
        let store = store.clone().for_master(name.clone());
        let (policy, audit) = (own.policy.clone(), own.audit.clone());
        let (auth, tasks) = (self.gateway.auth.clone(), self.gateway.tasks.clone());
        let relay = Arc::new(Relay::new(name.clone(), store.clone(), auth, audit.clone(), tasks));
        Registry::new(name, own.master.clone(), store, policy, audit, &relay).into()
    }

    async fn master_names(&self) -> String {
        names_of(&self.gateway.registry.masters().await.unwrap())
    }

    fn cache_file(&self, name: &str) -> std::path::PathBuf {
        self.gateway.config().master.cachedir.join(name)
    }
}

async fn two_masters() -> (Site, Site) {
    let a = Site::named("a", &["db1", "web1"], json!({})).await;
    let b = a.beside("b", &["web1", "web3"], json!({})).await;
    exchange(&[&a, &b]).await;
    (a, b)
}

fn grain(expression: &str) -> Target {
    Target::parse(TargetType::Grain, &expression.into(), None, &Default::default()).unwrap()
}

#[tokio::test(start_paused = true)]
async fn one_master_stores_no_inventory_and_on_sqlite_nothing_at_all() {
    let shared = Site::named("a", &["web1"], json!({})).await;
    pass(20).await;
    let row = shared.store().masters().await.unwrap().remove(0);
    assert_eq!((row.inventory_at, row.rules_digest, row.key_count), (None, None, 0));

    let site = Site::start().await;
    pass(20).await;
    assert!(site.store().masters().await.unwrap().is_empty());
    assert!(!site.cache_file("saltgate_master").exists());
    let listed = site.gateway.registry.list(&user("ann")).await.unwrap();
    let [master] = &listed[..] else { panic!("{listed:?}") };
    assert_eq!((&*master.name, master.own, master.reachable), ("master", true, true));
    assert_eq!((master.minions, master.gateways.len()), (Some(3), 1));
}

#[tokio::test(start_paused = true)]
async fn two_gateways_beside_one_master_are_one_master_until_it_is_forgotten() {
    let (a, b) = two_masters().await;
    // As after `rm -r` of the master's cache.
    fs::remove_file(b.cache_file("saltgate_master")).unwrap();
    let second = b.another_node().await;
    pass(6).await;
    let registry = &a.gateway.registry;
    let shown = async |who: &str| {
        let listed = registry.list(&user(who)).await.unwrap();
        json!(Vec::from_iter(listed.iter().map(|it| (&it.name, it.gateways.len(), it.minions))))
    };
    assert_eq!(shown("ann").await, json!([["a", 1, 2], ["b", 2, 2]]));
    assert_eq!(shown("bob").await, json!([["a", 1, null], ["b", 2, null]]));
    let unknown = registry.choose(&choice("a,c")).await.unwrap_err();
    assert_eq!(unknown.to_string(), "there is no master `c`; the masters are a, b");

    assert!(matches!(registry.forget(&user("ann"), "b").await, Err(RegistryError::StillHeard(_))));
    b.kill().await;
    second.kill().await;
    pass(16).await;
    assert_eq!(shown("ann").await, json!([["a", 1, 2], ["b", 0, 2]]));
    assert!(matches!(registry.forget(&user("bob"), "b").await, Err(RegistryError::Refused(_))));
    registry.forget(&user("ann"), "b").await.unwrap();
    assert_eq!((a.master_names().await, registry.has_several()), ("a".into(), false));
    assert_eq!(a.store().master_minions_since("b", 0).await.unwrap(), []);
}

#[tokio::test(start_paused = true)]
async fn a_second_master_under_a_name_is_refused_even_as_a_copy_and_while_the_first_is_stopped() {
    for is_copy in [false, true] {
        let (a, b) = two_masters().await;
        b.gateway.registry.leave().await;
        if is_copy {
            fs::copy(a.cache_file("saltgate_master"), b.cache_file("saltgate_master")).unwrap();
        }
        let refusal = b.registry_as("a").register().await.unwrap_err().to_string();
        assert!(refusal.contains("`saltgate.master_name`"), "{refusal}");
        assert!(a.gateway.registry.is_registered());

        a.gateway.registry.leave().await;
        assert!(b.registry_as("a").register().await.is_err());
        a.gateway.registry.forget(&user("ann"), "b").await.unwrap();
        forget_master(a.store(), &a.gateway.audit, &Default::default(), "a").await.unwrap();
        b.registry_as("a").register().await.unwrap();
    }
}

#[tokio::test(start_paused = true)]
async fn a_rebuilt_master_takes_its_name_over_and_a_renamed_one_leaves_no_entry() {
    let (a, b) = two_masters().await;
    let rebuilt = a.beside("new", &["web3"], json!({})).await;
    rebuilt.gateway.registry.leave().await;
    b.kill().await;
    let successor = rebuilt.registry_as("b");
    successor.register().await.unwrap();
    successor.beat().await.unwrap();
    assert_eq!(a.master_names().await, "a, b");
    let keys = a.store().master_minions_since("b", 0).await.unwrap();
    assert_eq!(Vec::from_iter(keys.iter().map(|key| &key.minion)), ["web3"]);

    // One gateway after the other gets the new name.
    let renamed = rebuilt.registry_as("west");
    renamed.register().await.unwrap();
    assert_eq!(a.master_names().await, "a, b, west");
    successor.leave().await;
    renamed.beat().await.unwrap();
    assert_eq!(a.master_names().await, "a, west");
}

#[tokio::test(start_paused = true)]
async fn only_differences_of_an_inventory_are_written_and_read() {
    let (a, b) = two_masters().await;
    (0..300).for_each(|number| b.accept(&format!("node{number}")));
    exchange(&[&a, &b]).await;
    let version = async || a.store().masters().await.unwrap()[1].inventory_version;
    let before = version().await;
    let ((), reads) = reads_of(exchange(&[&a, &b])).await;
    assert!(reads.rows < 100 && version().await == before, "{reads:?}");

    b.set_grains("web3", json!({"os": "Debian", "token": "hunter2"}));
    let ((), reads) = reads_of(exchange(&[&a, &b])).await;
    assert!(reads.rows < 100, "{reads:?}");
    let written = a.store().master_minions_since("b", before).await.unwrap();
    assert_eq!(Vec::from_iter(written.iter().map(|key| key.os.as_deref())), [Some("Debian")]);

    fs::rename(b.key_file("minions/node7"), b.key_file("minions/node300")).unwrap();
    pass(11).await;
    let copy = a.views(&user("ann"), "b", None).await.masters.remove(0).inventory;
    assert_eq!(["node7", "node300"].map(|id| copy.accepted(id).is_some()), [false, true]);
}

#[tokio::test(start_paused = true)]
async fn a_job_warns_of_the_other_masters_minions_that_the_user_may_target() {
    let a = Site::named("a", &["db1", "web1", "web2"], json!({})).await;
    let on_b = with_bobs_rules(json!([{"G@role:front": ["cmd.run"]}]));
    let b = a.beside("b", &["db9", "web1", "web2", "web3", "web4"], on_b).await;
    b.share_minion(&a, "web1", Attached::Both);
    b.set_grains("web3", json!({"role": "front"}));
    exchange(&[&a, &b]).await;
    let warning = async |who: &str, target: Target| {
        a.gateway.registry.warning_of_others(&user(who), &target, false).await.unwrap_or_default()
    };
    let of = |count: &str| {
        format!("The target also matches {count} of the master b. {}", crate::model::OTHER_MASTERS)
    };
    // `web1` is the same host on both, and `web2` is not.
    assert_eq!(warning("ann", Target::glob("web*")).await, of("3 minions"));
    assert_eq!(warning("ann", Target::glob("web1")).await, "");
    assert_eq!(warning("ann", grain("role:front")).await, of("1 minion"));
    assert_eq!(warning("bob", Target::glob("web*")).await, of("1 minion"));
    assert_eq!(warning("bob", Target::glob("web4")).await, "");

    let jid = a.run(command("db*", "m")).await;
    assert_eq!(a.finished(&jid).await, "db1:succeeded");
    let job = a.job(&jid).await;
    assert_eq!((job.ok, job.warnings), (Some(true), vec![of("1 minion")]));
    assert_eq!(b.minion("db9").times_begun("m"), 0);
    let nobody = a.submit("ann", command("web3", "n"), None).await.unwrap_err().to_string();
    assert!(nobody.ends_with(&of("1 minion")), "{nobody}");

    b.kill().await;
    pass(16).await;
    assert!(warning("ann", grain("role:front")).await.starts_with("It is unknown whether"));
    assert_eq!(warning("ann", Target::glob("db*")).await, of("1 minion"));
}

#[tokio::test(start_paused = true)]
async fn a_silent_minion_is_judged_by_what_its_other_master_knows() {
    let (port_a, port_b) = (PublishPort::open().await, PublishPort::open().await);
    let ids = ["dead", "moved", "namesake"];
    let a = Site::named("a", &ids, port_a.settings()).await;
    let b = a.beside("b", &["dead", "moved", "namesake", "only"], port_b.settings()).await;
    for (number, id) in (1..).zip(["dead", "moved", "namesake", "only"]) {
        let address = format!("127.0.1.{number}");
        a.set_grains(id, json!({"ipv4": [address], "role": "web"}));
        b.set_grains(id, json!({"ipv4": [address], "role": "db"}));
    }
    b.share_minion(&a, "dead", Attached::Here);
    b.share_minion(&a, "moved", Attached::Here);
    a.minion("namesake").freeze();
    let _connections = [port_b.connect(2).await, port_b.connect(3).await, port_b.connect(4).await];
    exchange(&[&a, &b]).await;

    let jid = a.run(command("dead,moved,namesake,only", "m")).await;
    let outcomes = "dead:offline moved:unresponsive namesake:offline only:unresponsive";
    assert_eq!(a.finished(&jid).await, outcomes);
    a.until(&jid, "moved", Outcome::Unresponsive, "it is connected to the master b").await;
    a.until(&jid, "only", Outcome::Unresponsive, "It is connected to the master b").await;

    let by_grain = |role| MinionCall { target: grain(role), ..command("*", role) };
    let jid = a.run(by_grain("role:web")).await;
    assert_eq!(a.finished(&jid).await, "dead:offline moved:not_targeted namesake:offline");

    // Without an address here, it may be connected here too, and this master's data matches.
    a.set_grains("moved", json!({"role": "web"}));
    let jid = a.run(by_grain("role:we?")).await;
    assert_eq!(a.finished(&jid).await, "dead:offline moved:unresponsive namesake:offline");
    // With no data at all here, this master has only guessed that it matches.
    fs::remove_dir_all(a.cache_file("minions/moved")).unwrap();
    let jid = a.run(by_grain("role:?eb")).await;
    assert_eq!(a.finished(&jid).await, "dead:offline moved:not_targeted namesake:offline");

    // Nothing then shows that they are gone, or that they do not match.
    b.kill().await;
    let jid = a.run(by_grain("role:w*")).await;
    pass(16).await;
    a.until(&jid, "moved", Outcome::Unresponsive, "connected to the master b").await;
    let jid = a.run(command("dead,only", "n")).await;
    assert_eq!(a.finished(&jid).await, "dead:unresponsive only:unresponsive");
}

#[tokio::test(start_paused = true)]
async fn rights_that_only_a_master_can_decide_show_nothing_and_say_so() {
    let a = Site::named("a", &["web1"], json!({})).await;
    let b = a.beside("b", &["web2"], json!({"eauth_acl_module": "custom"})).await;
    let c = a.beside("c", &["web3"], with_bobs_rules(json!([{"ldap(OU=web)": [".*"]}]))).await;
    exchange(&[&a, &b, &c]).await;
    let views = a.views(&user_with(json!([".*"])), "all", None).await;
    assert_eq!(Vec::from_iter(views.masters.iter().map(|view| view.name().as_str())), ["a"]);
    let missing = |name| {
        format!(
            "The part of the master {name} is missing: only that master can decide your rights there."
        )
    };
    assert_eq!(views.warnings, ["b", "c"].map(missing));
}

#[tokio::test(start_paused = true)]
async fn a_rename_after_a_crash_of_master_and_gateway_leaves_no_entry() {
    let (a, b) = two_masters().await;
    b.kill().await;
    let root_key = format!(".{}_key", b.gateway.config().master.user);
    fs::write(b.cache_file(&root_key), "the next run's").unwrap();
    let renamed = b.registry_on(a.store(), "west");
    renamed.register().await.unwrap();
    assert_eq!(a.master_names().await, "a, b, west");
    pass(16).await;
    renamed.beat().await.unwrap();
    assert_eq!(a.master_names().await, "a, west");
}

#[tokio::test(start_paused = true)]
async fn the_audit_trail_of_a_master_needs_full_rights_on_that_master() {
    let a = Site::named("a", &["web1"], json!({})).await;
    let only_bob = json!({"external_auth": {"auto": {"bob": [{"web*": ["cmd.run"]}]}}});
    let b = a.beside("b", &["web2"], only_bob).await;
    let c = a.beside("c", &["web3"], json!({})).await;
    exchange(&[&a, &b, &c]).await;
    for site in [&a, &b, &c] {
        site.submit("bob", command("web*", "m"), None).await.unwrap();
    }
    let hidden_masters = a.gateway.registry.without_full_rights(&user("ann")).await.unwrap();
    assert_eq!(hidden_masters, ["b"]);
    let filter = crate::store::AuditFilter { hidden_masters, ..Default::default() };
    let page = a.gateway.audit.list(&filter, (None, None), None, 100).await.unwrap();
    let shown = json!(page.items).to_string();
    assert_eq!(["web1", "web2", "web3"].map(|id| shown.contains(id)), [true, false, true]);
}
