//! A message's body, as JSON or for Slack. It has names, counts and a link, and nothing else.

use std::collections::BTreeSet;

use jiff::Timestamp;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::config::MessageFormat;
use crate::model::{LONGEST_ID, Notice, NoticeKind, NoticeTopic, Source};

pub(super) const MOST_ITEMS: usize = 50;
const MOST_FAILED_MINIONS: usize = 5;
/// Slack splits a message at 4,000 characters. Past this many bytes, no further item is added.
const SLACK_LIST_BYTES: usize = 1500;
const SLACK_NAME_CHARACTERS: usize = 80;
const PATH_SEGMENT: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');

pub(super) fn new_id() -> String {
    format!("msg_{}", hex::encode(rand::random::<[u8; 16]>()))
}

/// One minion, job, rollout or key.
#[derive(Serialize)]
pub(super) struct Item {
    id: String,
    jid: Option<String>,
    function: Option<String>,
    source: Option<Source>,
    master: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    failed: Option<Failed>,
}

/// The minions on which a job or a rollout has failed.
#[derive(Serialize)]
struct Failed {
    count: usize,
    minions: Vec<String>,
}

impl Item {
    pub fn of(notice: &Notice, master: Option<&str>) -> Self {
        let Notice { subject, jid, function, source, .. } = notice.clone();
        Self { id: subject, jid, function, source, master: master.map(Into::into), failed: None }
    }

    pub fn failed_on(self, mut minions: Vec<String>) -> Self {
        let count = minions.len();
        minions.truncate(MOST_FAILED_MINIONS);
        // A job's target may list any text.
        minions.iter_mut().for_each(|id| id.truncate(id.floor_char_boundary(LONGEST_ID)));
        Self { failed: Some(Failed { count, minions }), ..self }
    }

    fn for_slack(&self) -> String {
        let id = slack_name(&self.id);
        let Some(Failed { count, minions }) = &self.failed else { return id };
        let function = slack_name(self.function.as_deref().unwrap_or("?"));
        let names: Vec<_> = minions.iter().map(|minion| slack_name(minion)).collect();
        match count {
            0 => format!("{function} ({id})"),
            _ => format!("{function} ({id}) failed on {}", slack_list(&names, *count, ", ")),
        }
    }
}

/// What one message says.
pub(super) struct Summary {
    pub kind: NoticeKind,
    /// When the first of its changes was recorded.
    pub time: Timestamp,
    /// There may be fewer items.
    pub count: usize,
    pub items: Vec<Item>,
    /// How many earlier notices never reached the destination.
    pub dropped: i64,
}

#[derive(Serialize)]
struct Envelope<'a> {
    #[serde(rename = "type")]
    kind: &'a str,
    timestamp: Timestamp,
    data: Data<'a>,
}

#[derive(Serialize)]
struct Data<'a> {
    count: usize,
    items: &'a [Item],
    dropped: i64,
    url: &'a str,
}

/// A message as it is stored.
#[derive(Serialize, Deserialize)]
struct Bodies {
    json: String,
    slack: String,
}

/// The format is chosen at each attempt, so that a wrong one does not block a queue for a day.
pub(super) fn body_in(format: MessageFormat, stored: &str) -> Result<String, String> {
    let Bodies { json, slack } =
        serde_json::from_str(stored).map_err(|_| "the stored message is damaged")?;
    Ok(if format == MessageFormat::Slack { slack } else { json })
}

impl Summary {
    pub fn stored_form(&self, console: &str) -> String {
        let json = self.body(MessageFormat::Json, console);
        json!(Bodies { json, slack: self.body(MessageFormat::Slack, console) }).to_string()
    }

    fn body(&self, format: MessageFormat, console: &str) -> String {
        let url = &format!("{console}/{}", self.page());
        let Self { kind, time, count, ref items, dropped } = *self;
        match format {
            MessageFormat::Json => {
                let data = Data { count, items, dropped, url };
                json!(Envelope { kind: kind.name(), timestamp: time, data }).to_string()
            }
            MessageFormat::Slack => {
                let masters = items.iter().filter_map(|item| item.master.as_deref());
                slack_body(&self.slack_text(), masters.collect(), time, url)
            }
        }
    }

    fn page(&self) -> String {
        let (of_one, of_many) = match self.kind.topic() {
            NoticeTopic::Minion => ("minions", "status"),
            NoticeTopic::Job => ("jobs", "jobs"),
            NoticeTopic::Rollout => ("rollouts", "rollouts"),
            NoticeTopic::Key => return "keys".into(),
        };
        match &self.items[..] {
            [only] => format!("{of_one}/{}", utf8_percent_encode(&only.id, PATH_SEGMENT)),
            _ => of_many.into(),
        }
    }

    fn slack_text(&self) -> String {
        let (of_one, of_many) = match self.kind {
            NoticeKind::MinionFailed => ("minion failed", "minions failed"),
            NoticeKind::MinionRecovered => ("minion recovered", "minions recovered"),
            NoticeKind::MinionStale => ("minion is stale", "minions are stale"),
            NoticeKind::JobFailed => ("job failed", "jobs failed"),
            NoticeKind::RolloutHalted => ("rollout halted", "rollouts halted"),
            NoticeKind::RolloutWaiting => {
                ("rollout waits to be resumed", "rollouts wait to be resumed")
            }
            NoticeKind::KeyPending => ("key is pending", "keys are pending"),
        };
        let mut bytes = 0;
        let shown = self.items.iter().map(Item::for_slack).take_while(|item| {
            let has_room = bytes < SLACK_LIST_BYTES;
            bytes += item.len();
            has_room
        });
        let has_details = self.items.iter().any(|item| item.failed.is_some());
        let separator = if has_details { "\n" } else { ", " };
        let list = slack_list(&shown.collect::<Vec<_>>(), self.count, separator);
        let headline = if self.count == 1 { of_one } else { of_many };
        let dropped = match self.dropped {
            0 => String::new(),
            count => format!("\nEarlier notices that were dropped: {count}"),
        };
        format!("*{} {headline}*\n{list}{dropped}", self.count)
    }
}

