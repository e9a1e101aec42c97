//! How a rollout divides its minions into batches, and where it holds.

use std::time::Duration;

use saltgate_api::rollout_plans::{HoldAfter, PlannedStage, RolloutMaster, RolloutMasterState};
use saltgate_api::rollouts::BatchSize as GivenSize;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::BatchSize;

const MOST_STAGES: usize = 100;
const LONGEST_WAIT_SECONDS: f64 = 7.0 * 86_400.0;
const LONGEST_GRAIN_PATH: usize = 255;
const USUAL_CHECK_SECONDS: f64 = 60.0;
const LONGEST_CHECK_SECONDS: f64 = 86_400.0;

/// A plan as a request or a task gives it.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct PlanFields {
    pub batch_size: Option<GivenSize>,
    pub stages: Option<Vec<GivenSize>>,
    pub hold_after: Option<HoldAfter>,
    pub group_by: Option<String>,
    pub batch_wait_seconds: f64,
    pub max_failures: u32,
}

#[derive(Clone, Debug)]
pub(crate) struct RolloutPlan {
    pub stages: Stages,
    pub wait: Duration,
    pub max_failures: u32,
}

/// What decides a rollout's batches, apart from its minions.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Stages {
    pub sizes: Vec<GivenSize>,
    pub hold_after: Option<HoldAfter>,
    pub group_by: Option<String>,
}

/// All that is planned at a rollout's start and has no column of its own.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct StoredPlan {
    pub stages: Stages,
    pub planned: Vec<PlannedStage>,
    /// Empty unless the request named masters.
    pub masters: Vec<RolloutMaster>,
    /// Else, the master on which it was started. `None` if an earlier version stored it.
    pub only_master: Option<String>,
    pub warnings: Vec<String>,
    /// Whether its owner could read the grain of `group_by` on all its minions.
    pub is_grain_readable: bool,
    /// Whether it is a retry that leaves out minions which an earlier rollout has left unmended.
    pub leaves_minions_out: bool,
    /// Whether stand-ins have left gaps in the later batches, which must be divided afresh.
    pub has_gaps: bool,
}

fn parse_size(size: &GivenSize) -> Option<BatchSize> {
    BatchSize::parse(&json!(size))
}

impl RolloutPlan {
    /// The error names the field that is wrong.
    pub fn parse(fields: PlanFields) -> Result<Self, String> {
        let PlanFields { batch_size, stages, hold_after, group_by, .. } = fields;
        let has_stages = stages.is_some();
        let sizes = match (batch_size, stages) {
            (Some(_), Some(_)) => return Err("give `batch_size` or `stages`, not both".into()),
            (Some(size), None) => vec![size],
            (None, Some(sizes)) => sizes,
            (None, None) if group_by.is_some() => vec![GivenSize::Share("100%".into())],
            (None, None) => return Err("give `batch_size`, `stages` or `group_by`".into()),
        };
        let count = sizes.len();
        if !(1..=MOST_STAGES).contains(&count) {
            return Err(format!("`stages` must have 1 to {MOST_STAGES} items"));
        }
        if let Some(at) = sizes.iter().position(|size| parse_size(size).is_none()) {
            let field = if has_stages { format!("stages[{at}]") } else { "batch_size".into() };
            return Err(format!(
                "`{field}` must be a count of at least 1, or a share such as \"25%\""
            ));
        }
        let holds = hold_after.as_ref().map_or(&[][..], HoldAfter::stages);
        if holds.len() > count || holds.iter().any(|it| !(1..=count).contains(&(*it as usize))) {
            return Err(format!("`hold_after` must name stages by their numbers, 1 to {count}"));
        }
        let is_no_path =
            |path: &str| path.len() > LONGEST_GRAIN_PATH || path.split(':').any(str::is_empty);
        if group_by.as_deref().is_some_and(is_no_path) {
            return Err("`group_by` must name a grain, such as `rack` or `site:rack`".into());
        }
        if !(0.0..=LONGEST_WAIT_SECONDS).contains(&fields.batch_wait_seconds) {
            return Err(format!("`batch_wait_seconds` must be from 0 to {LONGEST_WAIT_SECONDS}"));
        }
        Ok(Self {
            stages: Stages { sizes, hold_after, group_by },
            wait: Duration::from_secs_f64(fields.batch_wait_seconds),
            max_failures: fields.max_failures,
        })
    }
}

