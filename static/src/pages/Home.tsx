import { useLayoutEffect } from "preact/hooks";
import { api } from "../api/client";
import { useQuery } from "../api/queries";
import { href, redirect } from "../lib/router";
import { hasStateRuns } from "../lib/status";
import { Loading } from "../ui/Page";
import { useMasterFilter } from "./masters/choice";

/** Goes to the status once there are state runs, and until then to the fleet. */
export function Home() {
  const query = useMasterFilter();
  const { data, error } = useQuery("home", (signal) =>
    api.get("/counts/status", { query, signal }),
  );
  useLayoutEffect(() => {
    // An address with parameters is a link to a search of the fleet.
    if (location.search || error) redirect(href(["minions"]) + location.search);
    else if (data) redirect(href([hasStateRuns(data) ? "status" : "minions"]));
  }, [data, error]);
  return <Loading />;
}

/** For those who may only run tasks. */
export function HomeOfTasks() {
  useLayoutEffect(() => redirect(href(["tasks"])), []);
  return <Loading />;
}
