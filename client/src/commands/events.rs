//! `saltctl events`.

use std::time::Duration;

use clap::{Args, value_parser};
use reqwest::StatusCode;
use saltgate_api::events::Event;

use super::Context;
use crate::exit::{Error, Exit, Result};
use crate::gateway::{LARGEST_ANSWER, Query};
use crate::output::{Text, Tone, words};

const RECONNECT_PAUSE: Duration = Duration::from_secs(1);

#[derive(Args)]
pub struct Events {
    /// Only events whose tag matches one of these globs, such as 'salt/job/*/ret/*'
    #[arg(value_name = "TAG")]
    tags: Vec<String>,
    /// Only this job's events, from its start to its `done` event, which is always printed
    #[arg(long)]
    jid: Option<String>,
    /// Resume after the event with this id, which --json shows
    #[arg(long, value_name = "ID")]
    after: Option<String>,
    /// Exit after this many events
    #[arg(long, value_name = "COUNT", value_parser = value_parser!(u64).range(1..))]
    limit: Option<u64>,
}

impl Events {
    pub async fn run(mut self, context: &Context<'_>) -> Result<Exit> {
        let last_tag = self.jid.as_ref().map(|jid| format!("saltgate/job/{jid}/done"));
        // Only that event tells the end of a job's stream from a dropped connection.
        let also = last_tag.as_ref().filter(|_| !self.tags.is_empty());
        let filter =
            Query::default().with("tag", &self.tags).with("tag", also).with("jid", &self.jid);
        let mut printed = 0;
        loop {
            let query = filter.clone().with("after", &self.after);
            let mut stream = context.gateway.open_stream(&["events"], &query).await?;
            if stream.status() == StatusCode::NO_CONTENT {
                return Ok(Exit::Ok);
            }
            if !stream
                .headers()
                .get("content-type")
                .is_some_and(|it| it.as_bytes().starts_with(b"text/event-stream"))
            {
                return Err(Error::usage("something other than saltgate answered"));
            }
            let mut frames = Frames::default();
            // However the stream ends, it is opened again after the last whole frame.
            while let Ok(Some(bytes)) = stream.chunk().await {
                for Frame { id, data } in frames.push(&bytes)? {
                    self.after = id.or(self.after.take());
                    let Some(data) = data else { continue };
                    let event: Event = serde_json::from_str(&data).map_err(|error| {
                        Error::new(Exit::Failed, format!("an event cannot be read: {error}"))
                    })?;
                    print(context, &event);
                    printed += 1;
                    if Some(printed) == self.limit
                        || Some(event.tag) == last_tag
                        || context.out.is_closed()
                    {
                        return Ok(Exit::Ok);
                    }
                }
            }
            tokio::time::sleep(RECONNECT_PAUSE).await;
        }
    }
}

fn print(context: &Context<'_>, event: &Event) {
    if context.out.is_json {
        return context.out.json(event);
    }
    let tone = if event.tag == "saltgate/gap" { Tone::Doubtful } else { Tone::Strong };
    let mut text = Text::default();
    if event.time.is_some() {
        text.add(Tone::Faint, words::time(event.time)).spaces(2);
    }
    text.add(tone, &event.tag).spaces(2).add(Tone::Plain, event.data.get()).end_line();
    context.out.print(&text);
}

/// One without `data` only says where to resume.
#[derive(Debug, Default, PartialEq)]
struct Frame {
    id: Option<String>,
    data: Option<String>,
}

/// Server-sent events as the gateway writes them, with each field on one line.
#[derive(Default)]
struct Frames {
    line: Vec<u8>,
    frame: Frame,
}

impl Frames {
    /// The frames that these bytes complete.
    fn push(&mut self, bytes: &[u8]) -> Result<Vec<Frame>> {
        let mut complete = Vec::new();
        for part in bytes.split_inclusive(|byte| *byte == b'\n') {
            self.line.extend_from_slice(part);
            if self.line.len() > LARGEST_ANSWER {
                return Err(Error::new(Exit::Failed, "an event is too large to read"));
            }
            if !part.ends_with(b"\n") {
                continue;
            }
            let line = std::mem::take(&mut self.line);
            match String::from_utf8_lossy(&line).trim_end() {
                "" => complete.push(std::mem::take(&mut self.frame)),
                line => match line.split_once(": ") {
                    Some(("id", id)) => self.frame.id = Some(id.into()),
                    Some(("data", data)) => self.frame.data = Some(data.into()),
                    _ => {}
                },
            }
        }
        Ok(complete)
    }
}

#[test]
fn frames_are_whole_wherever_the_stream_is_cut() {
    let stream = ": heartbeat\nid: 1\n\nid: 2\ndata: {\"é\": 1}\n\nid: 3\ndata: {".as_bytes();
    let frame =
        |id: &str, data: Option<&str>| Frame { id: Some(id.into()), data: data.map(Into::into) };
    for size in 1..stream.len() {
        let mut frames = Frames::default();
        let read: Vec<_> = stream.chunks(size).flat_map(|it| frames.push(it).unwrap()).collect();
        assert_eq!(read, [frame("1", None), frame("2", Some("{\"é\": 1}"))]);
    }
}
