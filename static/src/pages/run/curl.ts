import { shellQuoted } from "../../lib/arguments";
import type { Plan } from "./draft";

export function asCurl({ job, rollout }: Plan, apiUrl: string): string {
  const fields = Object.entries(rollout ?? job).filter(
    ([, value]) => !/^(\[\]|\{\})$/.test(JSON.stringify(value)),
  );
  const body = fields.map(([name, value]) => `    "${name}": ${JSON.stringify(value)}`).join(",\n");
  return [
    `curl -sS ${shellQuoted(`${apiUrl}/${rollout ? "rollouts" : "jobs"}`)}`,
    `-H "Authorization: Bearer $TOKEN"`,
    `-H 'Content-Type: application/json'`,
    `-d ${shellQuoted(`{\n${body}\n  }`)}`,
  ].join(" \\\n  ");
}
