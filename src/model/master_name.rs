//! Which master a job or a record belongs to.

use std::fmt;

use serde::{Deserialize, Serialize};

/// The setting `master_name`, or else the master's id. It tells apart the rows of gateways that
/// share one database.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub(crate) struct MasterName(String);

impl MasterName {
    pub fn new(id: &str) -> Self {
        Self(id.into())
    }

    /// For the setting. A name must fit into a URL and a list with commas, and `all` is taken.
    pub fn parse(text: &str) -> Option<Self> {
        let is_plain = text.chars().all(|it| it.is_ascii_alphanumeric() || "._-".contains(it));
        let starts_well = text.starts_with(|it: char| it.is_ascii_alphanumeric());
        (is_plain && starts_well && text.len() <= 100 && text != "all").then(|| Self::new(text))
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for MasterName {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.0)
    }
}
