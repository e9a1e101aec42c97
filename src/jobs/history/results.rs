//! Reads a page of one job's results, as far as a user may see them.

use std::collections::HashSet;

use super::secrets::UnstoredReturns;
use crate::jobs::tracker::cancel;
use crate::jobs::{Job, JobSummary, Jobs};
use crate::json;
use crate::large;
use crate::model::{Outcome, Page};
use crate::policy::Outline;
use crate::store::{CancelRow, MinionOutcome, ResultRow, StoreError};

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

pub(crate) struct ResultFilter {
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
        wanted.retain(|MinionOutcome { minion, outcome }| {
            filter.after.as_ref().is_none_or(|after| minion > after)
                && filter.outcome.is_none_or(|only| only == *outcome)
                && (filter.minions.is_empty() || filter.minions.contains(minion))
        });
        let asked: Vec<_> = wanted.iter().take(limit).map(|it| it.minion.as_str()).collect();
        let rows = self.store.results(job.jid.as_str(), &asked, PAGE_BYTES).await?;
        let mut page = Page { items: Vec::<ResultRow>::new(), next: None };
        let mut bytes = 0;
        let mut unstored = UnstoredReturns::new(self, live);
        for (place, mut row) in rows.into_iter().enumerate() {
            if bytes > PAGE_BYTES {
                break;
            }
            if row.return_json.is_none() {
                let rest = wanted[place..asked.len()].iter().map(|next| &next.minion);
                row.return_json = unstored.read(job, &row, rest).await;
            }
            if let Some(outline) = &job.outline {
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
            page.items.push(row);
        }
        let last = page.items.last().map(|last| &last.minion);
        page.next = last.filter(|last| wanted.last().is_some_and(|it| it.minion > **last)).cloned();
        Ok(page)
    }
}
