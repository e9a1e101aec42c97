//! The stored jobs: writing them, importing them from Salt's job cache, and reading them.

mod classify;
pub(super) mod import;
mod listing;
pub(super) mod queries;
pub(super) mod reader;
pub(super) mod record;
pub(super) mod results;
pub(super) mod secrets;
#[cfg(test)]
mod source_tests;
#[cfg(test)]
mod tests;
pub(super) mod trend;
pub(super) mod views;
