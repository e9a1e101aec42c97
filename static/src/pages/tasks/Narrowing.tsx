import { useState } from "preact/hooks";
import { number, plural } from "../../lib/text";
import { Checkboxes, Segments, TextField } from "../../ui/Fields";

const FEW = 12;
const MOST_SHOWN = 60;

interface NarrowingProps {
  /** Those that the task's target matches now. */
  minions: string[];
  /** Undefined for all. */
  chosen?: string[];
  problem?: string;
  onChange: (chosen?: string[]) => void;
}

/** Chooses some of a task's minions. */
export function Narrowing({ minions, chosen, problem, onChange }: NarrowingProps) {
  const [search, setSearch] = useState("");
  const isChosen = new Set(chosen);
  const fitting = minions.filter((id) => id.toLowerCase().includes(search.trim().toLowerCase()));
  // A chosen one stays in view, also when the target has ceased to match it.
  const shown = [...new Set([...fitting.slice(0, MOST_SHOWN), ...isChosen])].sort();
  const hidden = fitting.slice(MOST_SHOWN).filter((id) => !isChosen.has(id)).length;
  return (
    <>
      <Segments
        label="Which minions"
        value={chosen ? "some" : "all"}
        options={[
          [
            "all",
            minions.length === 1 ? "Its 1 minion" : `All ${plural(minions.length, "minion")}`,
          ],
          ["some", "Only some"],
        ]}
        onChange={(to) => onChange(to === "some" ? (chosen ?? []) : undefined)}
      />
      {chosen && minions.length > FEW && (
        <TextField label="Find a minion" value={search} onChange={setSearch} />
      )}
      {chosen && (
        <Checkboxes
          label="Minions"
          options={shown.map((id) => [id, id])}
          chosen={chosen}
          hint={`${number(chosen.length)} chosen.${hidden ? ` Search to find the other ${number(hidden)}.` : ""}`}
          problem={problem}
          onChange={onChange}
        />
      )}
    </>
  );
}
