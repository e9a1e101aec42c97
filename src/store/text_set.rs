//! Any number of texts as one value of a statement, whose own text then never changes.

use std::collections::BTreeMap;

use super::sql::Sql;

/// A table of the texts, in its column `key`.
const TABLE: &str = " json_each(json(?))";

impl Sql {
    /// Adds a table that has each of the texts once, in its column `key`.
    pub fn then_table(self, texts: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        // A JSON object, since that is what `json_each` takes in both databases. NUL is replaced as
        // in any other text.
        let keys = texts.into_iter().map(|text| (text.as_ref().replace('\0', "\u{2400}"), 0));
        let object = serde_json::json!(keys.collect::<BTreeMap<_, u8>>()).to_string();
        self.then_if(TABLE, Some(&object))
    }

    /// Adds `IN (…)`, for the column by whose index the rows are to be found. No other condition
    /// should be as narrow: PostgreSQL would test each of its rows against each text in turn.
    pub fn then_in(self, texts: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        self.then(" IN (SELECT key FROM").then_table(texts).then(")")
    }

    /// Adds a condition on rows that are found in another way. `IS TRUE` makes both databases look
    /// each value up in the set, where they might otherwise search by the set or join it.
    pub fn then_is_among(
        self,
        value: &str,
        texts: impl IntoIterator<Item = impl AsRef<str>>,
    ) -> Self {
        self.then(" (").then(value).then_in(texts).then(") IS TRUE")
    }
}
