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
  [`/f '{"debug": true}' '[1]'`, ["/f", '{"debug": true}', "[1]"], {}],
  [`--opt="a b" -x'1 2'y "a"b`, ["--opt=a b", "-x1 2y", "ab"], {}],
  [`unless='[ -f x ]' text="[1]"`, [], { unless: "[ -f x ]", text: "[1]" }],
  [`{"1.10": "1.10", "n": [-1.5, 10]}`, [{ "1.10": "1.10", n: [-1.5, 10] }], {}],
])("%s is read", (line, args, kwargs) => {
  expect(parseArguments(line)).toEqual({ args, kwargs });
});

test.each([
  [`"open`, `A " is not closed.`],
  ["[1, 2", "A [ is not closed."],
  ["{a: 1}", "{a: 1} is not JSON"],
  ["it's", "A ' is not closed."],
  ["[1]b", "A space must follow [1]."],
  [`pillar={"v": 1.10}`, `1.10 would be sent as 1.1. Write that, or "1.10" for text.`],
  [`pillar='{"v": 1e3}'`, "1e3 would be sent as 1000."],
  ["pillar='{v: 7}'", "{v: 7} is not JSON"],
  [`pillar="{v: 7}"`, "{v: 7} is not JSON"],
  [`contents='{"debug": true}'`, "contents could be JSON or text."],
  ["a=1 a=2", "a is given twice."],
])("%s is refused with its cause", (line, cause) => {
  expect(() => parseArguments(line)).toThrow(cause);
});

test.each([
  "",
  "true",
  "True",
  "3",
  "a b",
  "a=b",
  "[1]",
  `"`,
  "'",
  "it's",
  "\\",
  1.5,
  null,
  [{ a: "b" }],
])("%j is the same after editing a job", (value) => {
  const given = { args: [value], kwargs: { name: value } };
  expect(parseArguments(formatArguments(given))).toEqual(given);
});
