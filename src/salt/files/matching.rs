//! Which minions a target matches, by the accepted keys and the cached data.

use std::collections::HashSet;
use std::io;
use std::net::IpAddr;
use std::time::Instant;

use serde_json::Value;

use super::budget::OverBudget;
use super::match_pass::{Subject, test_id};
use super::minion_data::MinionData;
use super::verdict_cache::Verdict;
use crate::model::{Bank, Matcher, Target};
use crate::salt::{KeyState, Keys, Master, MasterFiles, Release};

/// Minions among which targets are matched.
pub(crate) struct Candidates {
    pub ids: Vec<String>,
    data: MinionData,
    withheld: Withheld,
}

/// The minions whose cached data must not decide a match, since the user who asks may not read it.
#[derive(Default)]
pub(crate) struct Withheld {
    pub grains: HashSet<String>,
    pub pillar: HashSet<String>,
}

impl Withheld {
    pub fn is_empty(&self) -> bool {
        self.grains.is_empty() && self.pillar.is_empty()
    }

    fn has(&self, bank: Bank, id: &str) -> bool {
        match bank {
            Bank::Grains => self.grains.contains(id),
            Bank::Pillar => self.pillar.contains(id),
        }
    }
}

/// Whose reading of a target is wanted.
#[derive(Clone, Copy, PartialEq)]
enum Reading {
    /// The master's, which has an answer for everything.
    Forecast,
    /// The master's, without its guesses about minions that have no cached data.
    Rule,
    /// The minion's own, as far as the master's files can tell it.
    Minion,
}

impl Reading {
    /// A 3008 master splits globs at commas; its minions do not.
    fn splits_globs(self, release: Release) -> bool {
        release == Release::Since3008 && self != Self::Minion
    }

    fn of_word(
        self,
        word: &Matcher,
        minion: &mut Subject,
        release: Release,
    ) -> io::Result<Option<bool>> {
        let guess = |guess: bool| (self == Self::Forecast).then_some(guess);
        Ok(match word {
            Matcher::Data(_) => match minion.test_data(word) {
                // One minion's odd value must not lock out every user of the rule. It stays unknown,
                // which covers nobody.
                Err(error)
                    if self == Self::Rule
                        && matches!(OverBudget::of(&error), Some(OverBudget::Steps(_))) =>
                {
                    None
                }
                tested => tested?.or(guess(false)),
            },
            Matcher::Subnet(_) => minion.test_data(word)?.or(guess(true)),
            Matcher::Opaque => guess(true),
            _ => Some(minion.test_id(word, self.splits_globs(release))?),
        })
    }
}

/// A target's verdict from those of its words; `None` is "unknown", and stays so through `not`.
fn evaluate<E>(
    matcher: &Matcher,
    of_word: &mut impl FnMut(&Matcher) -> Result<Option<bool>, E>,
) -> Result<Option<bool>, E> {
    // `decisive` is the verdict of one part that settles the whole.
    let (parts, decisive) = match matcher {
        Matcher::Not(inner) => return Ok(evaluate(inner, of_word)?.map(|yes| !yes)),
        Matcher::All(parts) => (parts, false),
        Matcher::Any(parts) => (parts, true),
        word => return of_word(word),
    };
    let mut whole = Some(!decisive);
    for part in parts {
        match evaluate(part, of_word)? {
            None => whole = None,
            verdict if verdict == Some(decisive) => return Ok(verdict),
            Some(_) => {}
        }
    }
    Ok(whole)
}

impl MinionData {
    /// For each id, whether each of the groups has an access rule's target that is known to cover it.
    pub fn covered_by(&self, groups: &[Vec<&Matcher>], ids: &[&str]) -> io::Result<Vec<bool>> {
        let release = self.release();
        self.judge_each(groups.iter().flatten().copied(), ids, |minion| {
            let mut of_word = |word: &Matcher| Reading::Rule.of_word(word, minion, release);
            'groups: for targets in groups {
                for target in targets {
                    if evaluate(target, &mut of_word)? == Some(true) {
                        continue 'groups;
                    }
                }
                return Ok(false);
            }
            Ok(true)
        })
    }
}

impl MasterFiles {
    /// The minions in the folder of accepted keys. Where a setting may have moved the keys, and
    /// that matters, use `among` with the ids of [`Self::keys`].
    pub fn accepted(&self) -> io::Result<Candidates> {
        Ok(self.among(Keys::new(self).ids(KeyState::Accepted)?))
    }

    /// Like [`Self::accepted`], but it may leave out minions that this target cannot match.
    pub fn accepted_for(&self, matcher: &Matcher) -> io::Result<Candidates> {
        Ok(self.among(Keys::new(self).accepted_for(matcher)?))
    }

    /// These ids, to be matched by their cached data too.
    pub fn among(&self, ids: Vec<String>) -> Candidates {
        Candidates { ids, data: self.minion_data(), withheld: Withheld::default() }
    }

    /// Call it every half minute or so.
    pub fn sweep_verdicts(&self) {
        self.verdicts.sweep();
    }
}

