//! Takes what looks like a secret out of a call's arguments.

use std::borrow::Cow;
use std::sync::LazyLock;

use fancy_regex::Regex;
use serde_json::Value;

use crate::call::secrets::MASK;
use crate::call::{Glob, Map};
use crate::config::AuditSettings;

const LONGEST_TEXT: usize = 4096;

static FIELDS: LazyLock<[Glob; 12]> = LazyLock::new(|| {
    [
        "*pass*",
        "*pwd*",
        "*secret*",
        "*token*",
        "*credential*",
        "*api?key*",
        "*apikey*",
        "*access?key*",
        "*priv*",
        "authorization",
        "pillar",
        "stdin",
    ]
    .map(Glob::new)
});

/// These take a secret by position.
static FUNCTIONS: LazyLock<[Glob; 14]> = LazyLock::new(|| {
    [
        "*password*",
        "*passwd*",
        "*.*chpass*",
        "*.user_create",
        "*.create_user",
        "*.add_user",
        "*.useradd",
        "auth.*",
        "sdb.set",
        "vault.write*",
        "vault.patch*",
        "nacl.*",
        "gpg.*",
        "pillar_roots.write",
    ]
    .map(Glob::new)
});

/// The first group of each is kept, and the rest of the match is masked.
static PATTERNS: LazyLock<[Regex; 5]> = LazyLock::new(|| {
    [
        r"(?s)()-----BEGIN [A-Z ]*PRIVATE KEY-----.*",
        r"()(?:sgk_[0-9a-f_]+|eyJ[\w-]+\.[\w-]+\.[\w-]*)",
        r"(://[^/\s:@]*:)[^/\s]+(?=@)",
        r"(?i)(\b(?:bearer|basic) )[\w.~+/=-]{8,}",
        r#"(?i)(--[\w-]*(?:pass|secret|token)[\w-]* +)(?:"[^"]*"|'[^']*'|\S+)"#,
    ]
    .map(|pattern| Regex::new(pattern).expect("the pattern is sound"))
});

/// `name=value` or `name: value` inside a text, such as a command line or YAML.
static ASSIGNMENT: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r#"([\w.-]+)["']?(?:=|: +|:["'])"#).expect("the pattern is sound"));

pub(super) struct Masker<'a>(pub &'a AuditSettings);