/// What `saltgate notify test` sends.
pub(super) fn test_body(format: MessageFormat, master: &str, console: &str) -> String {
    let timestamp = Timestamp::now();
    match format {
        MessageFormat::Json => {
            let data = Data { count: 0, items: &[], dropped: 0, url: console };
            json!(Envelope { kind: "test", timestamp, data }).to_string()
        }
        MessageFormat::Slack => {
            slack_body("*A test from saltgate*", [master].into(), timestamp, console)
        }
    }
}

fn slack_body(text: &str, masters: BTreeSet<&str>, time: Timestamp, url: &str) -> String {
    let masters = masters.into_iter().map(slack_name).collect::<Vec<_>>().join(", ");
    let url = slack_escape(url);
    let time = time.strftime("%Y-%m-%d %H:%M UTC");
    let text = format!("{text}\nOn {masters} at {time}. <{url}|Open the console>");
    // Slack takes a name that looks like a host for a link, and must not fetch a stranger's.
    json!({"text": text, "unfurl_links": false, "unfurl_media": false}).to_string()
}

fn slack_list(shown: &[String], count: usize, separator: &str) -> String {
    match count.saturating_sub(shown.len()) {
        0 => shown.join(separator),
        rest => format!("{}{separator}and {rest} more", shown.join(separator)),
    }
}

/// With these escaped, text can make no mention and no labelled link.
fn slack_escape(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;")
}

/// A name as code, which it cannot end: it keeps no backtick, line break or change of direction.
fn slack_name(name: &str) -> String {
    let is_safe = |c: char| c == ' ' || c.is_alphanumeric() || (c.is_ascii_graphic() && c != '`');
    let mut characters = name.chars().map(|c| if is_safe(c) { c } else { '\u{fffd}' });
    let shown: String = characters.by_ref().take(SLACK_NAME_CHARACTERS).collect();
    format!("`{}{}`", slack_escape(&shown), if characters.next().is_some() { "…" } else { "" })
}

#[cfg(test)]
mod tests {
    use serde_json::Value;

    use super::*;

    const CONSOLE: &str = "https://salt.invalid/ui";

    fn summary(kind: NoticeKind, ids: &[&str]) -> Summary {
        let items = ids.iter().map(|id| Item::of(&Notice::new(kind, id), Some("salt"))).collect();
        Summary { kind, time: Timestamp::UNIX_EPOCH, count: ids.len(), items, dropped: 0 }
    }

    fn body(summary: &Summary, format: MessageFormat) -> Value {
        serde_json::from_str(&summary.body(format, CONSOLE)).unwrap()
    }

    fn slack(summary: &Summary) -> String {
        body(summary, MessageFormat::Slack)["text"].as_str().unwrap().into()
    }

    #[test]
    fn the_link_leads_to_the_one_thing_or_to_their_list() {
        for (kind, ids, page) in [
            (NoticeKind::MinionFailed, &["a b|>?.c"][..], "minions/a%20b%7C%3E%3F.c"),
            (NoticeKind::MinionStale, &["a", "b"], "status"),
            (NoticeKind::JobFailed, &["1"], "jobs/1"),
            (NoticeKind::RolloutHalted, &["r1"], "rollouts/r1"),
            (NoticeKind::RolloutWaiting, &["r1", "r2"], "rollouts"),
            (NoticeKind::KeyPending, &["a"], "keys"),
        ] {
            let message = body(&summary(kind, ids), MessageFormat::Json);
            assert_eq!(message["data"]["url"], format!("{CONSOLE}/{page}"));
        }
    }

    #[test]
    fn a_hostile_name_stays_text_in_slack() {
        let name = "`<!channel>\n*&\u{202e}<https://a|b>";
        assert_eq!(
            slack(&summary(NoticeKind::KeyPending, &[name])),
            "*1 key is pending*\n`�&lt;!channel&gt;�*&amp;�&lt;https://a|b&gt;`\n\
             On `salt` at 1970-01-01 00:00 UTC. <https://salt.invalid/ui/keys|Open the console>"
        );
    }

    #[test]
    fn slack_gets_a_short_list_and_the_counts() {
        let long = "&".repeat(LONGEST_ID);
        let many = summary(NoticeKind::MinionFailed, &[long.as_str(); MOST_ITEMS]);
        let text = slack(&Summary { count: 3000, dropped: 7, ..many });
        assert!(text.starts_with("*3000 minions failed*") && text.len() < 4000, "{text}");
        assert!(text.contains("…`, and 2996 more\nEarlier notices that were dropped: 7\n"));

        let job =
            Notice { function: Some("a.b".into()), ..Notice::new(NoticeKind::JobFailed, "1") };
        let items = vec![Item::of(&job, None).failed_on((0..7).map(|n| format!("m{n}")).collect())];
        let text = slack(&Summary { items, ..summary(job.kind, &["1"]) });
        assert!(text.contains("`a.b` (`1`) failed on `m0`, `m1`, `m2`, `m3`, `m4`, and 2 more\n"));
    }
}
