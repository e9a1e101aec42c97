//! Reads a gateway's event stream on a paused clock.

use std::time::Duration;

use serde_json::Value;
use tokio::time::timeout;

use super::{Node, hold_clock};
use crate::auth::Principal;
use crate::events::Subscription;
use crate::model::Jid;
use crate::python::Glob;

/// An event as a subscriber got it.
#[derive(Debug)]
pub(crate) struct Received {
    pub id: String,
    pub tag: String,
    pub data: Value,
}

impl Node {
    /// `/api/v1/events` from now on, for these tags or all.
    pub fn listen(&self, tags: &[&str]) -> Subscription {
        self.gateway.events.resume(None, tags.iter().map(|tag| Glob::new(tag)).collect())
    }

    /// The stream of a job that is not done, from its start.
    pub async fn replay(&self, jid: &Jid) -> Subscription {
        super::pass(1).await;
        let _clock = hold_clock();
        self.gateway.events.replay(jid, None, Vec::new(), None).await.unwrap().unwrap()
    }

    /// The events that come until there is none for a second. They must be in memory.
    pub async fn receive(&self, who: &Principal, stream: &mut Subscription) -> Vec<Received> {
        let viewer = self.gateway.policy.viewer(who);
        let mut received = Vec::new();
        while let Ok(Some(event)) = timeout(Duration::from_secs(1), stream.next_for(&viewer)).await
        {
            let id = self.gateway.events.id_of(&event);
            received.push(Received { id, tag: event.tag.to_string(), data: event.data() });
        }
        received
    }
}
