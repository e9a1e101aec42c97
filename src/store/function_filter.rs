//! Finds jobs and audit records by their function's name, or by a glob.
//!
//! The two databases have no pattern language in common that has Salt's rules. So they only narrow
//! the search, and the glob is tested here.

use super::sql::{Param, Sql, sql};
use super::{JobFilter, JobRow, Store, StoreError};
use crate::python::Glob;

/// Uses `replace`, since the two databases share no "contains" function.
const HAS_FUNCTION: &str =
    " AND replace(',' || function || ',', ',' || ? || ',', '') <> ',' || function || ','";
const HAS_TEXT: &str = " AND replace(function, ?, '') <> function";
/// Jobs whose functions are read in one statement.
const SCAN_CHUNK: u32 = 2000;

/// Whether one of a job's functions, which are joined by commas, matches.
pub(super) fn any_matches(glob: &Glob, functions: &str) -> bool {
    functions.split(',').any(|function| glob.matches(function))
}

/// `None` for a plain name, which the database tests by itself.
pub(super) fn as_glob(function: Option<&str>) -> Option<Glob> {
    function.filter(|name| name.contains(['*', '?', '['])).map(Glob::new)
}

/// Adds the condition on the column `function`. For a glob, it lets more rows pass than match.
pub(super) fn narrow(select: Sql, function: Option<&str>) -> Sql {
    match as_glob(function) {
        Some(glob) => {
            let text = Some(glob.longest_literal()).filter(|text| !text.is_empty());
            select.then_if(HAS_TEXT, text.as_ref())
        }
        None => select.then_if(HAS_FUNCTION, function),
    }
}

impl JobFilter {
    pub(super) fn function_glob(&self) -> Option<Glob> {
        as_glob(self.function.as_deref())
    }

    /// Tests a glob, if the filter has one, on a job's functions, which are joined by commas.
    pub fn admits_function(&self, functions: &str) -> bool {
        self.function_glob().is_none_or(|glob| any_matches(&glob, functions))
    }

    pub(super) fn narrow_by_function(&self, select: Sql) -> Sql {
        narrow(select, self.function.as_deref())
    }
}

impl Store {
    /// Newest first.
    pub(super) async fn jobs_matching(
        &self,
        filter: &JobFilter,
        glob: &Glob,
        limit: u32,
    ) -> Result<Vec<JobRow>, StoreError> {
        let mut rest = filter.clone();
        let mut jids = Vec::new();
        while jids.len() < limit as usize {
            let scan = rest.select("jid, function", SCAN_CHUNK);
            let rows: Vec<(String, String)> = scan.all(&self.database).await?;
            let is_last = rows.len() < SCAN_CHUNK as usize;
            rest.before = rows.last().map(|(jid, _)| jid.clone());
            let matching = rows.into_iter().filter(|(_, functions)| any_matches(glob, functions));
            jids.extend(matching.map(|(jid, _)| Param::from(&jid)));
            if is_last {
                break;
            }
        }
        jids.truncate(limit as usize);
        if jids.is_empty() {
            return Ok(Vec::new());
        }
        let select = sql("SELECT * FROM jobs WHERE jid IN").then_rows([jids]);
        select.then(" ORDER BY jid DESC").all(&self.database).await
    }
}
