import { Store, useStore } from "../lib/store";
import { localTime, relativeTime } from "../lib/text";

const ticks = new Store(0);
setInterval(() => ticks.set(ticks.value + 1), 20_000);

/** How long ago, with the exact time at hand; or with `isExact`, the other way round. */
export function Time({ at, isExact }: { at: string | null | undefined; isExact?: boolean }) {
  useStore(ticks);
  if (!at) return <span class="muted">never</span>;
  const time = new Date(at);
  const [exact, relative] = [localTime(time), relativeTime(time.getTime(), Date.now())];
  return (
    <time dateTime={at} title={isExact ? relative : exact}>
      {isExact ? exact : relative}
    </time>
  );
}
