/** Says above every page when the gateway, its master or its database does not answer. */

import { useRef, useState } from "preact/hooks";
import { isReachable } from "./api/client";
import { ROOT_PATH } from "./lib/address";
import { useInterval } from "./lib/hooks";
import { isRecord } from "./lib/json";
import { useStore } from "./lib/store";
import { Notice } from "./ui/Page";

const PROBE_MILLISECONDS = 3000;
/** A frozen gateway accepts a connection and says nothing, so only a deadline finds it. */
const DEADLINE_MILLISECONDS = 6000;

const TROUBLES = {
  lost: "The connection to the gateway is lost, so this page may be out of date. Trying again…",
  master: "The gateway is not connected to the Salt master. No job can be sent until it is.",
  slow: "The Salt master is not answering: it is busy or frozen. Jobs may be late, or time out.",
  store: "The gateway cannot reach its database. Nothing can be run or changed until it can.",
};
type Trouble = keyof typeof TROUBLES;

async function probe(): Promise<Trouble | undefined> {
  const signal = AbortSignal.timeout(DEADLINE_MILLISECONDS);
  const answer = await fetch(`${ROOT_PATH}/readyz`, { signal, cache: "no-store" }).catch(
    () => undefined,
  );
  const body: unknown = await answer?.json().catch(() => undefined);
  if (!answer || !isRecord(body)) return !answer || answer.status >= 502 ? "lost" : undefined;
  if (answer.status === 503) return JSON.stringify(body).includes("database") ? "store" : "master";
  return body.master_slow === true ? "slow" : undefined;
}

export function Connection() {
  const [found, setFound] = useState<Trouble>();
  const isProbing = useRef(false);
  useInterval(() => {
    if (isProbing.current) return;
    isProbing.current = true;
    void probe().then((trouble) => {
      isProbing.current = false;
      // The first request that gets through says that the connection is back.
      if (trouble === "lost") isReachable.set(false);
      setFound(trouble === "lost" ? undefined : trouble);
    });
  }, PROBE_MILLISECONDS);
  const trouble = useStore(isReachable) ? found : "lost";
  if (!trouble) return null;
  return (
    <div class="banner">
      <Notice tone="warn">{TROUBLES[trouble]}</Notice>
    </div>
  );
}
