//! One subscriber's place in the stream. It holds no events, so a stalled one costs nothing.

use std::sync::Arc;

use tokio::sync::watch;

use super::{Event, Events, lock};
use crate::policy::{Sight, Viewer};

pub(crate) struct Subscription {
    events: Arc<Events>,
    next: watch::Receiver<u64>,
    cursor: u64,
}

impl Events {
    /// Starts with the next event.
    pub fn subscribe(self: &Arc<Self>) -> Subscription {
        let _ring = lock(&self.ring);
        let next = self.next.subscribe();
        let cursor = *next.borrow();
        Subscription { events: Arc::clone(self), next, cursor }
    }
}

impl Subscription {
    /// The next event, or a gap in place of those that are gone. Safe to cancel.
    pub async fn next(&mut self) -> Arc<Event> {
        loop {
            let cursor = self.cursor;
            let _ = self.next.wait_for(|next| *next > cursor).await;
            let ring = lock(&self.events.ring);
            let Some(offset) = cursor.checked_sub(ring.first) else {
                self.cursor = ring.first;
                return Event::gap("the subscriber fell too far behind").into();
            };
            if let Some(event) = ring.events.get(offset as usize) {
                self.cursor += 1;
                return Arc::clone(event);
            }
        }
    }

    /// The next event that `viewer` may see, as they may see it. Safe to cancel.
    pub async fn next_for(&mut self, viewer: &Viewer) -> Arc<Event> {
        loop {
            let event = self.next().await;
            let judge = || viewer.event(&event.tag, &event.topic);
            match if viewer.reads_files() { tokio::task::block_in_place(judge) } else { judge() } {
                Sight::Hidden => {}
                Sight::Whole => return event,
                Sight::Only(minions) => {
                    let mut data = event.data();
                    Sight::cut(&minions, &mut data);
                    return Event::new(&event.tag, &data, event.topic.clone()).into();
                }
            }
        }
    }
}
