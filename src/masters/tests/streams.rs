//! A job's stream at any gateway, resumed at any other.

use serde_json::Value;
use tokio::time::timeout;

use super::*;
use crate::testing::hold_clock;

/// Up to `most` events, each as its id and the end of its tag. `None` if the stream has ended.
async fn read(
    node: &Node,
    who: &str,
    jid: &Jid,
    after: Option<&str>,
    most: usize,
) -> Option<Vec<(String, String)>> {
    let who = user(who);
    let job = node.gateway.masters.summary_as_stored(&who, jid).await.unwrap().unwrap();
    // The journal is written on a timer.
    pass(1).await;
    let mut source = node.gateway.masters.stream(job, after, Vec::new()).await.unwrap()?;
    let viewer = node.gateway.policy.viewer(&who);
    let mut events = Vec::new();
    while events.len() < most {
        let next = match &mut source {
            EventSource::History(stream) => {
                let next = timeout(Duration::from_secs(60), stream.next_for(&who)).await.unwrap();
                next.map(|event| (event.id, event.json))
            }
            EventSource::Journal(stream, delivered) => {
                let _clock = hold_clock();
                let delivered = delivered.as_mut().unwrap();
                stream.next_for(&viewer).await.map(|event| {
                    delivered.note(&event);
                    (delivered.extend(&node.gateway.events.id_of(&event)), event.json.clone())
                })
            }
        };
        let Some((id, json)) = next else { break };
        let event: Value = serde_json::from_str(&json).unwrap();
        let tag = event["tag"].as_str().unwrap();
        events.push((id, tag.rsplit(&format!("{jid}/")).next().unwrap().to_owned()));
    }
    Some(events)
}

fn sorted_tags(events: &[(String, String)]) -> Vec<&str> {
    let mut tags: Vec<_> = events.iter().map(|(_, tag)| tag.as_str()).collect();
    tags.sort_unstable();
    tags
}

#[tokio::test(start_paused = true)]
async fn a_stream_of_several_masters_moves_between_gateways_at_each_event() {
    let sites = three_masters().await;
    sites[1].minion("web2").script("x", Script::lasting(4));
    let call = command("db1,web1,web2", "x");
    let jid = sites[0].submit_on("all", "ann", call, None).await.unwrap();
    let mut events: Vec<(String, String)> = Vec::new();
    for site in sites.iter().cycle() {
        let after = events.last().map(|(id, _)| id.as_str());
        let Some(next) = read(site, "ann", &jid, after, 1).await else { break };
        assert_eq!(next.len(), 1);
        events.extend(next);
    }
    let minions = ["db1", "db1", "web1", "web2"];
    let mut expected = vec!["done".to_owned(), "new".into()];
    expected
        .extend(["outcome", "ret"].iter().flat_map(|it| minions.map(|id| format!("{it}/{id}"))));
    assert_eq!(sorted_tags(&events), expected);
    assert_eq!((&*events[0].1, &*events[9].1), ("new", "done"));

    let of_bob = read(&sites[2], "bob", &jid, None, 99).await.unwrap();
    assert_eq!(
        sorted_tags(&of_bob),
        ["done", "new", "outcome/web1", "outcome/web2", "ret/web1", "ret/web2"]
    );
}

#[tokio::test(start_paused = true)]
async fn a_stream_from_a_journal_is_resumed_at_another_gateway() {
    let [a, b, _c] = three_masters().await;
    let second = a.another_node().await;
    pass(2).await;
    a.minion("web1").script("x", Script::lasting(2));
    let jid = a.run(command("db1,hot,web1", "x")).await;
    a.finished(&jid).await;
    let whole = read(&a, "ann", &jid, None, 99).await.unwrap();
    assert_eq!(whole.len(), 8, "{whole:?}");
    for other in [&b.node, &second] {
        for place in 0..whole.len() {
            let rest = read(other, "ann", &jid, Some(&whole[place].0), 99).await;
            assert_eq!(rest.is_none(), place == 7);
            assert_eq!(sorted_tags(&rest.unwrap_or_default()), sorted_tags(&whole[place + 1..]));
        }
    }
    let from_start = read(&b, "ann", &jid, Some("other-1.1.5.5.0"), 99).await.unwrap();
    assert_eq!((&*from_start[0].1, from_start.len()), ("saltgate/gap", 9));
}