impl Master {
    /// Whether the id alone shows that this minion does not match.
    ///
    /// It shows nothing for a resource, which a wildcard reaches whatever its id. Nor does
    /// it if matching goes over its budget.
    pub fn rules_out(&self, target: &Target, id: &str) -> bool {
        let matcher = target.matcher();
        matcher.reads_ids_only()
            && self.resources().managers_of(id).is_empty()
            && self.among_ids(vec![id.into()]).possible(matcher).is_ok_and(|ids| ids.is_empty())
    }

    /// These ids, to be matched as if no data were cached. That reads no file.
    pub fn among_ids(&self, ids: Vec<String>) -> Candidates {
        Candidates { ids, data: MinionData::empty(self), withheld: Withheld::default() }
    }

    /// Whether an access rule's target is known to cover this minion, by its files as they were
    /// after the time that `since` gives. Reads no file, and gives `None` if that would be needed.
    pub fn covers_from_memory(
        &self,
        target: &Matcher,
        id: &str,
        since: impl Fn() -> Instant,
    ) -> Option<bool> {
        let mut of_word = |word: &Matcher| match word {
            Matcher::Data(_) | Matcher::Subnet(_) => match self.verdicts.peek(word, id, since()) {
                Verdict::Untested if self.settings().keeps_minion_data_in_files() => Err(()),
                Verdict::Untested | Verdict::NoData => Ok(None),
                verdict => Ok(Some(verdict == Verdict::Passes)),
            },
            Matcher::Opaque => Ok(None),
            // A regex that gives up leaves the word unknown, which covers nobody.
            _ => Ok(test_id(word, id, Reading::Rule.splits_globs(self.release())).ok()),
        };
        evaluate(target, &mut of_word).ok().map(|verdict| verdict == Some(true))
    }

    /// How many files matching has read.
    #[cfg(test)]
    pub fn data_reads(&self) -> usize {
        self.verdicts.reads.load(std::sync::atomic::Ordering::Relaxed)
    }
}

impl Candidates {
    /// Matches by this data, which may have come from an external cache.
    pub fn with_data(self, data: &MinionData) -> Self {
        Self { data: data.clone(), ..self }
    }

    /// Matches as if this data were not cached.
    pub fn withholding(self, withheld: Withheld) -> Self {
        Self { withheld, ..self }
    }

    /// The minions that the master would wait for.
    pub fn forecast(&self, matcher: &Matcher) -> io::Result<Vec<String>> {
        self.those(matcher, Reading::Forecast, |verdict| verdict == Some(true))
    }

    /// The minions that an access rule's target is known to cover.
    pub fn covered(&self, matcher: &Matcher) -> io::Result<Vec<String>> {
        self.those(matcher, Reading::Rule, |verdict| verdict == Some(true))
    }

    /// The minions that would match themselves if the cache is right, or of whom it cannot tell.
    pub fn possible(&self, matcher: &Matcher) -> io::Result<Vec<String>> {
        self.those(matcher, Reading::Minion, |verdict| verdict != Some(false))
    }

    /// The minions that only the minion itself can decide on.
    pub fn undecided(&self, matcher: &Matcher) -> io::Result<Vec<String>> {
        let is_withheld =
            |id: &str| self.withheld.has(Bank::Grains, id) || self.withheld.has(Bank::Pillar, id);
        let uncached = self.ids.iter().filter(|id| is_withheld(id) || !self.data.is_cached(id));
        self.those_of(uncached, matcher, Reading::Minion, |verdict| verdict.is_none())
    }

    fn those(
        &self,
        matcher: &Matcher,
        reading: Reading,
        wanted: fn(Option<bool>) -> bool,
    ) -> io::Result<Vec<String>> {
        self.those_of(self.ids.iter(), matcher, reading, wanted)
    }

    fn those_of<'a>(
        &self,
        ids: impl Iterator<Item = &'a String>,
        matcher: &Matcher,
        reading: Reading,
        wanted: fn(Option<bool>) -> bool,
    ) -> io::Result<Vec<String>> {
        let ids: Vec<_> = ids.map(String::as_str).collect();
        let release = self.data.release();
        let found = self.data.judge_each([matcher], &ids, |minion| {
            let id = minion.id;
            let verdict = evaluate(matcher, &mut |word| match word.bank() {
                Some(bank) if self.withheld.has(bank, id) => Ok(None),
                _ => reading.of_word(word, minion, release),
            })?;
            Ok(wanted(verdict).then(|| id.to_owned()))
        })?;
        Ok(found.into_iter().flatten().collect())
    }
}

/// The addresses in a minion's grains.
pub(crate) fn addresses(grains: &Value) -> impl Iterator<Item = IpAddr> {
    let listed = ["ipv4", "ipv6"]
        .into_iter()
        .flat_map(|grain| grains[grain].as_array().into_iter().flatten());
    listed.filter_map(|address| address.as_str()?.parse().ok())
}

#[cfg(test)]
mod tests;