/// A check's `timeout_seconds`, or the default.
pub(crate) fn check_timeout(seconds: Option<f64>) -> Result<Duration, String> {
    Some(seconds.unwrap_or(USUAL_CHECK_SECONDS))
        .filter(|seconds| (1.0..=LONGEST_CHECK_SECONDS).contains(seconds))
        .map(Duration::from_secs_f64)
        .ok_or_else(|| format!("`check.timeout_seconds` must be from 1 to {LONGEST_CHECK_SECONDS}"))
}

impl Stages {
    /// The size of a stage's batches, among this many minions. The last stage repeats.
    pub fn size(&self, stage: usize, minions: usize) -> usize {
        let size = self.sizes.get(stage).or(self.sizes.last()).and_then(parse_size);
        size.map_or(1, |size| size.of(minions)).min(minions).max(1)
    }

    /// Cuts groups of these sizes into batches. Gives the size of each batch, and the batches by stage.
    pub fn divide(&self, groups: &[usize]) -> (Vec<usize>, Vec<PlannedStage>) {
        self.divide_from(0, groups.iter().sum(), groups)
    }

    /// The same from the stage with the index `first` on, in a rollout of this many minions.
    fn divide_from(
        &self,
        first: usize,
        minions: usize,
        groups: &[usize],
    ) -> (Vec<usize>, Vec<PlannedStage>) {
        let sizes: Vec<_> =
            (first..self.sizes.len().max(first + 1)).map(|at| self.size(at, minions)).collect();
        let holds = self.hold_after.as_ref().map_or(&[][..], HoldAfter::stages);
        let mut batches = Vec::new();
        let mut planned = Vec::<PlannedStage>::new();
        for mut left in groups.iter().copied() {
            while left > 0 {
                let at = batches.len().min(sizes.len() - 1);
                let size = sizes[at].min(left);
                if at == planned.len() {
                    let stage = (first + at) as u32 + 1;
                    let hold = holds.contains(&stage);
                    planned.push(PlannedStage {
                        stage,
                        batch_size: 0,
                        batches: 0,
                        minions: 0,
                        hold,
                    });
                }
                planned[at].batch_size = planned[at].batch_size.max(size as u64);
                planned[at].batches += 1;
                planned[at].minions += size as u64;
                batches.push(size);
                left -= size;
            }
        }
        (batches, planned)
    }
}

impl StoredPlan {
    /// Batches and stages are numbered from 1.
    pub fn stage_of(&self, batch: i64) -> u32 {
        batch.min(self.planned.len() as i64).max(1) as u32
    }

    /// Whether this batch is a stage that a later one relies on.
    pub fn is_gate(&self, batch: i64) -> bool {
        (1..self.planned.len() as i64).contains(&batch)
    }

    fn minions(&self) -> usize {
        self.planned.iter().map(|it| it.minions as usize).sum()
    }

    /// The most minions that may run the job together in this batch.
    pub fn size_of(&self, batch: i64) -> usize {
        self.stages.size(self.stage_of(batch) as usize - 1, self.minions())
    }

    /// Counts a minion of the later batch `from` as one of the batch `gate`.
    pub fn count_stand_in(&mut self, from: i64, gate: i64) {
        let [from, gate] = [from, gate].map(|batch| self.stage_of(batch) as usize - 1);
        self.planned[from].minions = self.planned[from].minions.saturating_sub(1);
        self.planned[gate].minions += 1;
        self.has_gaps = true;
    }

