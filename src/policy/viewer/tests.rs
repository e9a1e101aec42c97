//! What streams and slow patterns cost, on the fake master.

use futures_util::future::join_all;
use serde_json::json;

use super::*;
use crate::auth::KeyInUse;
use crate::dispatch::{Cause, Delivery, HasDelivery, Submission};
use crate::events::Subscription;
use crate::model::{MinionCall, Target, TargetType};
use crate::policy::Refusal;
use crate::testing::fleet::user_with;
use crate::testing::{Site, pass, user};

const JID: &str = "20260102030405060708";
/// Backtracks about 2 to the power of the number of `a`s that the text starts with.
const SLOW: &str = r"(a|a(?=.))*(?!.)\1x";

async fn fire_returns(site: &Site, ids: &[&str]) {
    for id in ids {
        let data = json!({"jid": JID, "id": id, "fun": "test.ping", "return": true});
        site.master.fire(format!("salt/job/{JID}/ret/{id}"), data);
    }
    pass(1).await;
}

async fn next_minion(stream: &mut Subscription, viewer: &Viewer) -> String {
    stream.next_for(viewer).await.unwrap().tag.last_part().into()
}

fn on_webs(site: &Site) -> Viewer {
    site.gateway.policy.viewer(&user_with(json!([{"G@role:web": ["test.*"]}])))
}

#[tokio::test(start_paused = true)]
async fn many_streams_read_each_minions_grains_once() {
    let site = Site::start().await;
    pass(1).await;
    let ids: Vec<_> = (0..40).map(|number| format!("m{number}")).collect();
    for (number, id) in ids.iter().enumerate() {
        site.set_grains(id, json!({"role": (["db", "web"][number % 2])}));
    }
    let streams: Vec<_> =
        (0..20).map(|_| (site.gateway.events.subscribe(), on_webs(&site))).collect();
    fire_returns(&site, &borrowed(&ids)).await;
    join_all(streams.into_iter().map(async |(mut stream, viewer)| {
        for id in ids.iter().skip(1).step_by(2) {
            assert_eq!(next_minion(&mut stream, &viewer).await, *id);
        }
    }))
    .await;
    assert_eq!(site.data_reads(), 40);
}

#[tokio::test(start_paused = true)]
async fn a_change_of_grains_holds_for_the_next_event_and_for_the_next_stream() {
    let site = Site::start().await;
    pass(1).await;
    let set_roles = |one: &str, other: &str| {
        site.set_grains("web1", json!({"role": one}));
        site.set_grains("web2", json!({"role": other}));
    };
    let [mut stream, mut replay] = [(); 2].map(|()| site.gateway.events.subscribe());
    let viewer = on_webs(&site);
    set_roles("web", "db");
    fire_returns(&site, &["web2", "web1"]).await;
    assert_eq!(next_minion(&mut stream, &viewer).await, "web1");
    set_roles("db", "web");
    fire_returns(&site, &["web1", "web2"]).await;
    assert_eq!(next_minion(&mut stream, &viewer).await, "web2");
    set_roles("web", "db");
    assert_eq!(next_minion(&mut replay, &on_webs(&site)).await, "web1");
}

#[tokio::test(start_paused = true)]
async fn a_target_over_the_budget_is_refused_and_nothing_is_sent() {
    let site = Site::start().await;
    site.accept(&format!("{}-", "a".repeat(40)));
    let target = Target::parse(TargetType::Pcre, &SLOW.into(), None, &Nodegroups::default());
    let call = MinionCall::new(target.unwrap(), Work::one("cmd.run", vec!["a".into()]));
    for name in ["ann", "bob"] {
        let submission = Submission::Minions(call.clone().into());
        let error =
            site.gateway.dispatch.submit(&user(name), submission, None).await.err().unwrap();
        assert!(matches!(*error.0, Cause::Refusal(Refusal::OverBudget(_))), "{error}");
        assert!(error.to_string().contains("limit of 100000"), "{error}");
        assert_eq!(error.delivery(), Delivery::Refused);
    }
    assert!(site.master.published("cmd.run").is_empty());
}

#[tokio::test(start_paused = true)]
async fn a_regex_that_gives_up_admits_nothing_and_does_so_sooner_in_a_keys_rules() {
    let site =
        Site::with(json!({"publisher_acl_blacklist": {"modules": [format!("b{SLOW}")]}})).await;
    let sees = async |who: &Principal, function: &str, minion: &str| {
        let tag = Tag::parse(format!("salt/job/{JID}/ret/{minion}"));
        let topic = Topic::of(&tag, &json!({"fun": function}));
        let viewer = site.gateway.policy.viewer(who);
        viewer.event(&tag, &topic, Instant::now(), Vec::new).await.unwrap() != Visibility::Hidden
    };
    let rules = json!([{format!("not E@{SLOW}"): [".*"]}]);
    let written = user_with(rules.clone());
    let mut key = user_with(json!([".*"]));
    key.key = Some(KeyInUse { id: "k".into(), limits: vec![rules.as_array().unwrap().clone()] });
    for (length, by_written, by_key) in [(2, true, true), (12, true, false), (40, false, false)] {
        let id = format!("{}-", "a".repeat(length));
        assert_eq!(sees(&written, "test.ping", &id).await, by_written);
        assert_eq!(sees(&key, "test.ping", &id).await, by_key);
    }
    assert!(sees(&written, "baa.run", "web1").await);
    assert!(!sees(&written, &format!("b{}.run", "a".repeat(40)), "web1").await);
}
