//! Chooses the notices for a queue's next message.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use super::filter;
use super::message::{self, Item, MOST_ITEMS, Summary};
use crate::config::Destination;
use crate::model::NoticeTopic;
use crate::salt::Master;
use crate::store::{self, Gathered, Message, QueueRow, QueuedNotice, Store, StoreError};

/// How many changes of one minion a round tells. Each needs a further message, so one that keeps
/// failing and recovering during a destination's outage would flood it afterwards.
const CHANGES_PER_SUBJECT: usize = 4;

/// Turns the oldest notices into a message, and takes out those that the destination does not want.
pub(super) async fn gather(
    master: &Arc<Master>,
    store: &Store,
    destination: &Destination,
    queue: &QueueRow,
) -> Result<(), StoreError> {
    let notices = store.notices_of_round(queue).await?;
    let mut taken: Vec<_> = notices.iter().map(|queued| queued.position).collect();
    let mut notices = filter::wanted(master, store, destination, notices).await?;
    let dropped = keep_latest_changes(&mut notices);
    let (now, later) = split_off_message(notices);
    taken.retain(|position| later.binary_search(position).is_err());
    let message = match now.first() {
        None => None,
        Some(first) => {
            let subjects = last_of_each_subject(&now);
            let mut items = Vec::new();
            for queued in subjects.iter().take(MOST_ITEMS) {
                items.push(item_of(store, queued).await?);
            }
            let summary = Summary {
                kind: first.notice.kind,
                time: store::timestamp(first.recorded_at),
                count: subjects.len(),
                items,
                dropped: queue.dropped - queue.dropped_told + dropped,
            };
            let console = master.config().console_url();
            Some(Message {
                id: message::new_id(),
                body: summary.stored_form(&console),
                notices: now.len() as i64,
                dropped: summary.dropped,
            })
        }
    };
    let round_end = later.last().copied();
    store.save_gathered(queue, &Gathered { taken, dropped, message, round_end }).await
}

/// Returns how many it dropped.
fn keep_latest_changes(notices: &mut Vec<QueuedNotice>) -> i64 {
    let mut left = HashMap::<String, usize>::new();
    for queued in &*notices {
        *left.entry(queued.notice.subject.clone()).or_default() += 1;
    }
    let before = notices.len();
    notices.retain(|queued| {
        left.get_mut(&queued.notice.subject).is_none_or(|left| {
            *left -= 1;
            *left < CHANGES_PER_SUBJECT
        })
    });
    (before - notices.len()) as i64
}

/// Returns the next message's notices, and the positions of the rest. It gets those of the oldest
/// one's kind, except any that would overtake an earlier change of its subject.
fn split_off_message(notices: Vec<QueuedNotice>) -> (Vec<QueuedNotice>, Vec<i64>) {
    let kind = notices.first().map(|queued| queued.notice.kind);
    let mut held_back = HashSet::new();
    let (mut now, mut later) = (Vec::new(), Vec::new());
    for queued in notices {
        if Some(queued.notice.kind) == kind && !held_back.contains(&queued.notice.subject) {
            now.push(queued);
        } else {
            later.push(queued.position);
            held_back.insert(queued.notice.subject);
        }
    }
    (now, later)
}

fn last_of_each_subject(notices: &[QueuedNotice]) -> Vec<&QueuedNotice> {
    let mut seen = HashSet::new();
    let mut last: Vec<_> =
        notices.iter().rev().filter(|queued| seen.insert(&queued.notice.subject)).collect();
    last.reverse();
    last
}

async fn item_of(store: &Store, queued: &QueuedNotice) -> Result<Item, StoreError> {
    let notice = &queued.notice;
    let item = Item::of(notice, queued.master.as_deref());
    Ok(match notice.kind.topic() {
        NoticeTopic::Job => item.failed_on(store.failed_minions(&notice.subject).await?),
        NoticeTopic::Rollout => {
            item.failed_on(store.failed_rollout_minions(&notice.subject).await?)
        }
        NoticeTopic::Minion | NoticeTopic::Key => item,
    })
}
