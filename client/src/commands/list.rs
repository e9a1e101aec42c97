//! Reads a list, page by page.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::Context;
use crate::exit::{Exit, Result};
use crate::gateway::Query;

const LARGEST_PAGE: usize = 1000;

/// What every list of the API has.
#[derive(Serialize, Deserialize)]
pub struct List<T> {
    pub items: Vec<T>,
    #[serde(skip_serializing)]
    next_cursor: Option<String>,
    #[serde(default)]
    warnings: Vec<String>,
}

impl<T: DeserializeOwned + Serialize> List<T> {
    /// Without `limit`, to its end.
    pub async fn read(
        context: &Context<'_>,
        path: &[&str],
        query: &Query,
        limit: Option<u32>,
    ) -> Result<Self> {
        let limit = limit.map_or(usize::MAX, |limit| limit as usize);
        let mut list = Self { items: Vec::new(), next_cursor: None, warnings: Vec::new() };
        loop {
            let size = (limit - list.items.len()).min(LARGEST_PAGE);
            let query = query.clone().with("limit", size).with("cursor", &list.next_cursor);
            let page: Self = context.gateway.get(path, &query).await?;
            list.items.extend(page.items);
            list.next_cursor = page.next_cursor;
            for warning in page.warnings {
                if !list.warnings.contains(&warning) {
                    context.out.warn(&warning);
                    list.warnings.push(warning);
                }
            }
            if list.next_cursor.is_none() || list.items.len() >= limit {
                return Ok(list);
            }
        }
    }

    /// As JSON, or else by `for_people`.
    pub fn print(self, context: &Context<'_>, for_people: impl FnOnce(Vec<T>)) -> Exit {
        let exit = self.exit();
        if context.out.is_json {
            context.out.json(&self);
        } else {
            for_people(self.items);
        }
        if self.next_cursor.is_some() {
            context.out.note("There may be more; --limit shows them.");
        }
        exit
    }

    /// A list has warnings where a master's part of it is old or missing.
    pub fn exit(&self) -> Exit {
        if self.warnings.is_empty() { Exit::Ok } else { Exit::Unfinished }
    }
}
