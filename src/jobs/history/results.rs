//! Reads a page of one job's results, as far as a user may see them.

use std::collections::HashSet;

use super::secrets::UnstoredReturns;
use crate::jobs::tracker::cancel;
use crate::jobs::{Job, JobSummary, Jobs};
use crate::json;
use crate::large;
use crate::model::{Outcome, Page};
use crate::policy::Outline;
use crate::store::{CancelRow, MinionOutcome, ResultRow, StoreError, minion_of, minion_of_any};

/// A page ends early rather than grow past this; one result may be larger.
const PAGE_BYTES: usize = 16 << 20;

fn outline_result(outline: &Outline, row: &mut ResultRow) {
    row.reason = outline.reason(row.reason.take());
    row.states = row.states.filter(|_| outline.shows_states);
    row.thinned &= outline.shows_states;
    row.return_json = row.return_json.take().filter(|_| outline.shows_states).and_then(|text| {
        large::work_on(text.len(), || Some(outline.returned(&json::parse(&text).ok()?).to_string()))
    });
}

#[derive(Default)]
pub(crate) struct ResultFilter {
    pub master: Option<String>,
    pub outcome: Option<Outcome>,
    /// Empty for every minion.
    pub minions: HashSet<String>,
    pub after: Option<String>,
}

impl Jobs {
    async fn outcomes(&self, job: &JobSummary) -> Result<Vec<MinionOutcome>, StoreError> {
        match &job.visible {
            Some(visible) => Ok(visible.clone()),
            None => self.store.outcomes(job.jid.as_str()).await,
        }
    }

    /// Results, ordered by minion id. A return that is not stored comes from `live`, if the caller
    /// waited for the job, or else from Salt's job cache.
    pub async fn results(
        &self,
        job: &mut JobSummary,
        live: Option<&Job>,
        filter: &ResultFilter,
        limit: usize,
    ) -> Result<Page<ResultRow>, StoreError> {
        let mut wanted = self.outcomes(job).await?;
        if filter.master.is_some() {
            let mut heads = self.store.result_heads(job.jid.as_str()).await?;
            heads.retain(|head| head.master == filter.master);
            wanted.retain(|it| heads.binary_search_by(|head| head.key.cmp(&it.minion)).is_ok());
        }
        wanted.retain(|MinionOutcome { minion: key, outcome }| {
            let minion = if job.has_parts { minion_of_any(key) } else { key.as_str() };
            filter.after.as_ref().is_none_or(|after| key > after)
                && filter.outcome.is_none_or(|only| only == *outcome)
                && (filter.minions.is_empty() || filter.minions.contains(minion))
        });
        let asked: Vec<_> = wanted.iter().take(limit).map(|it| it.minion.as_str()).collect();
        let items = self.results_by_key(job, live, &asked).await?;
        let last = items.last().map(|last| &last.minion);
        let next = last.filter(|last| wanted.last().is_some_and(|it| it.minion > **last)).cloned();
        Ok(Page { items, next })
    }

    /// The results with these keys, which must be sorted and visible to the user. The list ends early
    /// if it grows large.
    pub async fn results_by_key(
        &self,
        job: &mut JobSummary,
        live: Option<&Job>,
        keys: &[&str],
    ) -> Result<Vec<ResultRow>, StoreError> {
        let rows = self.store.results(job.jid.as_str(), keys, PAGE_BYTES).await?;
        let mut items = Vec::new();
        let mut bytes = 0;
        let mut unstored = UnstoredReturns::new(self, live);
        for (place, mut row) in rows.into_iter().enumerate() {
            if bytes > PAGE_BYTES {
                break;
            }
            if row.return_json.is_none() && !self.is_of_another_part(job, &row) {
                let rest = keys[place..].iter().map(|key| minion_of(key, self.store.master()));
                row.return_json = unstored.read(job, &row, rest).await;
            }
            if let Some(outline) = job.outline_of(row.master.as_deref()) {
                outline_result(outline, &mut row);
            }
            if let Ok(at) = job.cancel.binary_search_by(|request| request.minion.cmp(&row.minion)) {
                let request = CancelRow { outcome: row.outcome, ..job.cancel[at].clone() };
                let reason = row.reason.as_mut().zip(cancel::remark(&request));
                if let Some((reason, remark)) = reason {
                    *reason = format!("{reason} {remark}");
                }
            }
            bytes += row.return_json.as_ref().map_or(0, String::len);
            items.push(row);
        }
        Ok(items)
    }
}
