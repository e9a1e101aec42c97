//! Asks another master's gateway which of its minions pass the grain and pillar words of a target.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::time::{Instant, timeout};

use super::MasterEntry;
use crate::background;
use crate::model::{DataWord, MasterName, Matcher};
use crate::relay::{Relay, RemoteError, Request};
use crate::salt::{DataFields, Master, WordVerdicts};

const MOST_WORDS: usize = 64;
/// How long verdicts are used, so that the pages of a list and a burst of jobs share them.
const KEPT_FOR: Duration = Duration::from_secs(5);
const MOST_KEPT: usize = 128;

#[derive(Serialize, Deserialize)]
struct TestWords(Vec<DataWord>);

impl Request for TestWords {
    const KIND: &'static str = "test_words";
    const TIME_LIMIT: Duration = Duration::from_secs(5);

    /// In the order of the words.
    type Answer = Vec<WordVerdicts>;
}

type Tested = Vec<(DataWord, Arc<WordVerdicts>)>;
type Kept = HashMap<(MasterName, DataWord), (Instant, Arc<WordVerdicts>)>;

pub(super) struct WordTests {
    master: Arc<Master>,
    relay: Arc<Relay>,
    kept: Mutex<Kept>,
}

impl WordTests {
    pub fn start(master: Arc<Master>, relay: &Arc<Relay>) -> Arc<Self> {
        let tests = Arc::new(Self { master, relay: Arc::clone(relay), kept: Mutex::default() });
        relay.serve_internal(&tests, Self::answer);
        tests
    }

    async fn answer(self: Arc<Self>, request: TestWords) -> Result<Vec<WordVerdicts>, RemoteError> {
        if !self.master.settings().minion_data_cache {
            return Err(RemoteError::unavailable("its `minion_data_cache` is off"));
        }
        let words = request.0.into_iter().map(DataWord::into_matcher);
        let words = words.collect::<Result<Vec<_>, _>>()?;
        let fields = DataFields::default().with_targets(&words);
        let external =
            self.master.load_accepted_data(fields).await.map_err(RemoteError::unavailable)?;
        let testing = self.master.files(move |files| {
            let data = files.minion_data_with(&external);
            words.iter().map(|word| files.test_word(&data, word)).collect::<Result<Vec<_>, _>>()
        });
        Ok(testing.await??)
    }

    /// The verdicts on the words of these targets that read data, or why there are none.
    pub async fn test(
        self: &Arc<Self>,
        entry: &MasterEntry,
        targets: Vec<&Matcher>,
        time_limit: Duration,
    ) -> Result<Tested, String> {
        let words = DataWord::all_in(targets, MOST_WORDS);
        if words.len() > MOST_WORDS {
            return Err(format!(
                "at most {MOST_WORDS} grains and pillar values can be tested there"
            ));
        }
        let (mut tested, mut missing) = (Vec::new(), Vec::new());
        for word in words {
            let kept = self.kept.lock().get(&(entry.name.clone(), word.clone())).cloned();
            match kept.filter(|(at, _)| at.elapsed() < KEPT_FOR) {
                Some((_, verdicts)) => tested.push((word, verdicts)),
                None => missing.push(word),
            }
        }
        if missing.is_empty() {
            return Ok(tested);
        } else if !entry.is_heard() {
            return Err("none of its gateways is running".into());
        }
        // In a task, so that a late answer still serves the next caller.
        let asking = background::spawn(Arc::clone(self).ask(entry.name.clone(), missing));
        match timeout(time_limit, asking).await {
            Ok(Ok(answer)) => tested.extend(answer.map_err(|error| error.message)?),
            _ => return Err("its gateway did not answer in time".into()),
        }
        Ok(tested)
    }

    async fn ask(
        self: Arc<Self>,
        master: MasterName,
        words: Vec<DataWord>,
    ) -> Result<Tested, RemoteError> {
        let (asked_at, request) = (Instant::now(), TestWords(words));
        let answer = self.relay.ask_internal(master.as_str(), &request).await?;
        let tested: Tested = request.0.into_iter().zip(answer.into_iter().map(Arc::new)).collect();
        let mut kept = self.kept.lock();
        kept.retain(|_, (at, _)| at.elapsed() < KEPT_FOR);
        for (word, verdicts) in tested.iter().take(MOST_KEPT.saturating_sub(kept.len())) {
            kept.insert((master.clone(), word.clone()), (asked_at, Arc::clone(verdicts)));
        }
        Ok(tested)
    }
}
