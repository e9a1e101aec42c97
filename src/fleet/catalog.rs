//! The functions that a user may name, with their docs.

use std::collections::{BTreeMap, HashMap};
use std::io;
use std::sync::Arc;

use parking_lot::Mutex;
use serde::Serialize;
use utoipa::ToSchema;

use super::{Fleet, FleetError};
use crate::auth::Principal;
use crate::functions::refusal_as_job;
use crate::model::{Family, Page};
use crate::python::Glob;
use crate::salt::install::Install;
use crate::salt::{Definition, Definitions, MasterFiles};

/// Salt's own functions, which are read once for each installation.
#[derive(Default)]
pub(crate) struct Catalog(Mutex<HashMap<Option<Family>, Installed>>);

type Installed = (Arc<Install>, Arc<Definitions>);

impl Catalog {
    /// Empty where Salt's installation cannot be found.
    fn of(&self, files: &MasterFiles, family: Option<Family>) -> io::Result<Arc<Definitions>> {
        let Ok(install) = files.install() else { return Ok(Arc::default()) };
        let mut known = self.0.lock();
        if let Some((_, definitions)) = known.get(&family).filter(|(from, _)| *from == install) {
            return Ok(Arc::clone(definitions));
        }
        let definitions = Arc::new(install.definitions(family)?);
        known.insert(family, (install, Arc::clone(&definitions)));
        Ok(definitions)
    }
}

#[derive(Serialize, ToSchema)]
pub(crate) struct FunctionSummary {
    #[schema(example = "test.ping")]
    name: String,
    /// The first paragraph of its docs.
    summary: String,
    /// False if `POST /jobs` refuses it whoever asks, as it does `key.gen`.
    runnable: bool,
}

/// One module's docs for a function.
#[derive(Serialize, ToSchema)]
pub(crate) struct FunctionDoc {
    /// The file that defines it, such as `aptpkg` for `pkg.install`.
    module: String,
    /// As its Python source has them.
    #[schema(example = "name=None, refresh=False, **kwargs")]
    parameters: String,
    /// Its docstring, in reStructuredText.
    doc: String,
}

fn summary(definition: &Definition) -> String {
    let is_prose = |paragraph: &&str| !paragraph.starts_with(['.', ' ']);
    let paragraph = definition.doc.split("\n\n").find(is_prose).unwrap_or_default();
    paragraph.split_whitespace().collect::<Vec<_>>().join(" ")
}

impl Fleet {
    /// Calls `read` with the functions that pass `fits` and that the user may name. The site's docs
    /// come before Salt's.
    async fn with_functions<T: Send + 'static>(
        &self,
        who: &Principal,
        family: Option<Family>,
        fits: impl Fn(&str) -> bool + Send + 'static,
        read: impl FnOnce(BTreeMap<&String, Vec<&Definition>>) -> T + Send + 'static,
    ) -> Result<T, FleetError> {
        let catalog = Arc::clone(&self.catalog);
        let reach = self.policy.reach(who);
        let reading = self.master.files(move |files| {
            // Salt's docs are public; the site's are not for a user whose rules are unknown.
            let site =
                if reach.is_known() { files.site_definitions(family)? } else { Default::default() };
            let salt = catalog.of(files, family)?;
            let mut found = BTreeMap::<_, Vec<_>>::new();
            for (name, definitions) in site.iter().chain(salt.iter()) {
                if fits(name) && reach.names(family, name) {
                    found.entry(name).or_default().extend(definitions);
                }
            }
            io::Result::Ok(read(found))
        });
        Ok(reading.await??)
    }

    /// The functions that match `pattern` and that the user may name, ordered by name.
    pub async fn function_names(
        &self,
        who: &Principal,
        family: Option<Family>,
        pattern: Glob,
        after: Option<String>,
        limit: usize,
    ) -> Result<Page<FunctionSummary>, FleetError> {
        let fits = move |name: &str| {
            after.as_deref().is_none_or(|after| name > after) && pattern.matches(name)
        };
        self.with_functions(who, family, fits, move |found| {
            let summaries = found.iter().map(|(name, definitions)| FunctionSummary {
                name: (*name).clone(),
                summary: definitions.first().copied().map(summary).unwrap_or_default(),
                runnable: family.is_none_or(|family| refusal_as_job(family, name).is_none()),
            });
            Page::cut(summaries, limit, |function| &function.name)
        })
        .await
    }

    /// Empty if there is no such function, or the user may not name it.
    pub async fn function_docs(
        &self,
        who: &Principal,
        family: Option<Family>,
        name: String,
    ) -> Result<Vec<FunctionDoc>, FleetError> {
        let fits = move |other: &str| other == name;
        self.with_functions(who, family, fits, |found| {
            let definitions = found.into_values().flatten().cloned();
            definitions
                .map(|Definition { module, parameters, doc }| FunctionDoc {
                    module,
                    parameters,
                    doc,
                })
                .collect()
        })
        .await
    }
}
