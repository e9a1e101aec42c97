/** The stretch of time that the history shows. */

import { oneOf } from "../../lib/router";

const MINUTE = 60_000;
const HOUR = 60 * MINUTE;
const DAY = 24 * HOUR;

export const INTERVALS = { minute: MINUTE, ten_minutes: 10 * MINUTE, hour: HOUR, day: DAY };
export type Interval = keyof typeof INTERVALS;

const RANGES = { "1h": HOUR, "6h": 6 * HOUR, "24h": DAY, "7d": 7 * DAY, "30d": 30 * DAY };
export type Range = keyof typeof RANGES;
export const RANGE_NAMES: [Range, string][] = [
  ["1h", "Last hour"],
  ["6h", "Last 6 hours"],
  ["24h", "Last 24 hours"],
  ["7d", "Last 7 days"],
  ["30d", "Last 30 days"],
];

const MOST_BARS = 170;
const LONGEST = 1400 * DAY;

/** A range that ends now, or two fixed times. */
export type Span = { range: Range } | { since: number; until: number };

export function spanOf(query: URLSearchParams): Span {
  const [since, until] = [
    Date.parse(query.get("since") ?? ""),
    Date.parse(query.get("until") ?? ""),
  ];
  if (since < until && until - since <= LONGEST) return { since, until };
  return { range: oneOf(Object.keys(RANGES) as Range[], query.get("range")) ?? "24h" };
}

export interface Bounds {
  since: number;
  until: number;
  interval: Interval;
}

/** A range's ends are those of whole periods. */
export function boundsOf(span: Span, now: number): Bounds {
  const length = "range" in span ? RANGES[span.range] : span.until - span.since;
  const interval =
    (["minute", "ten_minutes", "hour"] as const).find(
      (one) => length / INTERVALS[one] <= MOST_BARS,
    ) ?? "day";
  if (!("range" in span)) return { ...span, interval };
  const until = (Math.floor(now / INTERVALS[interval]) + 1) * INTERVALS[interval];
  return { since: until - length, until, interval };
}

export const iso = (time: number): string => new Date(time).toISOString();
