//! How many results had each outcome, period by period, as far as a user may see them.

use std::collections::BTreeMap;

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::jobs::{JobError, Jobs};
use crate::model::{Counts, Jid, Outcome};
use crate::policy::Viewer;
use crate::store::JobFilter;

/// How many jobs are counted for a user whose access must be checked job by job.
const MAX_JOBS: usize = 2000;
const EARLIEST_JID: &str = "00000101000000000000";

/// The length of a period. Days are those of UTC.
#[derive(Clone, Copy, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Interval {
    Minute,
    TenMinutes,
    Hour,
    Day,
}

impl Interval {
    pub fn length(self) -> SignedDuration {
        SignedDuration::from_mins(match self {
            Self::Minute => 1,
            Self::TenMinutes => 10,
            Self::Hour => 60,
            Self::Day => 24 * 60,
        })
    }

    /// How many digits the jids of one period share.
    fn digits(self) -> usize {
        match self {
            Self::Minute => 12,
            Self::TenMinutes => 11,
            Self::Hour => 10,
            Self::Day => 8,
        }
    }
}

#[derive(Default, Serialize, Deserialize, ToSchema)]
pub(crate) struct OutcomeCounts {
    /// Oldest first. A period without a job is left out.
    periods: Vec<Period>,
    /// Null if all was counted; else only jobs from this time on were. Without the right to
    /// `jobs.lookup_jid`, the newest 2,000 jobs are looked through.
    #[schema(value_type = Option<String>, format = DateTime, required)]
    counted_since: Option<Timestamp>,
    /// One for each master whose results are missing.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub warnings: Vec<String>,
}

impl OutcomeCounts {
    pub fn add(&mut self, other: Self) {
        self.counted_since = self.counted_since.max(other.counted_since);
        for period in other.periods {
            match self.periods.binary_search_by_key(&period.start, |own| own.start) {
                Err(place) => self.periods.insert(place, period),
                Ok(place) => {
                    for (outcome, count) in period.counts {
                        *self.periods[place].counts.entry(outcome).or_default() += count;
                    }
                }
            }
        }
    }
}

#[derive(Serialize, Deserialize, ToSchema)]
struct Period {
    #[schema(value_type = String, format = DateTime)]
    start: Timestamp,
    /// The results of the jobs that started in it, one for each minion.
    #[schema(value_type = BTreeMap<String, u64>, example = json!({"succeeded": 20, "failed": 1}))]
    counts: Counts,
}

impl Jobs {
    pub async fn count_outcomes(
        &self,
        viewer: &Viewer,
        filter: JobFilter,
        interval: Interval,
    ) -> Result<OutcomeCounts, JobError> {
        let digits = interval.digits();
        let mut periods = BTreeMap::<Timestamp, Counts>::new();
        let wanted = filter.outcome;
        let mut add = |jid: &str, outcome: Outcome, count: u64| {
            if wanted.is_some_and(|wanted| wanted != outcome) {
                return;
            }
            let start = jid.get(..digits).map(|time| format!("{time}{}", &EARLIEST_JID[digits..]));
            if let Some(start) = start.as_deref().and_then(Jid::parse) {
                *periods.entry(start.time()).or_default().entry(outcome).or_default() += count;
            }
        };
        let mut counted_since = None;
        if viewer.sees_every_job() {
            for row in self.store.count_outcomes(&filter, digits as i64).await? {
                add(&row.jid_prefix, row.outcome, row.count);
            }
        } else {
            let minion = filter.minion.clone();
            let master = filter.master.clone();
            let page = self.list_as_stored(viewer, filter, MAX_JOBS).await?;
            counted_since = page.next.as_deref().and_then(Jid::parse).map(|jid| jid.time());
            if let Some(minion) = minion {
                // The list holds only jobs in which the user sees this minion.
                let jids: Vec<_> = page.items.iter().map(|job| job.jid.as_str()).collect();
                for (jid, outcome) in
                    self.store.outcomes_on(&minion, &jids, master.as_deref()).await?
                {
                    add(&jid, outcome, 1);
                }
            } else {
                for job in page.items {
                    for (outcome, count) in job.counts {
                        add(job.jid.as_str(), outcome, count);
                    }
                }
            }
        }
        let periods = periods.into_iter().map(|(start, counts)| Period { start, counts }).collect();
        Ok(OutcomeCounts { periods, counted_since, warnings: Vec::new() })
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::model::Outcome::{Failed, Succeeded};
    use crate::model::{Source, Work};
    use crate::testing::fleet::{old_jid, store_job};
    use crate::testing::{Site, user};

    #[tokio::test(start_paused = true)]
    async fn the_counts_follow_the_filters_of_the_list() {
        let site = Site::start().await;
        let results = [("db1", Failed), ("web1", Failed), ("web2", Succeeded)];
        store_job(site.store(), &old_jid(0), Work::one("cmd.run", Vec::new()), results).await;
        let count = async |who, filter: &JobFilter| {
            let viewer = site.gateway.policy.viewer(&user(who));
            let counting =
                site.gateway.history.count_outcomes(&viewer, filter.clone(), Interval::Day);
            json!(counting.await.unwrap())["periods"][0]["counts"].clone()
        };
        let failed = JobFilter { outcome: Some(Failed), ..JobFilter::default() };
        let from = |source| JobFilter { sources: vec![source], ..failed.clone() };
        for filter in [&failed, &from(Source::Cli)] {
            assert_eq!(count("ann", filter).await, json!({"failed": 2}));
            assert_eq!(count("bob", filter).await, json!({"failed": 1}));
        }
        for filter in [
            from(Source::Api),
            JobFilter { dry_run: Some(true), ..failed.clone() },
            JobFilter { changed: Some(true), ..failed.clone() },
            JobFilter { parent: Some(old_jid(1).to_string()), ..failed.clone() },
        ] {
            assert_eq!(count("ann", &filter).await, json!(null));
        }
    }
}
