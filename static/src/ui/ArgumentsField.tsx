import type { ReadArguments } from "../api/arguments";
import { typeName } from "../lib/arguments";
import { clip } from "../lib/text";
import { CodeField } from "./Fields";

const LONGEST_SHOWN = 2000;

interface ArgumentsFieldProps {
  label: string;
  value: string;
  read: ReadArguments;
  /** One that the form has found, beyond those of `read`. */
  problem?: string;
  onChange: (value: string) => void;
}

/** A line of arguments, and below it each value as it will be sent. */
export function ArgumentsField({ read, problem, ...field }: ArgumentsFieldProps) {
  const { args = [], kwargs = {} } = read.given ?? {};
  const values = [
    ...args.map((value, at): [string, unknown] => [String(at + 1), value]),
    ...Object.entries(kwargs),
  ];
  return (
    <>
      <CodeField
        {...field}
        problem={read.problem ?? problem}
        hint={
          <>
            As for the <code>salt</code> command: <code>{"nginx pillar='{port: 80}'"}</code>. To
            keep a value as text, quote it twice: <code>{`'"1.10"'`}</code>.
          </>
        }
      />
      {values.length > 0 && (
        <section class="sent" aria-label={`${field.label} as sent`} aria-busy={read.isStale}>
          <p class="hint">Will be sent as</p>
          <dl>
            {values.map(([name, value]) => (
              <div key={name}>
                <dt>{clip(name, 80)}</dt>
                <dd>
                  <code>{clip(JSON.stringify(value), LONGEST_SHOWN)}</code>{" "}
                  <span class="tag">{typeName(value)}</span>
                </dd>
              </div>
            ))}
          </dl>
        </section>
      )}
    </>
  );
}
