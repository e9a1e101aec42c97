//! Remembers what each recent job ran, since most of its events do not say.

use std::sync::Arc;

use super::{Event, Events};
use crate::model::Family;
use crate::policy::{JobCall, Topic};
use crate::recent::Recent;
use crate::store::StoreError;

/// The cache's size. A call counts as the size of its `new` event, so that large arguments cannot
/// fill the memory.
const CALL_BYTES: usize = 8 << 20;
/// The size of the list of jobs whose call is not in the journal, in bytes of their jids.
const UNKNOWN_BYTES: usize = 64 << 10;

pub(super) struct RecentCalls {
    calls: Recent<Arc<JobCall>>,
    /// The jobs whose call was sought in the journal in vain. Each search reads all their events.
    not_in_journal: Recent<()>,
}

impl RecentCalls {
    pub fn new() -> Self {
        Self { calls: Recent::new(CALL_BYTES), not_in_journal: Recent::new(UNKNOWN_BYTES) }
    }

    pub fn contains(&self, jid: &str) -> bool {
        self.calls.get(jid).is_some()
    }

    pub fn remember(&mut self, jid: &str, call: Arc<JobCall>, weight: usize) {
        self.not_in_journal.forget(jid);
        self.calls.remember(jid, call, weight);
    }

    pub fn forget(&mut self, jid: &str) {
        self.calls.forget(jid);
    }

    pub fn is_runner(&self, jid: &str) -> bool {
        let call = self.calls.get(jid).map(Arc::as_ref);
        matches!(call, Some(JobCall::Function { family: Family::Runner, .. }))
    }

    /// Whether it is known as a job that the master has published.
    pub fn is_of_minions(&self, jid: &str) -> bool {
        matches!(self.calls.get(jid).map(Arc::as_ref), Some(JobCall::Minions { .. }))
    }

    /// Learns the call from a job's first event, and adds it to the events that lack it.
    pub fn complete(&mut self, event: &mut Event) {
        let Topic::Job { jid, call, .. } = &mut event.topic else { return };
        match call {
            Some(call) if event.tag.last_part() == "new" => {
                self.remember(jid, Arc::clone(call), event.json.len())
            }
            Some(_) => {}
            None => *call = self.calls.get(jid).cloned(),
        }
    }
}

impl Events {
    /// [`Events::complete`] for an event from the journal, whose job's call may be only there.
    pub(super) async fn complete_from_journal(&self, event: &mut Event) -> Result<(), StoreError> {
        self.complete(event);
        let Topic::Job { jid, call: None, .. } = &event.topic else { return Ok(()) };
        let jid = jid.clone();
        if self.calls.lock().not_in_journal.get(&jid).is_some() {
            return Ok(());
        }
        if let Some(opening) = self.journal.opening_of(&jid).await? {
            self.complete(&mut Event::from_row(opening));
            self.complete(event);
        }
        if matches!(event.topic, Topic::Job { call: None, .. }) {
            self.calls.lock().not_in_journal.remember(&jid, (), jid.len());
        }
        Ok(())
    }
}
