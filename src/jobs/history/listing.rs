//! Lists the jobs that a user may see, in a few queries for a page.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::io;
use std::time::Instant;

use super::queries::SeenJob;
use crate::background::boxed;
use crate::jobs::{JobError, JobSummary, Jobs};
use crate::model::{Outcome, Page};
use crate::policy::{Admission, MinionJudge, Viewer};
use crate::store::{JobFilter, JobGroup, JobRow, OutcomeGroup};

/// How many jobs one request judges. The database passes over those whose function or minions rule
/// them out, so only rules on arguments come near this.
const MAX_JUDGED: usize = 100_000;
/// The most jobs that are read at once, unless the page is larger.
const CHUNK: usize = 500;
/// The rounds of reading from which the search is narrowed by functions, and by minions too.
const BY_FUNCTIONS: usize = 1;
const BY_MINIONS: usize = 3;
/// How many large jobs have their minions in memory at once.
const LARGE_JOBS_AT_ONCE: usize = 16;
/// With more functions or minions in the history, the search is not narrowed by them.
const MOST_FUNCTIONS: usize = 10_000;
const MOST_MINIONS: usize = 250_000;
/// Each group with minions takes a query, and sends their ids to the database.
const MOST_GROUPS: usize = 16;

/// One request for a page.
struct Listing<'a> {
    jobs: &'a Jobs,
    viewer: &'a Viewer,
    /// Its `before` moves on with each job that is judged.
    filter: JobFilter,
    /// The filter's `changed`, for a user from whom some minions' changes may be hidden.
    changed: Option<bool>,
    began: Instant,
}

impl Jobs {
    /// Newest first. A page may be short, or empty, and still have a next one.
    pub async fn list(
        &self,
        viewer: &Viewer,
        filter: JobFilter,
        limit: usize,
    ) -> Result<Page<JobSummary>, JobError> {
        let mut page = self.list_as_stored(viewer, filter, limit).await?;
        self.complete_calls(&mut page.items).await?;
        Ok(page)
    }

    /// [`Self::list`] with masks in place of secret arguments.
    pub async fn list_as_stored(
        &self,
        viewer: &Viewer,
        mut filter: JobFilter,
        limit: usize,
    ) -> Result<Page<JobSummary>, JobError> {
        let changed = filter.changed.filter(|_| !viewer.sees_every_job());
        if changed == Some(false) {
            // The database would leave out a job for a change on a hidden minion, and so reveal it.
            filter.changed = None;
        }
        let master = filter.master.clone();
        let listing = Listing { jobs: self, viewer, filter, changed, began: Instant::now() };
        let Page { items: seen, next } = listing.find(limit).await?;
        let Some((newest, oldest)) = seen.first().zip(seen.last()) else {
            return Ok(Page { items: Vec::new(), next });
        };
        let cancelled = self.store.cancelled_jids(&oldest.row.jid, &newest.row.jid).await?;
        let uncounted = seen.iter().filter(|job| job.counts.is_none());
        let uncounted: Vec<_> = uncounted.map(|job| job.row.jid.as_str()).collect();
        let mut counts = self.store.counts_of(&uncounted, master.as_deref()).await?;
        let mut items = Vec::with_capacity(seen.len());
        for mut job in seen {
            job.counts.get_or_insert_with(|| counts.remove(&job.row.jid).unwrap_or_default());
            let is_cancelled = cancelled.contains(&job.row.jid);
            items.push(self.summarize(viewer, job, is_cancelled).await?);
        }
        Ok(Page { items, next })
    }
}