impl Masker<'_> {
    /// `functions` are joined by commas.
    pub fn arguments(
        &self,
        functions: &str,
        args: Option<&mut Vec<Value>>,
        kwargs: Option<&mut Map>,
    ) {
        // A runner such as `salt.execute` names the function that it calls among its arguments.
        let given = args.iter().flat_map(|args| args.iter());
        let given = given.chain(kwargs.iter().filter_map(|kwargs| kwargs.get("fun")));
        let inner = given.filter_map(Value::as_str).filter(|name| {
            name.split('.').count() == 2
                && name.chars().all(|c| c.is_ascii_alphanumeric() || "._".contains(c))
        });
        let masks_all = functions.split(',').chain(inner).any(|name| {
            let name = name.to_lowercase();
            FUNCTIONS.iter().chain(&self.0.mask_functions).any(|glob| glob.matches(&name))
        });
        let named = kwargs.into_iter().flatten().map(|(name, value)| (name.as_str(), value));
        for (name, value) in args.into_iter().flatten().map(|value| ("", value)).chain(named) {
            self.value(masks_all || self.is_secret(name), value);
        }
    }

    fn is_secret(&self, name: &str) -> bool {
        let name = name.to_lowercase();
        !name.is_empty() && FIELDS.iter().chain(&self.0.mask_fields).any(|glob| glob.matches(&name))
    }

    fn value(&self, is_secret: bool, value: &mut Value) {
        match value {
            _ if is_secret => *value = MASK.into(),
            Value::String(text) => *text = self.text(text, LONGEST_TEXT),
            Value::Array(items) => items.iter_mut().for_each(|item| self.value(false, item)),
            Value::Object(map) => {
                map.iter_mut().for_each(|(name, value)| self.value(self.is_secret(name), value))
            }
            _ => {}
        }
    }

    /// Masks, then cuts to about `longest` bytes. A pattern that gives up masks the whole text.
    pub fn text(&self, text: &str, longest: usize) -> String {
        // Well past the cut, so that a secret which straddles it is still seen whole.
        let mut masked = text[..text.floor_char_boundary(longest + LONGEST_TEXT)].to_owned();
        let keeping_start = format!("${{1}}{MASK}");
        let built_in = PATTERNS.iter().map(|regex| (regex, keeping_start.as_str()));
        for (regex, with) in built_in.chain(self.0.mask_patterns.iter().map(|regex| (regex, MASK)))
        {
            masked = regex.try_replacen(&masked, 0, with).map_or(MASK.into(), Cow::into_owned);
        }
        // Only a shell or a parser could tell where the value ends, so the rest of the text goes.
        let secret_from = ASSIGNMENT.captures_iter(&masked).find_map(|found| match found {
            Ok(found) => {
                self.is_secret(found.get(1)?.as_str()).then(|| found.get(0).map(|all| all.end()))?
            }
            Err(_) => Some(0),
        });
        if let Some(start) = secret_from {
            masked.replace_range(start.., MASK);
        }
        if masked.len() > longest || text.len() > longest + LONGEST_TEXT {
            masked.truncate(masked.floor_char_boundary(longest));
            masked.push_str(&format!("… ({} bytes)", text.len()));
        }
        masked
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::Masker;
    use crate::config::tests::config_with;

    fn masked(function: &str, args: Value, kwargs: Value) -> String {
        let site = json!({"audit_mask_fields": ["PIN"], "audit_mask_functions": ["site.*"], "audit_mask_patterns": ["S[A-Z]+T-\\d"]});
        let config = config_with(&json!({"saltgate": site}));
        let (mut args, mut kwargs) = (args.as_array().cloned(), kwargs.as_object().cloned());
        Masker(&config.own.audit).arguments(function, args.as_mut(), kwargs.as_mut());
        json!([args, kwargs]).to_string()
    }

    #[test]
    fn secrets_are_masked_wherever_they_stand() {
        for (function, args, kwargs) in [
            ("a.b", json!([]), json!({"DB_Password": "SECRET"})),
            ("a.b", json!([[{"deep": {"api_key": ["SECRET"]}}]]), json!({})),
            ("state.apply", json!(["pillar={a: b, c: SECRET}"]), json!({})),
            ("cmd.run", json!(["mysql --password='a SECRET' db"]), json!({})),
            ("cmd.run", json!(["login --token SECRET"]), json!({})),
            ("cmd.run", json!(["curl https://ann:SECRET@host/"]), json!({})),
            ("cmd.run", json!([r#"curl -d '{"token":"SECRET"}'"#]), json!({})),
            ("file.write", json!(["/k", "-----BEGIN RSA PRIVATE KEY-----\nSECRET"]), json!({})),
            ("test.ping,shadow.set_password", json!([[], ["ann", "SECRET"]]), json!({})),
            ("salt.execute", json!(["*", "shadow.set_password", ["ann", "SECRET"]]), json!({})),
            ("a.b", json!(["pin=SECRET"]), json!({"pin": "SECRET"})),
            ("site.unlock", json!(["SECRET"]), json!({"a": "SECRET"})),
            ("a.b", json!(["with SECRET-1 in it"]), json!({})),
        ] {
            let shown = masked(function, args, kwargs);
            assert!(!shown.contains("SECRET") && shown.contains("<redacted>"), "{shown}");
        }
    }

    #[test]
    fn the_rest_stays_readable() {
        let (args, kwargs) = (json!(["cat /etc/passwd", "test=True", 3]), json!({"cwd": "/srv"}));
        assert_eq!(
            masked("cmd.run", args.clone(), kwargs.clone()),
            json!([args, kwargs]).to_string()
        );
        assert!(
            masked("a.b", json!(["é".repeat(50_000)]), json!({})).contains("é… (100000 bytes)")
        );
    }
}
