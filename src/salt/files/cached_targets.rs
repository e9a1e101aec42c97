//! Targets as the master reads them for the mine: by its cache alone, with no guesses.

use std::collections::{BTreeSet, HashSet};
use std::io;

use super::match_pass::Subject;
use crate::model::{Bank, Matcher, Style, Target, TargetType};
use crate::salt::{MasterFiles, Release};

impl MasterFiles {
    /// Data is matched for every cached id, keyed or not. For the types `pillar` and `compound` a
    /// pillar value must be given exactly, so that patterns cannot probe it letter by letter.
    pub fn cached_matches(
        &self,
        kind: TargetType,
        target: &Target,
    ) -> io::Result<BTreeSet<String>> {
        let mut matcher = target.matcher().clone();
        if matches!(kind, TargetType::Pillar | TargetType::Compound) {
            matcher.each_word_mut(&mut |word| match word {
                Matcher::Data(test) if test.bank == Bank::Pillar => test.style = Style::Exact,
                _ => {}
            });
        }
        let data = self.minion_data();
        let sets = Sets {
            accepted: self.accepted()?.ids.into_iter().collect(),
            cached: data.ids()?.into_iter().collect(),
            splits_globs: self.release() == Release::Since3008,
        };
        let ids: Vec<_> = sets.accepted.union(&sets.cached).map(String::as_str).collect();
        let found = data.judge_each([&matcher], &ids, |minion| {
            Ok(sets.holds(&matcher, minion)?.then(|| minion.id.to_owned()))
        })?;
        Ok(found.into_iter().flatten().collect())
    }
}

struct Sets {
    accepted: HashSet<String>,
    cached: HashSet<String>,
    splits_globs: bool,
}

impl Sets {
    fn holds(&self, matcher: &Matcher, minion: &mut Subject) -> io::Result<bool> {
        Ok(match matcher {
            Matcher::Data(_) | Matcher::Subnet(_) => {
                self.cached.contains(minion.id) && minion.test_data(matcher)? == Some(true)
            }
            Matcher::Not(inner) => {
                self.accepted.contains(minion.id) && !self.holds(inner, minion)?
            }
            Matcher::Any(parts) => self.any_is(true, parts, minion)?,
            Matcher::All(parts) => !self.any_is(false, parts, minion)?,
            Matcher::Opaque => false,
            _ => self.accepted.contains(minion.id) && minion.test_id(matcher, self.splits_globs)?,
        })
    }

    fn any_is(&self, verdict: bool, parts: &[Matcher], minion: &mut Subject) -> io::Result<bool> {
        for part in parts {
            if self.holds(part, minion)? == verdict {
                return Ok(true);
            }
        }
        Ok(false)
    }
}
