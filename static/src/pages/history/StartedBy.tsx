import type { Source } from "../../api/types";
import { SOURCE_NAMES } from "../../lib/sources";
import { clip } from "../../lib/text";

interface Origin {
  source: Source;
  user: string | null;
  schedule?: string | null;
}

/** Who or what started a job. A scheduled one has no user worth naming. */
export function StartedBy({ job: { source, user, schedule } }: { job: Origin }) {
  const name = source === "schedule" ? schedule : user;
  return (
    <span>
      {name && <bdi>{clip(name, 40)}</bdi>} <span class="tag">{SOURCE_NAMES[source]}</span>
    </span>
  );
}
