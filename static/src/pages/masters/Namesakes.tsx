import type { Minion } from "../../api/types";
import { Card } from "../../ui/Page";
import { Fingerprint } from "../keys/fingerprints";
import { minionPage } from "./choice";

/** Hosts that have one id on different masters, to choose from. */
export function Namesakes({ hosts }: { hosts: Minion[] }) {
  return (
    <Card title={`${hosts.length} hosts have this id, each with its own minion key`}>
      <ul class="card-body stack">
        {hosts.map(({ id, masters, fingerprint }) => (
          <li key={fingerprint}>
            <a href={minionPage(id, masters)}>
              {id} on {masters?.join(", ")}
            </a>
            <code class="muted block">
              <Fingerprint of={fingerprint ?? ""} />
            </code>
          </li>
        ))}
      </ul>
    </Card>
  );
}
