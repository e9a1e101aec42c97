//! Judges the minions of many jobs, most of which ran on the same ones.

use std::cmp::Ordering;
use std::collections::BTreeMap;
use std::io;

use super::{Coverage, Viewer};
use crate::salt::MinionData;

/// A list with fewer ids is judged directly, since that is quicker than a walk through all verdicts.
const LONG_LIST: usize = 256;

/// It keeps its verdicts in the order of their ids, so that a sorted list is judged in one walk.
pub(crate) struct MinionJudge<'a> {
    viewer: &'a Viewer,
    data: &'a MinionData,
    verdicts: BTreeMap<Coverage, Vec<(&'a str, bool)>>,
}

impl<'a> MinionJudge<'a> {
    pub fn new(viewer: &'a Viewer, data: &'a MinionData) -> Self {
        Self { viewer, data, verdicts: BTreeMap::new() }
    }

    /// [`Viewer::covered`], in no order. It is right for any list, and quick for a sorted one.
    pub fn covered(&mut self, coverage: &Coverage, ids: &[&'a str]) -> io::Result<Vec<&'a str>> {
        if ids.len() < LONG_LIST {
            return self.viewer.covered(coverage, self.data, ids);
        }
        let known = self.verdicts.entry(coverage.clone()).or_default();
        let mut covered = Vec::new();
        let mut unknown = Vec::new();
        let mut place = 0;
        for id in ids.iter().copied() {
            loop {
                match known.get(place).map(|(other, verdict)| (id.cmp(other), *verdict)) {
                    Some((Ordering::Greater, _)) => place += 1,
                    Some((Ordering::Equal, verdict)) => {
                        covered.extend(verdict.then_some(id));
                        place += 1;
                        break;
                    }
                    _ => break unknown.push(id),
                }
            }
        }
        if !unknown.is_empty() {
            let verdicts = self.viewer.cover(coverage, self.data, &unknown)?;
            for (id, verdict) in unknown.into_iter().zip(verdicts) {
                covered.extend(verdict.then_some(id));
                known.push((id, verdict));
            }
            known.sort();
            known.dedup();
        }
        Ok(covered)
    }
}

#[cfg(test)]
mod tests {
    use std::time::Instant;

    use serde_json::json;

    use super::*;
    use crate::policy::Admission;
    use crate::testing::Site;
    use crate::testing::fleet::user_with;

    #[tokio::test(start_paused = true)]
    async fn its_verdicts_are_the_viewers_for_any_lists_and_rules() {
        let site = Site::start().await;
        let who = user_with(json!([{"*[05]": ["test.ping"]}, {"*1?": ["cmd.run"]}]));
        let viewer = site.gateway.policy.viewer(&who);
        let judging = viewer.judge(Instant::now(), |viewer, data| {
            let ids: Vec<_> = (1000..2000).map(|number| number.to_string()).collect();
            let every = |step| Vec::from_iter(ids.iter().step_by(step).map(String::as_str));
            let backwards = every(1).into_iter().rev().collect();
            let mut judge = MinionJudge::new(viewer, data);
            for list in [every(2), every(3), every(2), backwards, every(1)] {
                for function in ["test.ping", "cmd.run"] {
                    let Admission::Where(coverage) = viewer.may_see_function(true, function) else {
                        panic!("each rule has a target");
                    };
                    let mut found = judge.covered(&coverage, &list)?;
                    let mut wanted = viewer.covered(&coverage, data, &list)?;
                    found.sort_unstable();
                    wanted.sort_unstable();
                    assert!(!wanted.is_empty() && found == wanted);
                }
            }
            Ok(())
        });
        judging.await.unwrap();
    }
}