    /// Divides the unsent minions, in groups of these sizes, into the stages after the batch `gate`.
    /// Gives the size of each batch.
    pub fn divide_after(&mut self, gate: i64, groups: &[usize]) -> Vec<usize> {
        let first = self.stage_of(gate) as usize;
        let (sizes, rest) = self.stages.divide_from(first, self.minions(), groups);
        self.planned.truncate(first);
        self.planned.extend(rest);
        self.has_gaps = false;
        sizes
    }

    pub fn holds_after(&self, batch: i64) -> bool {
        let stage = self.planned.get(self.stage_of(batch) as usize - 1);
        batch > 0 && stage.is_some_and(|stage| stage.hold)
    }

    pub fn has_planned_on(&self, master: &str) -> bool {
        self.masters.iter().any(|it| it.master == master && it.state == RolloutMasterState::Planned)
    }

    /// The masters that have its minions.
    pub fn master_names(&self) -> Vec<&str> {
        let planned = self.masters.iter().filter(|it| it.state == RolloutMasterState::Planned);
        planned.map(|it| it.master.as_str()).chain(self.only_master.as_deref()).collect()
    }

    pub fn lacks_a_master(&self) -> bool {
        self.masters.iter().any(|it| it.state != RolloutMasterState::Planned)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::Value;

    use super::*;

    fn parse(fields: &Value) -> Result<RolloutPlan, String> {
        RolloutPlan::parse(PlanFields::deserialize(fields).unwrap())
    }

    #[test]
    fn each_stage_is_one_batch_and_no_batch_spans_groups() {
        let cases = json!([
            [{"batch_size": 2}, [5], [2, 2, 1], 1],
            [{"stages": [1, "10%", "50%"]}, [20], [1, 2, 10, 7], 3],
            [{"stages": [1, 2, 3]}, [2], [1, 1], 2],
            [{"stages": ["1%", "9999999999999999999999%"]}, [4], [1, 3], 2],
            [{"group_by": "rack"}, [3, 1, 2], [3, 1, 2], 1],
            [{"group_by": "rack", "stages": [1, "50%"]}, [3, 5], [1, 2, 4, 1], 2],
        ]);
        for case in cases.as_array().unwrap() {
            let groups = Vec::<usize>::deserialize(&case[1]).unwrap();
            let (batches, planned) = parse(&case[0]).unwrap().stages.divide(&groups);
            assert_eq!(json!([batches, planned.len()]), json!([case[2], case[3]]), "{case}");
            let sum = |of: fn(&PlannedStage) -> u64| planned.iter().map(of).sum::<u64>() as usize;
            assert_eq!(sum(|it| it.minions), groups.iter().sum::<usize>(), "{case}");
            assert_eq!(sum(|it| it.batches), batches.len(), "{case}");
        }
    }

    #[test]
    fn a_mistake_names_its_field() {
        let cases = json!([
            [{}, "`batch_size`"],
            [{"batch_size": 1, "stages": [1]}, "not both"],
            [{"batch_size": 0}, "`batch_size`"],
            [{"stages": []}, "`stages`"],
            [{"stages": vec![1; 101]}, "`stages`"],
            [{"stages": [1, "0%"]}, "`stages[1]`"],
            [{"stages": [1, 2], "hold_after": 0}, "`hold_after`"],
            [{"stages": [1, 2], "hold_after": [1, 3]}, "`hold_after`"],
            [{"group_by": "site:"}, "`group_by`"],
            [{"batch_size": 1, "batch_wait_seconds": -1}, "`batch_wait_seconds`"],
        ]);
        for case in cases.as_array().unwrap() {
            assert!(parse(&case[0]).unwrap_err().contains(case[1].as_str().unwrap()), "{case}");
        }
        assert!([0.0, 1e9].iter().all(|seconds| check_timeout(Some(*seconds)).is_err()));
    }
}