impl Listing<'_> {
    /// Narrows the search step by step, since each step costs more and most pages need none.
    async fn find(mut self, limit: usize) -> Result<Page<SeenJob>, JobError> {
        let store = &self.jobs.store;
        let mut items = Vec::new();
        let mut groups = None;
        let mut judged = 0;
        let mut round = 0;
        let mut wanted = limit + 1;
        loop {
            if matches!(round, BY_FUNCTIONS | BY_MINIONS) && !self.viewer.sees_every_job() {
                groups = self.candidates(round == BY_MINIONS).await?;
            }
            let owner = &self.viewer.identity().name;
            let rows = match &groups {
                Some(groups) => {
                    store.jobs_among(&self.filter, owner, groups, wanted as u32).await?
                }
                None => store.jobs(&self.filter, wanted as u32).await?,
            };
            let is_last = rows.len() < wanted;
            let oldest = rows.last().map(|row| row.jid.clone());
            judged += rows.len();
            self.judge(rows, limit, &mut items).await?;
            if items.len() >= limit {
                items.truncate(limit);
                let last = items.last().map(|job| job.row.jid.clone());
                let is_end = is_last && last == oldest;
                return Ok(Page { items, next: last.filter(|_| !is_end) });
            } else if is_last || judged >= MAX_JUDGED {
                return Ok(Page { items, next: oldest.filter(|_| !is_last) });
            }
            self.filter.before = oldest;
            round += 1;
            wanted = wanted.max(CHUNK.min(4 * wanted));
        }
    }

    /// Groups that hold every job of others that the user may see. `None` stands for all jobs.
    async fn candidates(&self, by_minions: bool) -> Result<Option<Vec<JobGroup>>, JobError> {
        let store = &self.jobs.store;
        let Some(mut functions) = store.job_functions(MOST_FUNCTIONS).await? else {
            return Ok(None);
        };
        functions.retain(|key| key.name().is_none_or(|name| self.filter.admits_function(name)));
        let sorting = self.viewer.judge(self.began, move |viewer, data| {
            let mut meter = data.budget().meter();
            let mut anywhere = Vec::new();
            let mut by_coverage = BTreeMap::<_, Vec<_>>::new();
            for key in functions {
                meter.next_item()?;
                let admission =
                    key.name().map(|it| viewer.may_see_function(key.is_of_minions(), it));
                match admission.unwrap_or(Admission::Everywhere) {
                    Admission::Nowhere => {}
                    Admission::Everywhere => anywhere.push(key),
                    Admission::Where(coverage) => {
                        by_coverage.entry(coverage).or_default().push(key)
                    }
                }
            }
            Ok((anywhere, by_coverage))
        });
        let (mut anywhere, by_coverage) = sorting.await?;
        let mut limited: Vec<_> = by_coverage.into_iter().collect();
        let ids = match by_minions && !limited.is_empty() {
            true => store.job_minions(MOST_MINIONS).await?,
            false => None,
        };
        let narrowed = if ids.is_some() { limited.len().min(MOST_GROUPS) } else { 0 };
        anywhere.extend(limited.drain(narrowed..).flat_map(|(_, functions)| functions));
        let mut groups = vec![JobGroup { functions: anywhere, minions: None }];
        if let Some(ids) = ids {
            let covering = self.viewer.judge(self.began, move |viewer, data| {
                let ids: Vec<_> = ids.iter().map(String::as_str).collect();
                let group = |(coverage, functions)| {
                    let covered = viewer.covered(&coverage, data, &ids)?;
                    let minions = Some(covered.into_iter().map(String::from).collect());
                    Ok(JobGroup { functions, minions })
                };
                limited.into_iter().map(group).collect::<io::Result<Vec<_>>>()
            });
            groups.extend(covering.await?);
        }
        groups.retain(|group| {
            !group.functions.is_empty() && group.minions.as_ref().is_none_or(|ids| !ids.is_empty())
        });
        Ok(Some(groups))
    }

    /// Adds the jobs that the user sees to `items`, at least until those are `limit`.
    async fn judge(
        &self,
        mut rows: Vec<JobRow>,
        limit: usize,
        items: &mut Vec<SeenJob>,
    ) -> Result<(), JobError> {
        boxed(async move {
            let store = &self.jobs.store;
            rows.retain(|row| self.filter.admits_function(&row.function));
            let mut jobs = self.by_call(rows).await?;
            if self.filter.task.is_some() {
                // An outline does not tell which task started the job, and neither may a search.
                jobs.retain(|job| !job.is_outlined());
            }
            self.drop_by_states(&mut jobs).await?;
            let open = undecided_jids(&jobs);
            let large = match open.len() > LARGE_JOBS_AT_ONCE {
                true => store.large_jobs(&open).await?,
                false => HashSet::new(),
            };
            while !jobs.is_empty() && items.len() < limit {
                let mut places = (0..jobs.len()).filter(|at| large.contains(&jobs[*at].row.jid));
                let end = places.nth(LARGE_JOBS_AT_ONCE).unwrap_or(jobs.len());
                let part: Vec<_> = jobs.drain(..end).collect();
                let open = undecided_jids(&part);
                if open.is_empty() {
                    items.extend(part);
                    continue;
                }
                let groups = store.outcome_groups(&open, self.filter.master.as_deref()).await?;
                let changed_on = match self.changed {
                    Some(_) => store.changed_minions(&self.filter, &open).await?,
                    None => HashMap::new(),
                };
                let filter = JobFilter { changed: self.changed, ..self.filter.clone() };
                let judging = self.viewer.judge(self.began, move |viewer, data| {
                    let mut judge = MinionJudge::new(viewer, data);
                    let judge = |job: SeenJob| {
                        let groups = groups.get(&job.row.jid).map_or(&[][..], Vec::as_slice);
                        let changed_on =
                            changed_on.get(&job.row.jid).map_or(&[][..], Vec::as_slice);
                        by_minions(&mut judge, &filter, job, groups, changed_on).transpose()
                    };
                    part.into_iter().filter_map(judge).collect::<io::Result<Vec<_>>>()
                });
                items.extend(judging.await?);
            }
            Ok(())
        })
        .await
    }

    /// Applies `changed` and `dry_run` as far as that needs no verdict on minions. A job whose
    /// states are hidden fits neither value, since being listed would reveal which it has.
    async fn drop_by_states(&self, jobs: &mut Vec<SeenJob>) -> Result<(), JobError> {
        if self.changed.is_some() || self.filter.dry_run.is_some() {
            jobs.retain(|job| !job.hides_states());
        }
        if self.changed == Some(false) {
            let decided = jobs.iter().filter(|job| job.coverage.is_none());
            let decided: Vec<_> = decided.map(|job| job.row.jid.as_str()).collect();
            let changed = self.jobs.store.changed_jobs(&self.filter, &decided).await?;
            jobs.retain(|job| !changed.contains(&job.row.jid));
        }
        Ok(())
    }

    /// Leaves out the jobs whose call already hides them.
    async fn by_call(&self, rows: Vec<JobRow>) -> Result<Vec<SeenJob>, JobError> {
        if self.viewer.sees_every_job() {
            let seen = rows.into_iter().filter_map(|row| SeenJob::of(self.viewer, row).transpose());
            return Ok(seen.collect::<Result<_, _>>()?);
        }
        let judging = self.viewer.judge(self.began, move |viewer, data| {
            let mut meter = data.budget().meter();
            let mut seen = Vec::new();
            for row in rows {
                meter.next_item()?;
                seen.extend(SeenJob::of(viewer, row).transpose());
            }
            Ok(seen)
        });
        Ok(judging.await?.into_iter().collect::<Result<_, _>>()?)
    }
}

