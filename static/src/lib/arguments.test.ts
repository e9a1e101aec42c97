import { expect, test } from "vitest";
import { formatArguments, parseArguments } from "./arguments";

test.each([
  ["nginx 3 True None", ["nginx", 3, true, null], {}],
  ["1.10 0644 1e3", ["1.10", "0644", "1e3"], {}],
  [`"two words" '3' "a \\"b\\" c:\\d"`, ["two words", "3", 'a "b" c:\\d'], {}],
  ["a==b", ["a==b"], {}],
  [
    `pillar={"a": ["}", 1]} name= x.y="z z"`,
    [],
    { pillar: { a: ["}", 1] }, name: "", "x.y": "z z" },
  ],
  [`pillar='{"a": 1}'`, [], { pillar: { a: 1 } }],
])("%s is read", (line, args, kwargs) => {
  expect(parseArguments(line)).toEqual({ args, kwargs });
});

test.each([
  [`"open`, `A " is not closed.`],
  ["[1, 2", "A [ is not closed."],
  ["{a: 1}", "{a: 1} is not JSON"],
  [`"a"b`, `A space must follow "a".`],
  ["a=1 a=2", "a is given twice."],
])("%s is refused with its cause", (line, cause) => {
  expect(() => parseArguments(line)).toThrow(cause);
});

test.each(["", "true", "True", "3", "a b", "a=b", "[1]", `"`, "'", "\\", 1.5, null, [{ a: "b" }]])(
  "%j is the same after editing a job",
  (value) => {
    const given = { args: [value], kwargs: { name: value } };
    expect(parseArguments(formatArguments(given))).toEqual(given);
  },
);
