//! The reference of the `saltgate:` section, from which `docs/settings.md` is generated.

/// A key, its default, and its meaning.
pub(super) type Setting = (&'static str, &'static str, &'static str);

#[rustfmt::skip]
pub(super) const OWN: &[Setting] = &[
    ("state_dir", "`<root_dir>/var/lib/saltgate`", "The SQLite database and the event journal. It is made owner-only"),
    ("database", "SQLite", "A `postgres://` address, for gateways that share their state. It may name several servers"),
    ("database_file", "", "A file that holds that address"),
    ("master_name", "the master's `id`", "What this master is called among [several](masters.md) whose gateways share a database"),
    ("history_seconds", "2592000 (30 days)", "How long jobs and rollouts are kept, not counting downtime"),
    ("history_megabytes", "2048", "Past this size, old runs are thinned, and then [jobs go early](outcomes.md#when-space-is-short)"),
    ("changes_megabytes", "1024", "Past this size, the [changes that state runs made](status.md#what-is-kept) go before `history_seconds`"),
    ("stale_after_seconds", "by each minion's rhythm", "A minion is [stale](status.md#stale-minions) after this long without a highstate, not counting downtime. 0 makes nobody stale"),
    ("journal_seconds", "86400 (a day)", "How far back a stream can resume, not counting downtime"),
    ("journal_megabytes", "512", "Past this size, the oldest events go"),
    ("event_visibility", "`by_right`", "`all` shows every event to every user"),
    ("event_tags", "", "Further tag globs that users may see, laid out like `external_auth`"),
    ("record_reads", "`false`", "Native calls that only read also fire events and enter the job cache"),
    ("python", "found", "Salt's Python. It is looked for in the running master, behind `salt-master` on `PATH`, then in `/opt/saltstack/salt`"),
    ("python_runners", "`worker`", "`master` leaves runners that need Python to the master, which forks for each"),
    ("max_workers", "12", "Python calls at once, from 1 to 256. One user gets three quarters"),
    ("worker_time_limit", "", "Seconds after which a Python call is killed"),
    ("oidc", "", "Identity providers, each under the eauth name that it gets; see below"),
    ("account_pam_service", "`auth.pam.service`", "The PAM service that checks the account of an API key's or a rollout's owner"),
    ("webhooks", "", "Hook paths that need a signature, such as `deploy` for `/hook/deploy` and all below it; see below"),
    ("notify", "", "Destinations for [notifications](notifications.md), each under a name; see below"),
    ("tasks", "", "[Tasks](tasks.md), each under its name; see below"),
    ("public_url", "from `redirect_url`, else the first port", "The address by which browsers reach the gateway, for the links in notifications"),
    ("cors_origins", "", "Origins that may call from a browser, with cookies. `*` allows any, without cookies"),
    ("trusted_proxies", "", "Addresses and networks whose `X-Forwarded-For` and `X-Forwarded-Proto` are believed"),
    ("read_timeout", "10", "Seconds for a request's headers, and again for its body"),
    ("user_requests_per_minute", "no limit", "For each user, with their API keys. Past it: 429"),
    ("address_requests_per_minute", "no limit", "For each address, or IPv6 /64. Past it: 429"),
    ("request_burst", "10 seconds' worth", "How many requests may come at once under either limit"),
    ("max_requests_in_flight", "4096", "Requests that have no answer yet; open streams do not count. Past it: 503. One user gets three quarters, and then 429"),
    ("audit_file", "", "A file that gets each audit record too, as a line of JSON"),
    ("audit_reads", "`true`", "`false` leaves calls and requests that only read out of the audit trail"),
    ("audit_seconds", "31536000 (365 days)", "How long audit records are kept, not counting downtime"),
    ("audit_mask_fields", "", "Further globs for the names of arguments and map keys whose values are masked. Like the next two, it applies to the history and the journal too"),
    ("audit_mask_functions", "", "Further globs for functions of which all arguments are masked"),
    ("audit_mask_patterns", "", "Regular expressions whose matches are masked in any text"),
    ("secret_functions", "", "Further globs for functions whose returns are [secret](security.md#what-is-kept)"),
    ("metrics_access", "`admins`", "Who may read `/metrics`: `admins` (full rights, or the rule `@metrics`), `users` or `anyone`"),
    ("log_format", "`text`", "`json` writes one object a line"),
];

#[rustfmt::skip]
pub(super) const ISSUER: &[Setting] = &[
    ("issuer", "required", "The provider's URL, exactly as in its tokens' `iss`. It must be `https`, unless it is on loopback"),
    ("audience", "", "Bearer tokens for this audience, or one of this list, are accepted. Without it, none are"),
    ("client_id", "", "Turns on login from a browser"),
    ("client_secret", "", "Left out for a public client"),
    ("client_secret_file", "", "A file that holds it"),
    ("redirect_url", "required with `client_id`", "`/api/v1/oidc/<name>/callback`, at the address by which browsers reach the gateway"),
    ("scopes", "`[openid, profile]`, and `email` if that is the `user_claim`", "What a browser's login asks for"),
    ("offline_access", "`true`", "Also asks for that scope where the provider offers it, so that API keys outlast the user's session there"),
    ("recheck_seconds", "300", "How soon the provider is asked again about a user whose session or API key is in use"),
    ("session_grace_seconds", "3600", "How long a session goes on while the provider cannot be asked"),
    ("api_key_grace_seconds", "2592000 (30 days)", "The same for an API key"),
    ("label", "the name", "Shown on the console's button"),
    ("user_claim", "`sub`", "The claim that is the user's name. Choose one that users cannot edit. `email` counts only if it is verified"),
    ("groups_claim", "`groups`", "The claim, or list of claims, whose values are groups. `a.b` reaches into a map"),
    ("ca_file", "the system's", "PEM certificates by which to trust the provider"),
];

#[rustfmt::skip]
pub(super) const WEBHOOK: &[Setting] = &[
    ("secret", "required", "As entered at the sender; a signing token with its `whsec_`"),
    ("secret_file", "", "A file that holds it"),
    ("scheme", "either", "`github` (`X-Hub-Signature-256`) or `gitlab` (`webhook-signature` or `X-Gitlab-Token`)"),
];

#[rustfmt::skip]
pub(super) const DESTINATION: &[Setting] = &[
    ("url", "required", "Where messages are posted. It is kept secret, and must be `https` unless it is on loopback"),
    ("url_file", "", "A file that holds it"),
    ("secret", "not signed", "`whsec_` and the base64 of at least 16 random bytes. Messages are signed with it as Standard Webhooks describes"),
    ("secret_file", "", "A file that holds it"),
    ("format", "`json`", "`slack` for an incoming webhook of Slack"),
    ("events", "all", "A list of `minion.failed`, `minion.recovered`, `minion.stale`, `job.failed`, `rollout.halted`, `rollout.waiting` and `key.pending`"),
    ("target", "any", "A compound target, which the minion must match. For a job, one on which it failed; for a rollout, one of its minions"),
    ("function", "any", "A glob, or a list of them, for the function that ran"),
    ("source", "any", "What started the run: one or a list of `api`, `cli`, `schedule`, `salt-call`, `orchestration` and `other`"),
    ("ca_file", "the system's", "PEM certificates by which to trust the destination"),
];

#[rustfmt::skip]
pub(super) const TASK: &[Setting] = &[
    ("description", "", "Shown to those who may run it"),
    ("kind", "`minion`", "`runner` or `wheel` for a function on the master"),
    ("target", "required for `minion`", "As in a job. No input can change it"),
    ("target_type", "`glob` for text, `list` for a list", "As in a job"),
    ("narrow_target", "`false`", "Lets a caller choose some of the target's minions"),
    ("masters", "the master of the gateway that is asked", "`all`, or a list of masters' names. A caller may choose some of them"),
    ("function", "required", "One function"),
    ("args", "", "Its positional arguments. `{$input: NAME}` stands for an input, at any depth"),
    ("kwargs", "", "Its keyword arguments, likewise"),
    ("inputs", "", "What a caller gives, each under its name; see below"),
    ("rollout", "", "Makes each run a [rollout](rollouts.md); see below"),
];

#[rustfmt::skip]
pub(super) const TASK_ROLLOUT: &[Setting] = &[
    ("batch_size", "", "A count, or a share such as `25%`. One of this, `stages` and `group_by` is required"),
    ("stages", "", "A list of such sizes, one for each batch; the last repeats"),
    ("hold_after", "", "A stage's number, or a list of them, after which it waits to be resumed"),
    ("group_by", "", "A grain, of which each batch has one value"),
    ("batch_wait_seconds", "0", "The pause after each batch"),
    ("max_failures", "0", "It halts once more minions than this have failed"),
    ("check", "", "A call that each batch must pass; see below"),
];

#[rustfmt::skip]
pub(super) const TASK_CHECK: &[Setting] = &[
    ("function", "required", "One function"),
    ("args", "", "As for the task, with the same inputs"),
    ("kwargs", "", "Likewise"),
    ("expect", "any return but `false`", "The return with which it passes. An input that is not secret may fill it"),
    ("timeout_seconds", "60", "How long each batch has to pass it"),
];

#[rustfmt::skip]
pub(super) const TASK_INPUT: &[Setting] = &[
    ("type", "required", "`string`, `integer`, `boolean` or `list`"),
    ("description", "", "Shown beside its field"),
    ("default", "", "Without one, the input is required"),
    ("secret", "`false`", "Its value is [never stored or shown](tasks.md#secret-inputs)"),
    ("enum", "", "The values that it may have. A string needs this or `pattern`"),
    ("pattern", "", "A Python regular expression, which must match the whole string"),
    ("minimum", "", "For an integer"),
    ("maximum", "", "For an integer"),
    ("items", "required for a list", "What each item may be; see below"),
    ("min_items", "1, or 0 if `default` is `[]`", "For a list"),
    ("max_items", "100", "For a list; at most 1000"),
];

#[rustfmt::skip]
pub(super) const TASK_INPUT_ITEMS: &[Setting] = &[
    ("type", "`string`", "Or `integer`"),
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

saltgate's own settings are the `saltgate:` section of the master's config, which the master ignores. Nothing in it is required. An unknown key stops the start, and the nearest known one is suggested. [Configuration](configuration.md) has the flags, and the settings shared with Salt.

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
                "\n## What needs a restart\n\nSIGHUP applies every setting but these, and the adding or removing of `rest_cherrypy` or `rest_tornado`: {}.\n",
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
