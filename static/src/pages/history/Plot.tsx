/** Outcomes over time, as stacked bars. Bands differ in place, pattern or shade, and not by hue alone. */

import { useState } from "preact/hooks";
import type { Counts, Outcome, OutcomeCounts } from "../../api/types";
import { useWidth } from "../../lib/hooks";
import { countOf, FAILED, OPEN, SILENT } from "../../lib/outcomes";
import { localClock, localDate, number, sum } from "../../lib/text";
import { INTERVALS, type Bounds } from "./span";

/** From the bottom up, so that failures stand on the axis and can be compared. */
const BANDS: { name: string; look: string; outcomes: readonly Outcome[] }[] = [
  { name: "failed or lost", look: "bad", outcomes: FAILED },
  { name: "silent", look: "warn", outcomes: SILENT },
  { name: "succeeded", look: "good", outcomes: ["succeeded"] },
  { name: "under way", look: "busy", outcomes: OPEN },
];
const [TOP, HEIGHT, BOTTOM, LEFT] = [8, 104, 22, 44];
const LABEL_WIDTH = 90;
const LABEL_STEPS = [1, 2, 3, 6, 12, 18, 24, 36, 48, 72];

const totalOf = (counts: Counts) => sum(BANDS.map(({ outcomes }) => countOf(counts, outcomes)));

/** The next round number that has a whole half. */
function roundUp(value: number): number {
  const power = 10 ** Math.floor(Math.log10(Math.max(value, 1)));
  return (
    [1, 2, 3, 4, 6, 8, 10]
      .map((step) => step * power)
      .find((top) => top >= value && top % 2 === 0) ?? value
  );
}

interface PlotProps {
  bounds: Bounds;
  periods: OutcomeCounts["periods"];
  onZoom: (since: number, until: number) => void;
}

export function Plot({ bounds, periods, onZoom }: PlotProps) {
  const [ref, width] = useWidth();
  const [pointed, setPointed] = useState<number>();
  const length = INTERVALS[bounds.interval];
  const first = Math.floor(bounds.since / length) * length;
  const slots = Math.ceil((bounds.until - first) / length);
  const pitch = Math.max(0, width - LEFT) / slots;
  const bars = periods.map(({ start, counts }) => ({ start: Date.parse(start), counts }));
  const top = roundUp(Math.max(...bars.map(({ counts }) => totalOf(counts))));
  const x = (time: number) => LEFT + ((time - first) / length) * pitch;
  const y = (count: number) => TOP + HEIGHT * (1 - count / top);

  const isDaily = bounds.interval === "day";
  const day = (time: number) =>
    (isDaily ? new Date(time).toISOString() : localDate(new Date(time))).slice(0, 10);
  const clock = (time: number) => localClock(new Date(time)).slice(0, 5);
  const steps = bounds.interval === "minute" ? [1, 5, 10, 15, 30, 60] : LABEL_STEPS;
  const every = steps.find((step) => step * pitch >= LABEL_WIDTH) ?? Math.ceil(LABEL_WIDTH / pitch);
  const offset = isDaily ? 0 : new Date(first).getTimezoneOffset() * 60_000;
  const labelled = Array.from({ length: slots }, (_, slot) => first + slot * length).filter(
    (time) => Math.floor((time - offset) / length) % every === 0 && x(time) < width - 20,
  );

  const bar = bars[pointed ?? -1];
  const zoom = () => bar && onZoom(bar.start, bar.start + length);
  const onKeyDown = (event: KeyboardEvent) => {
    const step = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
    if (step) setPointed(Math.max(0, Math.min(bars.length - 1, (pointed ?? bars.length) + step)));
    else if (event.key === "Enter") zoom();
  };
  const shown = (outcomes: readonly Outcome[]) =>
    sum((bar ? [bar] : bars).map(({ counts }) => countOf(counts, outcomes)));
  return (
    <div class="plot" ref={ref}>
      <svg
        width={width}
        height={TOP + HEIGHT + BOTTOM}
        role="application"
        aria-label="A plot of outcomes over time. Arrow keys choose a period, and Enter lists its jobs."
        tabindex={0}
        onKeyDown={onKeyDown}
        onMouseLeave={() => setPointed(undefined)}
        onBlur={() => setPointed(undefined)}
      >
        <pattern
          id="hatch"
          width={4}
          height={4}
          patternUnits="userSpaceOnUse"
          patternTransform="rotate(45)"
        >
          <rect width={2.2} height={4} />
        </pattern>
        {[0, top / 2, top].map((count) => (
          <g key={count} class="axis">
            <line x1={LEFT} x2={width} y1={y(count) + 0.5} y2={y(count) + 0.5} />
            <text x={LEFT - 8} y={y(count) + 4} text-anchor="end">
              {count.toLocaleString("en", { notation: "compact" })}
            </text>
          </g>
        ))}
        {labelled.map((time) => (
          <text key={time} x={x(time)} y={TOP + HEIGHT + 17} text-anchor="middle">
            {isDaily || clock(time) === "00:00" ? day(time).slice(5) : clock(time)}
          </text>
        ))}
        {bars.map(({ start, counts }, at) => {
          let base = TOP + HEIGHT;
          const place = { x: x(start), width: Math.max(1, pitch - (pitch > 4 ? 1.5 : 0.3)) };
          return (
            <g
              key={start}
              class={at === pointed ? "bar pointed" : "bar"}
              onMouseEnter={() => setPointed(at)}
              onClick={() => onZoom(start, start + length)}
            >
              <rect class="reach" x={place.x} width={pitch} y={0} height={TOP + HEIGHT} />
              {BANDS.map(({ look, outcomes }) => {
                const count = countOf(counts, outcomes);
                // One failure among thousands still shows.
                const height = count && Math.max(2, (HEIGHT * count) / top);
                base -= height;
                return (
                  height > 0 && (
                    <rect key={look} class={`band ${look}`} {...place} y={base} height={height} />
                  )
                );
              })}
            </g>
          );
        })}
      </svg>
      <div class="legend" aria-live={bar ? "polite" : "off"}>
        {BANDS.map(({ name, look, outcomes }) => (
          <span key={name}>
            <svg viewBox="0 0 12 12" aria-hidden="true">
              <rect class={`band ${look}`} x={1} y={1} width={10} height={10} />
            </svg>
            <b>{number(shown(outcomes))}</b> {name}
          </span>
        ))}
        <span class="pointed">
          {bar &&
            (isDaily
              ? `${day(bar.start)} UTC`
              : `${day(bar.start)} ${clock(bar.start)} to ${clock(bar.start + length)}`)}
        </span>
      </div>
    </div>
  );
}
