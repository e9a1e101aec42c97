//! Where a user's rules admit a call: first by its functions, and then minion by minion.

use std::io;
use std::time::Instant;

use super::rules::{MinionRule, Rules};
use crate::model::Matcher;
use crate::salt::{Master, MinionData};

#[derive(Debug, PartialEq)]
pub(crate) enum Admission {
    Nowhere,
    Everywhere,
    Where(Coverage),
}

/// For each function of a call, the places of the rules that admit it. A minion is covered if one
/// rule of each list has a target that covers it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Coverage(Vec<Vec<usize>>);

impl Rules {
    /// Where every one of `functions` has a rule that `admits` it.
    pub(super) fn admission<F>(
        &self,
        functions: &[F],
        admits: impl Fn(&MinionRule, &F) -> bool,
    ) -> Admission {
        let mut lists = Vec::new();
        for function in functions {
            let places = 0..self.minions.len();
            let list: Vec<_> = places.filter(|at| admits(&self.minions[*at], function)).collect();
            if list.is_empty() {
                return Admission::Nowhere;
            } else if list.iter().all(|at| self.minions[*at].target.is_some()) {
                lists.push(list);
            }
        }
        lists.sort_unstable();
        lists.dedup();
        if lists.is_empty() { Admission::Everywhere } else { Admission::Where(Coverage(lists)) }
    }

    fn targets_at<'a>(&'a self, places: &[usize]) -> impl Iterator<Item = &'a Matcher> {
        places.iter().filter_map(|at| self.minions.get(*at)?.target.as_ref())
    }

    /// Whether each of `ids` is covered. `coverage` must come from these rules.
    pub(super) fn cover(
        &self,
        coverage: &Coverage,
        data: &MinionData,
        ids: &[&str],
    ) -> io::Result<Vec<bool>> {
        let groups: Vec<_> =
            coverage.0.iter().map(|list| self.targets_at(list).collect()).collect();
        data.covered_by(&groups, ids)
    }

    /// [`Self::cover`] for one minion and for async threads. `None` if it would take a file.
    pub(super) fn cover_from_memory(
        &self,
        coverage: &Coverage,
        master: &Master,
        id: &str,
        since: impl Fn() -> Instant,
    ) -> Option<bool> {
        for list in &coverage.0 {
            let mut verdicts =
                self.targets_at(list).map(|target| master.covers_from_memory(target, id, &since));
            if !verdicts.find(|verdict| *verdict != Some(false)).unwrap_or(Some(false))? {
                return Some(false);
            }
        }
        Some(true)
    }
}
