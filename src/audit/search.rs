//! Whether a record concerns a minion, an argument or an API key. No column says so; the record
//! itself does.

use serde::Deserialize;
use serde_json::Value;

use crate::python::Glob;
use crate::store::AuditFilter;

#[derive(Deserialize)]
struct Parties {
    api_key: Option<String>,
    kind: Option<String>,
    function: Option<String>,
    args: Option<Value>,
    kwargs: Option<Value>,
    target: Option<String>,
    target_type: Option<String>,
    minions: Option<Vec<String>>,
}

fn mentions(value: &Value, minion: &str) -> bool {
    match value {
        Value::String(text) => text.split(',').any(|name| name == minion),
        Value::Array(items) => items.iter().any(|item| mentions(item, minion)),
        Value::Object(map) => map.values().any(|item| mentions(item, minion)),
        _ => false,
    }
}

/// Whether `part` is in a text, a number or a keyword of the value, or in a `keyword=value`.
fn holds(value: &Value, part: &str) -> bool {
    let plain = |value: &Value| match value {
        Value::String(text) => text.clone(),
        Value::Array(_) | Value::Object(_) => String::new(),
        other => other.to_string(),
    };
    match value {
        Value::Array(items) => items.iter().any(|item| holds(item, part)),
        Value::Object(map) => map.iter().any(|(name, item)| {
            format!("{name}={}", plain(item)).contains(part) || holds(item, part)
        }),
        single => plain(single).contains(part),
    }
}

impl Parties {
    fn has_argument(&self, part: &str) -> bool {
        self.args.iter().chain(&self.kwargs).any(|given| holds(given, part))
    }

    fn has_minion(&self, minion: &str) -> bool {
        if self.minions.iter().flatten().any(|reached| reached == minion) {
            return true;
        }
        // A refused call has no list of minions, and a list may name one that has no key.
        match (self.target_type.as_deref(), &self.target) {
            (Some("glob"), Some(glob)) if self.minions.is_none() => Glob::new(glob).matches(minion),
            (Some("glob" | "list"), Some(names)) => names.split(',').any(|name| name == minion),
            _ => {
                self.kind.as_deref() == Some("wheel")
                    && self.function.as_ref().is_some_and(|name| name.starts_with("key."))
                    && self.args.iter().chain(&self.kwargs).any(|given| mentions(given, minion))
            }
        }
    }
}

/// Whether the record passes those parts of the filter that the store leaves to its caller.
pub(super) fn concerns(record: &str, filter: &AuditFilter) -> bool {
    let [minion, argument, api_key] =
        [&filter.minion, &filter.argument, &filter.api_key].map(Option::as_deref);
    minion.or(argument).or(api_key).is_none()
        || serde_json::from_str::<Parties>(record).is_ok_and(|parties| {
            minion.is_none_or(|minion| parties.has_minion(minion))
                && argument.is_none_or(|part| parties.has_argument(part))
                && api_key.is_none_or(|id| parties.api_key.as_deref() == Some(id))
        })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::model::{Arguments, MinionCall, Work};
    use crate::testing::{Site, command};

    #[tokio::test(start_paused = true)]
    async fn a_call_is_found_by_a_part_of_an_argument_but_not_of_a_secret() {
        let site = Site::start().await;
        let keywords = json!({"timeout": 30, "password": "hunter2"});
        let arguments = Arguments::from_fun_args(&[r#"rm "/srv/a b""#.into(), keywords]);
        let work = Work::one("cmd.run", arguments.into_wire());
        site.run(MinionCall { work, ..command("web1", "a") }).await;
        for (part, count) in [
            (r#""/srv/a"#, 1),
            ("timeout=30", 1),
            ("=30", 1),
            ("timeout=31", 0),
            ("web1", 0),
            ("hunter", 0),
        ] {
            let filter = AuditFilter { argument: Some(part.into()), ..AuditFilter::default() };
            let found = site.gateway.audit.list(&filter, (None, None), None, 9).await.unwrap();
            assert_eq!(found.items.len(), count, "{part}");
        }
    }
}
