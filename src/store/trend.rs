//! Outcomes counted over time.

use super::{JobFilter, Store, StoreError};

/// An empty parameter is no condition. `replace` tests for a substring in both databases.
const COUNT: &str = "
    SELECT substr(jid, 1, CAST($1 AS INTEGER)), outcome, count(*) FROM results
    WHERE jid >= $2 AND jid < $3 AND ($4 = '' OR minion = $4)
        AND (($5 = '' AND $6 = '') OR EXISTS (
            SELECT 1 FROM jobs WHERE jobs.jid = results.jid AND ($5 = '' OR user_name = $5)
                AND ($6 = '' OR replace(',' || jobs.function || ',', $6, '') <> ',' || jobs.function || ',')))
    GROUP BY 1, 2";

impl Store {
    /// Counts results by their outcome and the first `digits` of their jid, which are its time.
    /// The filter needs both of its ends, and its `outcome` does not count.
    pub async fn count_outcomes(
        &self,
        filter: &JobFilter,
        digits: i64,
    ) -> Result<Vec<(String, String, i64)>, StoreError> {
        let function = filter.function.as_ref().map(|name| format!(",{name},"));
        let texts = [&filter.from, &filter.before, &filter.minion, &filter.user, &function];
        let mut select = sqlx::query_as(COUNT).bind(digits);
        for text in texts {
            select = select.bind(text.clone().unwrap_or_default());
        }
        Ok(select.fetch_all(&self.database.readers).await?)
    }
}
