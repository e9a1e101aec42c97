//! Minions' data in a `cache` other than `localfs`, such as Redis, which only Salt's Python reads.

use std::collections::{BTreeSet, HashMap};
use std::sync::{Arc, Weak};

use futures_util::future::BoxFuture;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::tested_words::TestedWords;
use crate::config::Data;
use crate::model::{Bank, Matcher};
use crate::salt::{Master, Release};

#[derive(Debug, thiserror::Error)]
#[error("the minions' data, which the setting `{setting}` has moved, cannot be read: {cause}")]
pub(crate) struct CacheError {
    setting: &'static str,
    cause: String,
}

/// The top-level names that are needed of each minion's grains and pillar; `*` is all of them.
///
/// The whole data of a large fleet would take gigabytes.
#[derive(Clone, Debug, Default, Serialize)]
pub(crate) struct DataFields {
    grains: BTreeSet<String>,
    pillar: BTreeSet<String>,
}

impl DataFields {
    pub fn is_empty(&self) -> bool {
        self.grains.is_empty() && self.pillar.is_empty()
    }

    /// What presence is guessed from.
    pub fn with_addresses(self) -> Self {
        self.with_grains(["ipv4", "ipv6"])
    }

    pub fn with_grains<'a>(mut self, names: impl IntoIterator<Item = &'a str>) -> Self {
        self.grains.extend(names.into_iter().map(String::from));
        self
    }

    /// Adds what these targets read.
    pub fn with_targets<'a>(self, matchers: impl IntoIterator<Item = &'a Matcher>) -> Self {
        matchers.into_iter().fold(self, Self::with_target)
    }

    fn with_target(mut self, matcher: &Matcher) -> Self {
        match matcher {
            Matcher::Data(test) => {
                let names = match test.bank {
                    Bank::Grains => &mut self.grains,
                    Bank::Pillar => &mut self.pillar,
                };
                names.extend(test.expression.split(&test.delimiter).next().map(String::from));
                self
            }
            Matcher::Subnet(_) => self.with_addresses(),
            Matcher::Not(inner) => self.with_target(inner),
            Matcher::All(parts) | Matcher::Any(parts) => self.with_targets(parts),
            Matcher::Glob(..) | Matcher::Regex(_) | Matcher::List(_) | Matcher::Opaque => self,
        }
    }
}

#[derive(Serialize)]
pub(crate) struct CacheQuery {
    ids: Vec<String>,
    #[serde(flatten)]
    fields: DataFields,
    /// 3008 has the banks `grains` and `pillar`; before, both were one key of `minions/<id>`.
    separate_banks: bool,
}

/// What the cache has of one minion, cut to the fields that were asked for.
#[derive(Deserialize)]
pub(crate) struct CachedMinion {
    pub(in crate::salt) grains: Option<Value>,
    pub(in crate::salt) pillar: Option<Value>,
    /// In seconds since 1970. Not every back end can tell.
    pub(super) updated: Option<i64>,
}

pub(crate) type CachedMinions = HashMap<String, CachedMinion>;

/// What an external cache gave, for `MasterFiles::minion_data_with`. By default none was asked.
#[derive(Clone, Default)]
pub(crate) struct ExternalData {
    pub(super) cached: Option<Arc<CachedMinions>>,
    /// Set where it stands for another master's data.
    pub(super) tested: Option<Arc<TestedWords>>,
}

/// Runs a query in Salt's Python. The workers are in a module above this one.
pub(crate) trait CacheReader: Send + Sync {
    fn read(&self, query: CacheQuery) -> BoxFuture<'_, Result<CachedMinions, String>>;
}

impl Master {
    pub fn read_external_cache_with(&self, reader: Weak<dyn CacheReader>) {
        self.cache_reader.get_or_init(|| reader);
    }

    /// The setting that has moved the minions' data out of the files, if the master keeps any.
    pub fn external_cache(&self) -> Option<&'static str> {
        let settings = self.settings();
        settings.moved_by(Data::Minions).filter(|_| settings.minion_data_cache)
    }

    /// [`Self::load_minion_data`] for every minion with an accepted key.
    pub async fn load_accepted_data(
        self: &Arc<Self>,
        fields: DataFields,
    ) -> Result<ExternalData, CacheError> {
        let Some(setting) = self.external_cache().filter(|_| !fields.is_empty()) else {
            return Ok(ExternalData::default());
        };
        let ids = self.files(|files| files.accepted().map(|all| all.ids)).await.flatten();
        let ids = ids.map_err(|error| CacheError { setting, cause: error.to_string() })?;
        self.load_minion_data(&ids, fields).await
    }

    /// The data of these minions, if an external cache has it. That is asked once, for all of them.
    pub async fn load_minion_data(
        &self,
        ids: &[String],
        fields: DataFields,
    ) -> Result<ExternalData, CacheError> {
        let is_needed = !ids.is_empty() && !fields.is_empty();
        let Some(setting) = self.external_cache().filter(|_| is_needed) else {
            return Ok(ExternalData::default());
        };
        let failed = |cause| CacheError { setting, cause };
        let reader = self.cache_reader.get().and_then(Weak::upgrade);
        let reader = reader.ok_or_else(|| failed("the gateway has no Python workers".into()))?;
        let separate_banks = self.release() == Release::Since3008;
        let query = CacheQuery { ids: ids.to_vec(), fields, separate_banks };
        let fetched = reader.read(query).await.map_err(failed)?;
        Ok(ExternalData { cached: Some(Arc::new(fetched)), tested: None })
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::python;

    #[test]
    fn a_target_needs_the_first_name_of_each_path_that_it_reads() {
        for (target, grains, pillar) in [
            ("web* or L@a,b or E@c", json!([]), json!([])),
            ("G@site:dc:east and not I@tier:front", json!(["site"]), json!(["tier"])),
            ("( P|@a:b|c or J@*:x )", json!(["a:b"]), json!(["*"])),
            ("S@10.0.0.0/8", json!(["ipv4", "ipv6"]), json!([])),
        ] {
            let matcher = Matcher::compound(&python::words(target)).unwrap();
            let fields = DataFields::default().with_targets([&matcher]);
            assert_eq!(json!(fields), json!({"grains": grains, "pillar": pillar}), "{target}");
        }
    }
}
