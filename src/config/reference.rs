//! The reference of the `saltgate:` section, from which `docs/settings.md` is generated.

/// A key, its default, and its meaning.
pub(super) type Setting = (&'static str, &'static str, &'static str);

#[rustfmt::skip]
pub(super) const OWN: &[Setting] = &[
    ("state_dir", "`<root_dir>/var/lib/saltgate`", "The folder for the SQLite database and the event journal. saltgate makes it accessible only to its owner"),
    ("database", "SQLite", "A `postgres://` address, for gateways that share their state. It may name several servers"),
    ("database_file", "", "A file that holds the `database` address"),
    ("master_name", "the master's `id`", "This master's name, when the gateways of [several masters](masters.md) share a database"),
    ("history_seconds", "2592000 (30 days)", "How long jobs and rollouts are kept, not counting downtime"),
    ("history_megabytes", "2048", "Past this size, old state runs lose their unchanged states, and then [jobs are deleted early](outcomes.md#when-space-is-short)"),
    ("changes_megabytes", "1024", "Past this size, the [changes that state runs made](status.md#what-is-kept) are deleted before `history_seconds` has passed"),
    ("stale_after_seconds", "from how often each minion runs a highstate", "A minion is [stale](status.md#stale-minions) after this long without a highstate, not counting downtime. With 0, no minion becomes stale"),
    ("journal_seconds", "86400 (a day)", "How long events stay in the journal, so that an event stream can resume from them, not counting downtime"),
    ("journal_megabytes", "512", "Past this size, the journal's oldest events are deleted"),
    ("event_visibility", "`by_right`", "`by_right` shows users only the events that their rights allow. `all` shows every event to every user"),
    ("event_tags", "", "Globs for additional event tags that users may see, laid out like `external_auth`"),
    ("record_reads", "`false`", "With `true`, read-only calls that saltgate answers itself (native calls) also fire events and are stored in Salt's job cache"),
    ("python", "detected", "The path of Salt's Python interpreter. By default saltgate tries that of the running master, then that of `salt-master` on `PATH`, then the one in `/opt/saltstack/salt`"),
    ("python_runners", "`worker`", "Where runners that need Python run: `worker` uses saltgate's Python workers, and `master` sends them to the master, which forks a process for each"),
    ("max_workers", "12", "How many Python calls may run at once, from 1 to 256. One user may use at most three quarters of them"),
    ("worker_time_limit", "", "Seconds after which a Python call is killed"),
    ("oidc", "", "Identity providers for single sign-on. Each provider's name here is also its `eauth` name; see below"),
    ("account_pam_service", "`auth.pam.service`", "The PAM service that checks the account of an API key's or a rollout's owner"),
    ("webhooks", "", "Hook paths that need a signature, such as `deploy` for `/hook/deploy` and all below it; see below"),
    ("notify", "", "Destinations for [notifications](notifications.md), each under a name; see below"),
    ("tasks", "", "[Tasks](tasks.md), each under its name; see below"),
    ("public_url", "from `redirect_url`, else the first port", "The address by which browsers reach the gateway, for the links in notifications"),
    ("cors_origins", "", "Origins that may call the API from a browser, with cookies. `*` allows any origin, without cookies"),
    ("trusted_proxies", "", "Addresses and networks whose `X-Forwarded-For` and `X-Forwarded-Proto` headers are trusted"),
    ("read_timeout", "10", "Seconds that a client has to send a request's headers, and then as long again for the body"),
    ("user_requests_per_minute", "no limit", "The rate limit for each user, including their API keys. Requests over it get 429"),
    ("address_requests_per_minute", "no limit", "The rate limit for each client address, or each IPv6 /64. Requests over it get 429"),
    ("request_burst", "10 seconds' worth", "How many requests may come at once under either rate limit"),
    ("max_requests_in_flight", "4096", "How many requests may be in progress at once, not counting open streams. Requests over the limit get 503. One user may use three quarters of the limit, and then gets 429"),
    ("audit_file", "", "A file to which each audit record is also written, as a line of JSON"),
    ("audit_reads", "`true`", "`false` leaves read-only calls and requests out of the audit trail"),
    ("audit_seconds", "31536000 (365 days)", "How long audit records are kept, not counting downtime"),
    ("audit_mask_fields", "", "Additional globs for the names of arguments and map keys whose values are masked. All three `audit_mask_` settings also apply to the job history and the event journal"),
    ("audit_mask_functions", "", "Additional globs for functions whose arguments are all masked"),
    ("audit_mask_patterns", "", "Regular expressions whose matches are masked in any text"),
    ("secret_functions", "", "Additional globs for functions whose returns are [secret](security.md#what-is-kept)"),
    ("metrics_access", "`admins`", "Who may read `/metrics`: `admins` (full rights, or the rule `@metrics`), `users` or `anyone`"),
    ("log_format", "`text`", "`json` writes one JSON object per line"),
];

#[rustfmt::skip]
pub(super) const ISSUER: &[Setting] = &[
    ("issuer", "required", "The provider's URL, exactly as in its tokens' `iss`. It must be `https`, unless it is on loopback"),
    ("audience", "", "The audience, or list of audiences, for which bearer tokens are accepted. Without this setting, the provider's bearer tokens are refused"),
    ("client_id", "", "saltgate's client id at the provider. Setting it turns on login from a browser"),
    ("client_secret", "", "saltgate's client secret at the provider. Leave it out for a public client"),
    ("client_secret_file", "", "A file that holds the client secret"),
    ("redirect_url", "required with `client_id`", "`/api/v1/oidc/<name>/callback`, at the address by which browsers reach the gateway"),
    ("scopes", "`[openid, profile]`, and `email` if that is the `user_claim`", "The scopes that a browser login requests"),
    ("offline_access", "`true`", "Also requests the `offline_access` scope if the provider offers it, so that API keys keep working after the user's session at the provider ends"),
    ("recheck_seconds", "300", "How often saltgate asks the provider to confirm a user whose session or API key is in use"),
    ("session_grace_seconds", "3600", "How long a session keeps working while the provider is unavailable"),
    ("api_key_grace_seconds", "2592000 (30 days)", "How long an API key keeps working while the provider is unavailable"),
    ("label", "the name", "The text on the console's login button for this provider"),
    ("user_claim", "`sub`", "The claim that is the user's name. Choose one that users cannot edit. `email` counts only if it is verified"),
    ("groups_claim", "`groups`", "The claim, or list of claims, whose values are groups. Write `a.b` for the claim `b` nested in `a`"),
    ("ca_file", "the system's", "A PEM file of CA certificates for verifying the provider"),
];

#[rustfmt::skip]
pub(super) const WEBHOOK: &[Setting] = &[
    ("secret", "required", "The secret, exactly as entered at the sender. For a signing token, include its `whsec_` prefix"),
    ("secret_file", "", "A file that holds the secret"),
    ("scheme", "either", "`github` (`X-Hub-Signature-256`) or `gitlab` (`webhook-signature` or `X-Gitlab-Token`)"),
];

#[rustfmt::skip]
pub(super) const DESTINATION: &[Setting] = &[
    ("url", "required", "Where messages are posted. It is kept secret, and must be `https` unless it is on loopback"),
    ("url_file", "", "A file that holds the URL"),
    ("secret", "not signed", "`whsec_` and the base64 of at least 16 random bytes. Messages are signed with it as Standard Webhooks describes"),
    ("secret_file", "", "A file that holds the secret"),
    ("format", "`json`", "`slack` for an incoming webhook of Slack"),
    ("events", "all", "A list of `minion.failed`, `minion.recovered`, `minion.stale`, `job.failed`, `rollout.halted`, `rollout.waiting` and `key.pending`"),
    ("target", "any", "Notifies only about minions that match this compound target. A job counts if it failed on such a minion, and a rollout if it includes one"),
    ("function", "any", "A glob, or a list of them, for the function that ran"),
    ("source", "any", "What started the run: one or a list of `api`, `cli`, `schedule`, `salt-call`, `orchestration` and `other`"),
    ("ca_file", "the system's", "A PEM file of CA certificates for verifying the destination"),
];

#[rustfmt::skip]
pub(super) const TASK: &[Setting] = &[
    ("description", "", "Shown to users who may run the task"),
    ("kind", "`minion`", "`runner` or `wheel` for a function on the master"),
    ("target", "required for `minion`", "The minions to run on, written as in a job. No input can change the target"),
    ("target_type", "`glob` for text, `list` for a list", "The type of `target`, as in a job"),
    ("narrow_target", "`false`", "Lets a caller choose some of the target's minions"),
    ("masters", "the master of the gateway that receives the request", "`all`, or a list of masters' names. A caller may choose some of them"),
    ("function", "required", "One function"),
    ("args", "", "The function's positional arguments. `{$input: NAME}` is replaced by that input's value, at any depth"),
    ("kwargs", "", "The function's keyword arguments. They can use `{$input: NAME}` too"),
    ("inputs", "", "The values that a caller supplies, each under its name; see below"),
    ("rollout", "", "Makes each run a [rollout](rollouts.md); see below"),
];

#[rustfmt::skip]
pub(super) const TASK_ROLLOUT: &[Setting] = &[
    ("batch_size", "", "Minions in each batch: a count, or a percentage such as `25%`. One of `batch_size`, `stages` and `group_by` is required"),
    ("stages", "", "A list of batch sizes, one for each batch in turn. The last size repeats"),
    ("hold_after", "", "A stage's number, or a list of them, after which the rollout waits to be resumed"),
    ("group_by", "", "The name of a grain. All minions in a batch have the same value of it"),
    ("batch_wait_seconds", "0", "The pause after each batch"),
    ("max_failures", "0", "The rollout halts once more minions than this have failed"),
    ("check", "", "A call that each batch must pass; see below"),
];

#[rustfmt::skip]
pub(super) const TASK_CHECK: &[Setting] = &[
    ("function", "required", "One function"),
    ("args", "", "The check's positional arguments. They can use the task's inputs"),
    ("kwargs", "", "The check's keyword arguments. They can use the task's inputs"),
    ("expect", "any return but `false`", "The value that the check must return to pass. It may come from an input that is not secret"),
    ("timeout_seconds", "60", "How long each batch has to pass the check"),
];

#[rustfmt::skip]
pub(super) const TASK_INPUT: &[Setting] = &[
    ("type", "required", "`string`, `integer`, `boolean` or `list`"),
    ("description", "", "Shown beside the input's field in the console"),
    ("default", "", "The value to use if the caller gives none. An input without a default is required"),
    ("secret", "`false`", "With `true`, the input's value is [never stored or shown](tasks.md#secret-inputs)"),
    ("enum", "", "The allowed values. A string needs this or `pattern`"),
    ("pattern", "", "A Python regular expression, which must match the whole string"),
    ("minimum", "", "The smallest value allowed for an integer"),
    ("maximum", "", "The largest value allowed for an integer"),
    ("items", "required for a list", "What each item may be; see below"),
    ("min_items", "1, or 0 if `default` is `[]`", "The minimum number of items in a list"),
    ("max_items", "100", "The maximum number of items in a list, up to 1000"),
];

#[rustfmt::skip]
pub(super) const TASK_INPUT_ITEMS: &[Setting] = &[
    ("type", "`string`", "The type of each item: `string` or `integer`"),
    ("enum", "", "As for an input"),
    ("pattern", "", "As for an input"),
    ("minimum", "", "As for an input"),
    ("maximum", "", "As for an input"),
];

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::reload::AT_RESTART;

    const OPENING: &str = "<!-- Generated from src/config/reference.rs; `SALTGATE_REGENERATE=1 cargo test manual` rewrites it. -->
# Settings

saltgate's own settings are the `saltgate:` section of the master's config, which the master ignores. Nothing in it is required. An unknown setting stops saltgate from starting, and the error suggests the closest known name. [Configuration](configuration.md) has the flags, and the settings shared with Salt.

Each secret can be in a file, named by the setting that ends in `_file`. Only its owner may have access to that file.
";

    fn table(title: &str, settings: &[Setting]) -> String {
        let rows = settings
            .iter()
            .map(|(key, default, meaning)| format!("| `{key}` | {default} | {meaning} |\n"));
        format!(
            "\n## `{title}`\n\n| Setting | Default | Meaning |\n|---|---|---|\n{}",
            rows.collect::<String>()
        )
    }

    #[test]
    fn the_manual_is_current() {
        let fixed = AT_RESTART.iter().flat_map(|(section, keys)| {
            keys.iter().map(move |key| {
                format!("`{}{key}`", section.map(|name| format!("{name}.")).unwrap_or_default())
            })
        });
        let page = [
            OPENING.into(),
            table("saltgate", OWN),
            table("saltgate.oidc.<name>", ISSUER),
            table("saltgate.webhooks.<path>", WEBHOOK),
            table("saltgate.notify.<name>", DESTINATION),
            table("saltgate.tasks.<name>", TASK),
            table("saltgate.tasks.<name>.inputs.<name>", TASK_INPUT),
            table("saltgate.tasks.<name>.inputs.<name>.items", TASK_INPUT_ITEMS),
            table("saltgate.tasks.<name>.rollout", TASK_ROLLOUT),
            table("saltgate.tasks.<name>.rollout.check", TASK_CHECK),
            format!(
                "\n## What needs a restart\n\nSIGHUP applies most changes. Adding or removing `rest_cherrypy` or `rest_tornado` needs a restart, and so does changing any of these settings: {}.\n",
                fixed.collect::<Vec<_>>().join(", ")
            ),
        ]
        .concat();
        let file = concat!(env!("CARGO_MANIFEST_DIR"), "/docs/settings.md");
        if std::env::var_os("SALTGATE_REGENERATE").is_some() {
            std::fs::write(file, &page).unwrap();
        }
        assert!(
            std::fs::read_to_string(file).unwrap() == page,
            "run `SALTGATE_REGENERATE=1 cargo test manual`"
        );
    }
}
