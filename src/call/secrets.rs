//! Takes credentials and generated keys out of what the gateway fires, streams and stores.

use serde_json::Value;

use super::Family;

pub(crate) const MASK: &str = "<redacted>";
const CREDENTIAL_FIELDS: [&str; 2] = ["token", "password"];
const OPEN_LOGIN_FIELDS: [&str; 3] = ["username", "eauth", "token_expire"];
const CREDENTIAL_HEADERS: [&str; 4] =
    ["x-auth-token", "authorization", "proxy-authorization", "cookie"];

/// Whether the function's value is a secret meant for its caller alone.
pub(crate) fn returns_secret(family: Family, function: &str) -> bool {
    match family {
        Family::Runner => function == "auth.mk_token",
        Family::Wheel => function.starts_with("key.gen"),
    }
}

pub(crate) fn is_credential_header(name: &str) -> bool {
    CREDENTIAL_HEADERS.iter().any(|header| header.eq_ignore_ascii_case(name))
}

/// Drops the gateway's own section from a copy of the master's config.
pub(crate) fn drop_own_settings(config: &mut Value) {
    if let Some(config) = config.as_object_mut() {
        config.shift_remove("saltgate");
    }
}

/// Cleans the record of a runner or wheel call: the data of its events, and its stored return.
pub(crate) fn clean_function_record(record: &mut Value) {
    let name = record["fun"].as_str().unwrap_or_default().to_owned();
    let Some((family, function)) = Family::split(&name) else { return };
    if let Some(value) = record.get_mut("return") {
        if returns_secret(family, function) {
            *value = MASK.into();
        } else if function == "config.values" {
            drop_own_settings(value);
            // The password of that back end's users.
            mask(value, &["sharedsecret"]);
        }
    }
    if function.starts_with("auth.") {
        let arguments = record.get_mut("fun_args").and_then(Value::as_array_mut);
        for argument in arguments.into_iter().flatten() {
            match argument {
                // Each back end has fields of its own, such as `sharedsecret`.
                Value::Object(fields) => (fields.iter_mut())
                    .filter(|(name, _)| !OPEN_LOGIN_FIELDS.contains(&name.as_str()))
                    .for_each(|(_, value)| *value = MASK.into()),
                _ => *argument = MASK.into(),
            }
        }
    }
}

/// Cleans an event, whoever fired it. Minions' returns and hook bodies are left as they are.
pub(crate) fn clean_event(mut tag: &str, data: &mut Value) {
    // Each syndic puts its name before the tags that it relays.
    while let Some((_, relayed)) = tag.strip_prefix("syndic/").and_then(|rest| rest.split_once('/'))
    {
        tag = relayed;
    }
    if tag.starts_with("salt/run/") || tag.starts_with("salt/wheel/") {
        clean_function_record(data);
    } else if tag.starts_with("salt/netapi/hook") {
        if let Some(headers) = data.get_mut("headers").and_then(Value::as_object_mut) {
            headers.retain(|name, _| !is_credential_header(name));
        }
    } else if tag.starts_with("salt/job/") && !tag.contains("/ret/") {
        // A refused publish is fired whole, with the token or the root key that it carried.
        mask(data, &["key", "token", "password"]);
        if let Some(kwargs) = data.get_mut("kwargs") {
            mask(kwargs, &CREDENTIAL_FIELDS);
        }
    }
}

fn mask(map: &mut Value, fields: &[&str]) {
    for field in fields {
        if let Some(value) = map.get_mut(field) {
            *value = MASK.into();
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::clean_event;

    #[test]
    fn no_credential_stays_in_an_event() {
        for (tag, mut data) in [
            ("salt/job/1/error", json!({"key": "SECRET", "kwargs": {"token": "SECRET"}})),
            (
                "salt/wheel/1/ret",
                json!({"fun": "wheel.key.gen_accept", "return": {"priv": "SECRET"}}),
            ),
            (
                "salt/wheel/1/ret",
                json!({"fun": "wheel.config.values", "return": {"saltgate": "SECRET", "sharedsecret": "SECRET"}}),
            ),
            (
                "salt/run/1/new",
                json!({"fun": "runner.auth.mk_token", "fun_args": [{"password": "SECRET", "sharedsecret": "SECRET"}]}),
            ),
            (
                "syndic/a/syndic/b/salt/wheel/1/ret",
                json!({"fun": "wheel.key.gen", "return": "SECRET"}),
            ),
            ("salt/run/1/new", json!({"fun": "runner.auth.del_token", "fun_args": ["SECRET"]})),
            (
                "salt/netapi/hook/a",
                json!({"headers": {"X-Auth-Token": "SECRET", "Cookie": "SECRET"}}),
            ),
        ] {
            clean_event(tag, &mut data);
            assert!(!data.to_string().contains("SECRET"), "{data}");
        }
    }

    #[test]
    fn returns_and_hook_bodies_are_not_altered() {
        for tag in ["salt/job/1/ret/web1", "salt/netapi/hook/a"] {
            let original =
                json!({"token": "t", "return": {"token": "t"}, "post": {"password": "p"}});
            let mut data = original.clone();
            clean_event(tag, &mut data);
            assert_eq!(data, original);
        }
    }
}