fn undecided_jids(jobs: &[SeenJob]) -> Vec<&str> {
    jobs.iter().filter(|job| job.coverage.is_some()).map(|job| job.row.jid.as_str()).collect()
}

/// `None` if the user sees none of the job's minions that the filter asks for.
fn by_minions<'a>(
    judge: &mut MinionJudge<'a>,
    filter: &JobFilter,
    job: SeenJob,
    groups: &'a [OutcomeGroup],
    changed_on: &'a [String],
) -> io::Result<Option<SeenJob>> {
    let Some(coverage) = &job.coverage else { return Ok(Some(job)) };
    let mut visible: Vec<(Outcome, Vec<&str>)> = Vec::new();
    for group in groups {
        let ids: Vec<_> = group.minions().collect();
        visible.push((group.outcome, judge.covered(coverage, &ids)?));
    }
    visible.retain(|(_, ids)| !ids.is_empty());
    // The database has tested all minions, and a match of a hidden one would reveal it.
    let fits = |(outcome, ids): &(Outcome, Vec<&str>)| {
        filter.outcome.is_none_or(|wanted| wanted == *outcome)
            && filter.minion.as_deref().is_none_or(|wanted| ids.contains(&wanted))
    };
    if !visible.iter().any(fits) {
        return Ok(None);
    }
    if let Some(wanted) = filter.changed {
        let ids: Vec<_> = changed_on.iter().map(String::as_str).collect();
        let has_changed = !judge.covered(coverage, &ids)?.is_empty();
        if has_changed != wanted {
            return Ok(None);
        }
    }
    // A listing shows no results. So besides one to show that there are any, it keeps only the
    // minions that the target may name.
    let mut ids = visible.iter().flat_map(|(_, ids)| ids).copied();
    let mut kept: HashSet<_> = ids.next().map(String::from).into_iter().collect();
    if job.spec.call.target_type.as_deref() == Some("list") {
        kept.extend(ids.map(String::from));
    }
    Ok(Some(job.on_minions(kept, &visible)))
}

#[cfg(test)]
mod tests;
