//! One pass over some minions, which tests the single words of targets.
//!
//! A minion's grains are read at most once, however many words test them, and not at all where
//! the verdicts are cached.

use std::io;

use serde_json::Value;

use super::budget::{Meter, OverBudget};
use super::data_search::DataSearch;
use super::minion_data::{MinionData, Stored};
use super::verdict_cache::{Ticket, Verdict, VerdictCache};
use crate::model::{Bank, Matcher, is_file_name};
use crate::python::TooManySteps;
use crate::salt::addresses;

/// The minions that are looked up under one lock.
const CHUNK: usize = 256;
/// A target with more tests of data would push all others out of the cache.
const MOST_CACHED_TESTS: usize = 256;
/// A longer test is not cached, since it is hashed under a lock that async threads take.
const LONGEST_CACHED_TEST: usize = 1024;

/// Whether an id passes a word that reads no data. A 3008 master splits globs at commas.
pub(super) fn test_id(word: &Matcher, id: &str, splits_globs: bool) -> Result<bool, TooManySteps> {
    Ok(match word {
        Matcher::Glob(_, parts) if splits_globs => parts.iter().any(|part| part.matches(id)),
        Matcher::Glob(glob, _) => glob.matches(id),
        Matcher::Regex(regex) => regex.try_match(id)?,
        Matcher::List(listed) => listed.contains(id),
        _ => false,
    })
}

struct Pass<'a> {
    data: &'a MinionData,
    meter: Meter<'a>,
    /// The words that read data, ordered by their address.
    tests: Vec<&'a Matcher>,
    /// One for each test, which keeps its compiled patterns from one minion to the next.
    searches: Vec<Option<DataSearch>>,
    cache: Option<&'a VerdictCache>,
}

/// The minion whose turn it is.
pub(super) struct Subject<'p, 'a> {
    pass: &'p mut Pass<'a>,
    pub id: &'p str,
    /// Its cached verdicts, by test. Empty without a cache.
    row: &'p mut [Verdict],
    /// Set once the cache has been asked to confirm the minion.
    ticket: Option<Option<Ticket>>,
    /// Its grains and its pillar, once they are read.
    banks: [Option<Stored>; 2],
}

impl MinionData {
    /// What `judge` says of each id. It may test only words of these targets.
    pub(super) fn judge_each<'a, T>(
        &'a self,
        targets: impl IntoIterator<Item = &'a Matcher>,
        ids: &[&str],
        mut judge: impl FnMut(&mut Subject) -> io::Result<T>,
    ) -> io::Result<Vec<T>> {
        self.budget().check()?;
        let mut tests = Vec::new();
        for target in targets {
            target.each_word(&mut |word| tests.extend(word.bank().map(|_| word)));
        }
        tests.sort_unstable_by_key(|test| std::ptr::from_ref(*test));
        tests.dedup_by_key(|test| std::ptr::from_ref(*test));
        let is_long = |word: &&Matcher| match word {
            Matcher::Data(test) => {
                test.expression.len() + test.delimiter.len() > LONGEST_CACHED_TEST
            }
            _ => false,
        };
        let is_cached = (1..=MOST_CACHED_TESTS).contains(&tests.len())
            && !ids.is_empty()
            && !tests.iter().any(is_long);
        let cache = is_cached.then(|| self.synced_verdicts()).flatten();
        let width = if cache.is_some() { tests.len() } else { 0 };
        let searches = tests.iter().map(|_| None).collect();
        let mut pass = Pass { data: self, meter: self.budget().meter(), tests, searches, cache };
        let mut verdicts = Vec::with_capacity(ids.len());
        for chunk in ids.chunks(CHUNK) {
            let mut rows =
                cache.map_or_else(Vec::new, |cache| cache.rows(&pass.tests, chunk, self.since()));
            for (place, id) in chunk.iter().enumerate() {
                pass.meter.next_item()?;
                let row = &mut rows[place * width..][..width];
                let mut subject =
                    Subject { pass: &mut pass, id, row, ticket: None, banks: [None, None] };
                verdicts.push(judge(&mut subject)?);
                // Freeing a large pillar is part of reading it.
                let banks = subject.banks;
                if banks.iter().any(Option::is_some) {
                    pass.meter.uncharged(|| drop(banks));
                }
            }
        }
        Ok(verdicts)
    }
}

impl Subject<'_, '_> {
    /// For a word that reads no data.
    pub fn test_id(&mut self, word: &Matcher, splits_globs: bool) -> Result<bool, OverBudget> {
        let meter = &mut self.pass.meter;
        let passes = test_id(word, self.id, splits_globs).map_err(|error| meter.fail(error))?;
        match word {
            Matcher::Regex(_) => meter.check()?,
            Matcher::Glob(glob, _) => meter.count(glob.size() + 1)?,
            _ => meter.count(1)?,
        }
        Ok(passes)
    }

    /// For a word that reads data. `None` if the master has none cached.
    pub fn test_data(&mut self, word: &Matcher) -> io::Result<Option<bool>> {
        if let Some(tested) = &self.pass.data.tested {
            return Ok(tested.verdict(word, self.id));
        }
        let address = |test: &&Matcher| std::ptr::from_ref(*test);
        let place = self.pass.tests.binary_search_by_key(&std::ptr::from_ref(word), address);
        let place = place.map_err(|_| io::Error::other("a word of another target was tested"))?;
        let mut verdict = self.cached(place);
        if verdict == Verdict::Untested {
            verdict = self.test_files(word, place)?;
        }
        Ok((verdict != Verdict::NoData).then_some(verdict == Verdict::Passes))
    }

    fn cached(&mut self, place: usize) -> Verdict {
        let Pass { data, meter, tests, cache: Some(cache), .. } = self.pass else {
            return Verdict::Untested;
        };
        if self.row[place] == Verdict::Untested && self.ticket.is_none() && is_file_name(self.id) {
            let confirm = || cache.confirm(self.id, data.since(), tests, self.row);
            self.ticket = Some(meter.uncharged(confirm));
        }
        self.row[place]
    }

    fn test_files(&mut self, word: &Matcher, place: usize) -> io::Result<Verdict> {
        let Pass { data, meter, searches, cache, .. } = self.pass;
        let bank = word.bank().unwrap_or(Bank::Grains);
        let stored = match &mut self.banks[usize::from(bank == Bank::Pillar)] {
            Some(stored) => stored,
            unread => unread.insert(meter.uncharged(|| data.read_for_matching(bank, self.id))?),
        };
        let verdict = match &stored.value {
            None => Verdict::NoData,
            Some(value) if passes(word, value, &mut searches[place], meter)? => Verdict::Passes,
            Some(_) => Verdict::Fails,
        };
        meter.check()?;
        if let (Some(cache), Some(Some(ticket)), true) = (cache, self.ticket, stored.is_lasting) {
            cache.store(ticket, word, verdict);
            self.row[place] = verdict;
        }
        Ok(verdict)
    }
}

fn passes(
    word: &Matcher,
    data: &Value,
    search: &mut Option<DataSearch>,
    meter: &mut Meter,
) -> Result<bool, OverBudget> {
    match word {
        Matcher::Data(test) => {
            search.get_or_insert_with(|| DataSearch::new(test.style)).matches(test, data, meter)
        }
        Matcher::Subnet(network) => Ok(addresses(data).any(|address| network.contains(&address))),
        _ => Ok(false),
    }
}
