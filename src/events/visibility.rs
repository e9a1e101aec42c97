//! An event as one subscriber may see it.

use std::sync::Arc;

use super::{Event, Events, OWN_TAGS};
use crate::large;
use crate::policy::{Outline, Topic, Viewer, Visibility};
use crate::salt::{Tag, TagKind};

const LOOK_AHEAD: usize = 256;
const SECRET_GONE: &str =
    "an event held a secret, which the journal does not keep and Salt's job cache does not give";
const RULES_UNTESTED: &str =
    "an event is left out, since your rules could not be tested on its minions";
const RETURN_GONE: &str =
    "an event's return is no longer whole in the history or in Salt's job cache";

impl Events {
    /// `None` if it is hidden from them. Safe to cancel.
    pub(super) async fn as_seen_by(
        self: &Arc<Self>,
        viewer: &Viewer,
        event: Arc<Event>,
    ) -> Option<Arc<Event>> {
        if event.stands_in {
            return Some(event);
        }
        let gap = |reason, number: i64| Some(Event::gap(reason).into_stand_in(number + 1).into());
        let upcoming = || self.minions_after(&event);
        let Ok(mut visibility) =
            viewer.event(&event.tag, &event.topic, event.arrived, upcoming).await
        else {
            return gap(RULES_UNTESTED, event.number);
        };
        if let Topic::Job { jid, owner, .. } = &event.topic
            && visibility != Visibility::Whole
            && viewer.may_own(owner.as_ref())
            // Boxed, so that the query's future does not enlarge every idle stream.
            && Box::pin(self.is_owner(viewer, &event.tag, jid)).await
        {
            visibility = Visibility::Whole;
        }
        let shows_return = match &visibility {
            Visibility::Outline(outline) => outline.shows_states,
            other => *other == Visibility::Whole,
        };
        let event = match event.return_digest.filter(|_| shows_return) {
            None => event,
            Some(digest) => match Box::pin(self.with_return(Arc::clone(&event), digest)).await {
                Some(whole) => whole.into(),
                None => return gap(RETURN_GONE, event.number),
            },
        };
        match visibility {
            Visibility::Hidden => None,
            Visibility::Whole if event.withheld.is_empty() => {
                Some(without_barred_minions(viewer, event).await)
            }
            Visibility::Whole => Some(match Box::pin(self.restored(&event)).await {
                Some(whole) => without_barred_minions(viewer, whole.into()).await,
                None => Event::gap(SECRET_GONE).into_stand_in(event.number + 1).into(),
            }),
            Visibility::Outline(outline) => Some(outlined(&event, &outline)),
        }
    }

    /// The minions of the next events in memory. Judging them together with this one spares a
    /// stream that is behind a turn on a blocking thread for each.
    fn minions_after(&self, event: &Event) -> Vec<String> {
        let ring = self.ring.lock();
        let Ok(next) = usize::try_from(event.number + 1 - ring.first) else { return Vec::new() };
        let following = ring.events.iter().skip(next).take(LOOK_AHEAD);
        following.filter_map(|event| event.minion().map(String::from)).collect()
    }

    async fn is_owner(&self, viewer: &Viewer, tag: &Tag, jid: &str) -> bool {
        if matches!(tag.kind(), TagKind::Call { .. }) {
            self.owners.wait_for_jids(viewer.identity()).await;
        }
        viewer.owns(self.owners.find(jid).await.as_ref())
    }
}

async fn without_barred_minions(viewer: &Viewer, event: Arc<Event>) -> Arc<Event> {
    let may_have_target = event.jid().is_some() && event.minion().is_none();
    if !(may_have_target && viewer.may_meet_barred_minions(&event.tag)) {
        return event;
    }
    let mut data = event.data();
    match Box::pin(viewer.cut_barred_minions(&mut data)).await {
        true => event.with_data(&data).into(),
        false => event,
    }
}

fn outlined(event: &Event, outline: &Outline) -> Arc<Event> {
    let make = || {
        large::work_on(event.json.len(), || {
            let data = match event.tag.starts_with(OWN_TAGS) {
                true => outline.own_event(&event.data()),
                false => outline.salt_event(&event.tag, &event.data()),
            };
            Arc::new(event.with_data(&data))
        })
    };
    match event.minion() {
        // A return is large, and its outline is the same for all who see the same minions.
        Some(_) => {
            Arc::clone(event.outlines[usize::from(outline.shows_whole_fleet())].get_or_init(make))
        }
        None => make(),
    }
}
