//! Outcomes counted over time.

use super::history::HAS_FUNCTION;
use super::sql::sql;
use super::{JobFilter, Store, StoreError};

impl Store {
    /// Counts results by their outcome and the first `digits` of their jid, which are its time.
    /// The filter's `outcome` does not count.
    pub async fn count_outcomes(
        &self,
        filter: &JobFilter,
        digits: i64,
    ) -> Result<Vec<(String, String, i64)>, StoreError> {
        let mut select = sql(format!(
            "SELECT substr(jid, 1, {digits}), outcome, count(*) FROM results WHERE TRUE"
        ))
        .then_if(" AND jid >= ?", filter.from.as_ref())
        .then_if(" AND jid < ?", filter.before.as_ref())
        .then_if(" AND minion = ?", filter.minion.as_ref());
        if filter.user.is_some() || filter.function.is_some() {
            select = select
                .then(" AND EXISTS (SELECT 1 FROM jobs WHERE jobs.jid = results.jid")
                .then_if(" AND user_name = ?", filter.user.as_ref())
                .then_if(HAS_FUNCTION, filter.function.as_ref())
                .then(")");
        }
        select.then(" GROUP BY 1, 2").all(&self.database).await
    }
}
