import type { Call } from "../../api/types";
import { href } from "../../lib/router";
import { clip } from "../../lib/text";
import { argumentsText } from "../../ui/CallText";

export function CallLink({ call, to }: { call: Call; to: string }) {
  return (
    <span class="call">
      <a href={to}>{clip(call.function, 80) || "(no function)"}</a>{" "}
      <code class="muted">{argumentsText(call, 80)}</code>
    </span>
  );
}

/** With `minion`, the link opens that one's result. */
export function JobLink({ job, minion }: { job: Call & { jid: string }; minion?: string }) {
  return <CallLink call={job} to={href(["jobs", job.jid], { minion })} />;
}
