//! A request's query.

use reqwest::Url;
use serde::Serialize;
use serde_json::{Value, json};

#[derive(Clone, Default)]
pub struct Query(Vec<(&'static str, String)>);

impl Query {
    /// `None` adds nothing, and a list repeats the name.
    pub fn with(mut self, name: &'static str, value: impl Serialize) -> Self {
        let values = match json!(value) {
            Value::Null => Vec::new(),
            Value::Array(items) => items,
            one => vec![one],
        };
        let text = |value: Value| value.as_str().map_or_else(|| value.to_string(), String::from);
        self.0.extend(values.into_iter().map(|value| (name, text(value))));
        self
    }

    /// Queries that together name these minions, each short enough for a proxy's limit of 8 kB.
    pub fn of_minions<'a>(ids: impl IntoIterator<Item = &'a String>) -> Vec<Self> {
        const LONGEST: usize = 6000;
        let mut queries = Vec::<Self>::new();
        let mut length = LONGEST;
        for id in ids {
            let escaped = id.bytes().filter(|it| !it.is_ascii_alphanumeric()).count();
            let added = "&minion=".len() + id.len() + 2 * escaped;
            if length + added > LONGEST {
                queries.push(Self::default());
                length = 0;
            }
            length += added;
            queries.last_mut().into_iter().for_each(|last| last.0.push(("minion", id.clone())));
        }
        queries
    }

    pub(super) fn add_to(&self, url: &mut Url) {
        if !self.0.is_empty() {
            url.query_pairs_mut().extend_pairs(&self.0);
        }
    }
}
