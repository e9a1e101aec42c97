//! Which notices a destination wants. A filter passes a notice that lacks what it tests.

use std::collections::HashSet;
use std::error::Error;
use std::sync::Arc;

use crate::config::Destination;
use crate::model::{Notice, NoticeKind, NoticeTopic, Source, Target};
use crate::salt::{DataFields, Master};
use crate::store::{QueuedNotice, Store, StoreError};

/// About how many ids are in memory for matching at a time.
const IDS_PER_MATCH: usize = 10_000;

pub(super) async fn wanted(
    master: &Arc<Master>,
    store: &Store,
    destination: &Destination,
    mut notices: Vec<QueuedNotice>,
) -> Result<Vec<QueuedNotice>, StoreError> {
    notices.retain(|queued| passes_without_target(destination, &queued.notice));
    let Some(target) = &destination.target else { return Ok(notices) };
    let mut notices = notices.into_iter().peekable();
    let mut wanted = Vec::new();
    while notices.peek().is_some() {
        let mut batch = Vec::new();
        let mut size = 0;
        while size < IDS_PER_MATCH
            && let Some(queued) = notices.next()
        {
            let minions = minions_of(store, &queued.notice).await?;
            size += minions.len();
            batch.push((queued, minions));
        }
        let ids: HashSet<_> = batch.iter().flat_map(|(_, minions)| minions).cloned().collect();
        match matching(master, target, ids.into_iter().collect()).await {
            Ok(ids) => batch.retain(|(_, minions)| {
                minions.is_empty() || minions.iter().any(|id| ids.contains(id))
            }),
            // A message too many does less harm than a failure that nobody hears of.
            Err(error) => {
                let destination = &destination.name;
                tracing::warn!(destination, %error, "its `target` cannot be tested, so all notices pass");
            }
        }
        wanted.extend(batch.into_iter().map(|(queued, _)| queued));
    }
    Ok(wanted)
}

fn passes_without_target(destination: &Destination, notice: &Notice) -> bool {
    let has_heard = (notice.earlier.iter())
        .any(|alert| passes_run(destination, Some(alert.function.as_str()), Some(alert.source)));
    let is_news = match notice.kind {
        // Whoever got the alert hears of its end, whichever run brought that about.
        NoticeKind::MinionRecovered if !notice.earlier.is_empty() => has_heard,
        _ => !has_heard && passes_run(destination, notice.function.as_deref(), notice.source),
    };
    is_news && destination.kinds.contains(&notice.kind)
}

fn passes_run(destination: &Destination, function: Option<&str>, source: Option<Source>) -> bool {
    let functions = destination.functions.as_ref().zip(function);
    let sources = destination.sources.as_ref().zip(source);
    sources.is_none_or(|(sources, source)| sources.contains(&source))
        && functions.is_none_or(|(globs, names)| {
            names.split(',').any(|name| globs.iter().any(|glob| glob.matches(name)))
        })
}

/// The minions of which one must match.
async fn minions_of(store: &Store, notice: &Notice) -> Result<Vec<String>, StoreError> {
    match notice.kind.topic() {
        NoticeTopic::Minion | NoticeTopic::Key => Ok(vec![notice.subject.clone()]),
        NoticeTopic::Job => store.failed_minions(&notice.subject).await,
        NoticeTopic::Rollout => {
            let minions = store.rollout_minions(&notice.subject, &Default::default()).await?;
            Ok(minions.into_iter().map(|row| row.planned.minion).collect())
        }
    }
}

/// Those that match, or may: a pending key, for one, has no grains yet.
async fn matching(
    master: &Arc<Master>,
    target: &Target,
    ids: Vec<String>,
) -> Result<HashSet<String>, Box<dyn Error + Send + Sync>> {
    let fields = DataFields::default().with_targets([target.matcher()]);
    let external = master.load_minion_data(&ids, fields).await?;
    let target = target.clone();
    let matching = master.files(move |files| {
        files.among(ids).with_data(&files.minion_data_with(&external)).possible(target.matcher())
    });
    Ok(matching.await??.into_iter().collect())
}
