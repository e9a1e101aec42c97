//! What Python does with values and patterns, as far as Salt relies on it.

mod pattern;
mod regex_limits;
mod values;

pub(crate) use pattern::{Glob, PyRegex, TooManySteps};
pub(crate) use values::*;
