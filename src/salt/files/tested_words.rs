//! Matching by another master's grains and pillar, which stay on that master. Its gateway tests
//! each word of a target that reads them, and sends only the verdicts.

use std::io;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::minion_data::MinionData;
use crate::model::{DataWord, Matcher};
use crate::salt::{ExternalData, MasterFiles, Release};

/// Both are sorted. A minion in neither has no cached data.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct WordVerdicts {
    passing: Vec<String>,
    failing: Vec<String>,
}

/// All that is known of another master's data.
pub(super) struct TestedWords {
    pub release: Release,
    words: Vec<(DataWord, Arc<WordVerdicts>)>,
}

impl TestedWords {
    /// `None` if the word was not tested, or the minion has no data.
    pub fn verdict(&self, word: &Matcher, id: &str) -> Option<bool> {
        let (_, verdicts) = self.words.iter().find(|(tested, _)| tested.is(word))?;
        let has = |ids: &[String]| ids.binary_search_by(|it| it.as_str().cmp(id)).is_ok();
        has(&verdicts.passing).then_some(true).or_else(|| has(&verdicts.failing).then_some(false))
    }
}

impl ExternalData {
    /// Stands in for all data. Any other word is as unknown as for a minion without data.
    pub fn of_tested_words(release: Release, words: Vec<(DataWord, Arc<WordVerdicts>)>) -> Self {
        Self { cached: Some(Arc::default()), tested: Some(TestedWords { release, words }.into()) }
    }
}

impl MasterFiles {
    /// Tests the word on every minion with an accepted key.
    pub fn test_word(&self, data: &MinionData, word: &Matcher) -> io::Result<WordVerdicts> {
        let mut accepted = self.accepted()?.with_data(data);
        accepted.ids.sort_unstable();
        Ok(WordVerdicts {
            passing: accepted.covered(word)?,
            failing: accepted.covered(&Matcher::Not(Box::new(word.clone())))?,
        })
    }
}
