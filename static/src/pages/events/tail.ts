/** The newest events for a filter. They outlive the page, so that Back and a filter wipe nothing. */

import type { Position, Selection } from "../../api/events";
import { GAP_TAG } from "../../api/events";
import { onSessionEnd } from "../../api/session";
import type { SaltEvent } from "../../api/types";
import { isRecord } from "../../lib/json";
import { globFits } from "../../lib/targets";
import { clip, localClock, oneLine, outline } from "../../lib/text";

export const MOST_EVENTS = 200;
/** An event may be a megabyte, and the tail is kept open all day. */
const KEPT_CHARACTERS = 50_000;
const GIST_FIELDS = ["fun", "tgt", "act", "outcome", "state", "id", "user", "retcode", "reason"];

export interface Line {
  number: number;
  time?: string;
  clock: string;
  tag: string;
  gist: string;
  text: string;
}

export class Tail {
  /** Oldest first. */
  lines: Line[] = [];
  /** How many lines there have been. */
  count = 0;
  position: Position = {};

  constructor(readonly selection: Selection) {}

  add({ time, tag, data }: Pick<SaltEvent, "time" | "tag" | "data">): void {
    const fields: Record<string, unknown> = isRecord(data) ? { ...data } : {};
    delete fields._stamp;
    const known = GIST_FIELDS.filter((name) => fields[name] != null).map(
      (name) => `${name}: ${oneLine(fields[name], 120)}`,
    );
    const { text, isCut } = outline(data, KEPT_CHARACTERS);
    this.#push({
      time: time ?? undefined,
      clock: time ? localClock(new Date(time)) : "--:--:--",
      tag: clip(tag, 300),
      gist: known.join("  ") || oneLine(fields),
      text: isCut ? `${text}\n… (the tail keeps no more of one event)` : text,
    });
  }

  #push(line: Omit<Line, "number">): void {
    if (this.lines.push({ ...line, number: ++this.count }) > MOST_EVENTS) this.lines.shift();
  }

  clear(): void {
    [this.lines, this.count] = [[], 0];
  }

  /** Starts with those of this tail's lines that fit, and goes on from the same event. */
  narrowedTo(selection: Selection): Tail {
    const narrow = new Tail(selection);
    if (selection.jid) return narrow;
    const fits = ({ tag }: Line) =>
      tag === GAP_TAG || selection.tags.some((glob) => globFits(glob, tag));
    for (const line of this.lines.filter(fits)) narrow.#push(line);
    narrow.position = { ...this.position };
    return narrow;
  }
}

/** A jid stands for that job's events from its start. Any other word is a glob, or a part of a tag. */
export function selectionOf(filter: string): Selection {
  const words = filter.split(/\s+/).filter(Boolean);
  const jid = words.find((word) => /^\d{20}(_\d+)?$/.test(word));
  const tags = words.filter((word) => word !== jid);
  return { tags: tags.map((word) => (/[*?[]/.test(word) ? word : `*${word}*`)), jid };
}

let whole: Tail | undefined;
let filtered: Tail | undefined;
onSessionEnd(() => (whole = filtered = undefined));

/** Only the tail of all events and that of the last filter are kept. */
export function tailFor(selection: Selection): Tail {
  whole ??= new Tail({ tags: [] });
  if (!selection.jid && selection.tags.length === 0) return whole;
  if (!filtered || JSON.stringify(filtered.selection) !== JSON.stringify(selection))
    filtered = whole.narrowedTo(selection);
  return filtered;
}
