//! Finds, reads and merges the master's files in Salt's order.

use std::cell::RefCell;
use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::{fs, io};

use serde_json::Value;

use super::Problem;
use crate::model::{Map, as_list};
use crate::yaml::{self, Document};

const MAX_INCLUDE_DEPTH: usize = 16;
const SECTIONS: [&str; 4] = ["saltgate", "external_auth", "rest_cherrypy", "rest_tornado"];

pub(super) struct Files {
    pub main: PathBuf,
    pub merged: Map,
    /// Where each key was last written.
    pub places: HashMap<Vec<String>, (PathBuf, u64)>,
    /// Sections of ours that a later file has replaced whole.
    pub overridden: Vec<String>,
    /// False if a file was left out, whose settings then seem to be missing.
    pub is_whole: bool,
    pub problems: RefCell<Vec<Problem>>,
    /// A file, which need not exist, and the text to read in its place.
    draft: Option<(PathBuf, String)>,
}

pub(super) fn read(main: &Path, draft: Option<(PathBuf, String)>) -> Files {
    let mut files = Files {
        main: main.into(),
        merged: Map::new(),
        places: HashMap::new(),
        overridden: Vec::new(),
        is_whole: true,
        problems: RefCell::default(),
        draft,
    };
    let mut merged = files.one(main);
    let drop_ins = merged.get("default_include").cloned().unwrap_or("master.d/*.conf".into());
    let includes = merged.get("include").cloned().unwrap_or_default();
    for patterns in [drop_ins, includes] {
        let later = files.included(&patterns, &mut vec![main.into()]);
        for name in SECTIONS
            .into_iter()
            .filter(|name| merged.contains_key(*name) && later.contains_key(*name))
        {
            let file = files.places.get(&vec![name.to_owned()]).map_or(main, |(file, _)| file);
            let loss = match name {
                "external_auth" => lost_rules(&merged[name], &later[name]),
                _ => String::new(),
            };
            files.overridden.push(format!("`{name}` in {} replaces an earlier one whole, as in Salt{loss}; keep all of it in master.d, whose files are merged", file.display()));
        }
        merged.extend(later);
    }
    files.merged = merged;
    files.is_whole = files.problems.get_mut().is_empty();
    files
}

/// A clause that names the users and groups who have a rule only in the earlier `external_auth`.
fn lost_rules(earlier: &Value, later: &Value) -> String {
    let mut losers = Vec::new();
    for (backend, entries) in earlier.as_object().into_iter().flatten() {
        for (name, rules) in entries.as_object().into_iter().flatten() {
            let kept = as_list(&later[backend][name]);
            let is_lost = |rule: &Value| !rule.is_null() && !kept.contains(rule);
            // A name that starts with `^` is a setting of the back end.
            if !name.starts_with('^') && as_list(rules).iter().any(is_lost) {
                losers.push(format!("`{name}` ({backend})"));
            }
        }
    }
    match losers.is_empty() {
        true => String::new(),
        false => format!(", and so drops rules of {}", losers.join(", ")),
    }
}

impl Files {
    fn report(&self, file: &Path, line: Option<u64>, message: impl Into<String>) {
        self.problems.borrow_mut().push(Problem {
            file: file.into(),
            line,
            message: message.into(),
        });
    }

    fn one(&mut self, file: &Path) -> Map {
        let real = |path: &Path| fs::canonicalize(path).unwrap_or(path.into());
        let draft = self.draft.as_ref().filter(|(path, _)| real(path) == real(file));
        let text = match draft.map_or_else(|| fs::read(file), |(_, text)| Ok(text.clone().into())) {
            Ok(bytes) => encoding_rs::UTF_8.decode(&bytes).0.into_owned(),
            Err(error) if error.kind() == io::ErrorKind::NotFound => String::new(),
            Err(error) => {
                self.report(file, None, format!("cannot be read: {error}"));
                String::new()
            }
        };
        match yaml::parse_document(&text) {
            Ok(Document { value: Value::Object(settings), lines }) => {
                self.places
                    .extend(lines.into_iter().map(|(path, line)| (path, (file.into(), line))));
                return settings;
            }
            Ok(Document { value: Value::Null, .. }) => {}
            Ok(_) => self.report(file, Some(1), "must be a map of settings, such as `key: value`"),
            Err(error) => self.report(file, Some(error.line), error.problem),
        }
        Map::new()
    }

    /// The deep merge of all files that `patterns` name. `chain` ends with the including file.
    fn included(&mut self, patterns: &Value, chain: &mut Vec<PathBuf>) -> Map {
        let from = chain.last().cloned().unwrap_or_default();
        let line = self.places.get(&vec!["include".to_owned()]).map(|(_, line)| *line);
        let patterns = if patterns.is_null() { &[] } else { as_list(patterns) };
        let mut merged = Map::new();
        for pattern in patterns.iter().filter(|pattern| *pattern != "") {
            let draft = self.draft.as_ref().map(|(path, _)| path.as_path());
            let Some(matches) = pattern.as_str().and_then(|text| expand(text, &from, draft)) else {
                self.report(&from, line, "`include` must be a path pattern, or a list of them");
                continue;
            };
            for file in matches {
                if chain.contains(&file) || chain.len() > MAX_INCLUDE_DEPTH {
                    self.report(
                        &from,
                        line,
                        "`include` leads back to a file that includes this one",
                    );
                    continue;
                }
                let mut settings = self.one(&file);
                let nested = settings.get("include").cloned().unwrap_or_default();
                chain.push(file);
                settings.extend(self.included(&nested, chain));
                chain.pop();
                merge_deeply(&mut merged, settings);
            }
        }
        merged
    }
}

fn expand(pattern: &str, from: &Path, draft: Option<&Path>) -> Option<Vec<PathBuf>> {
    let (base, rest) = match pattern.strip_prefix("~/") {
        Some(rest) => (std::env::home_dir()?, rest),
        None => (from.parent()?.into(), pattern),
    };
    // To Salt `**` is no more than `*`.
    let full = Path::new(&glob::Pattern::escape(base.to_str()?)).join(rest.replace("**", "*"));
    let options =
        glob::MatchOptions { require_literal_leading_dot: true, ..glob::MatchOptions::new() };
    let mut files: Vec<_> = glob::glob_with(full.to_str()?, options).ok()?.flatten().collect();
    let wanted = glob::Pattern::new(full.to_str()?).ok()?;
    let by_folder = glob::MatchOptions { require_literal_separator: true, ..options };
    let unwritten =
        draft.filter(|path| !path.exists() && wanted.matches_path_with(path, by_folder));
    files.extend(unwritten.map(PathBuf::from));
    files.sort_by(|a, b| a.as_os_str().cmp(b.as_os_str()));
    Some(files)
}

fn merge_deeply(into: &mut Map, from: Map) {
    for (key, value) in from {
        match (into.get_mut(&key), value) {
            (Some(Value::Object(old)), Value::Object(new)) => merge_deeply(old, new),
            (Some(Value::Array(old)), Value::Array(mut new)) => {
                new.retain(|item| !old.contains(item));
                old.extend(new);
            }
            (_, value) => drop(into.insert(key, value)),
        }
    }
}
