import { usePlace } from "../../lib/router";
import { readSearch } from "../../lib/search";

/** The search in the address, and the parameters that limit the status to its minions. */
export function useScope() {
  const search = usePlace().query.get("search")?.trim() ?? "";
  const { target } = readSearch(search);
  return { search, scope: target ? { target, target_type: "compound" as const } : {} };
}
