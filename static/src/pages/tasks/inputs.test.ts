import { expect, test } from "vitest";
import type { TaskInput } from "../../api/types";
import { readInputs } from "./inputs";

const PLAIN: TaskInput = {
  name: "constructor",
  type: "string",
  description: null,
  required: true,
  default: null,
  secret: false,
  item_type: null,
  enum: null,
  pattern: null,
  minimum: null,
  maximum: null,
  min_items: null,
  max_items: null,
};

function read(input: Partial<TaskInput>, text?: string): unknown {
  const texts = new Map(text === undefined ? [] : [[PLAIN.name, text]]);
  const { values, problems } = readInputs([{ ...PLAIN, ...input }], texts);
  return problems.get(PLAIN.name) ?? Object.values(values)[0];
}

test.each<[Partial<TaskInput>, string | undefined, unknown]>([
  [{ pattern: "[0-9.]+" }, "1.10", "1.10"],
  [{ pattern: "[0-9.]+" }, undefined, "Enter a value."],
  [{ pattern: "[a-z]*", required: false, default: "x" }, "", ""],
  [{ pattern: ".+", required: false, secret: true }, "", undefined],
  [{ enum: ["5", "b"] }, '"5"', "5"],
  [{ enum: ["a"] }, '"removed since"', "Choose one of the values."],
  [{ type: "integer" }, " 007 ", 7],
  [{ type: "integer", required: false, default: 0 }, undefined, 0],
  [{ type: "integer", minimum: 1, maximum: 9 }, "10", "Enter a whole number from 1 to 9."],
  [{ type: "integer" }, "1e3", "Enter a whole number."],
  [{ type: "boolean", required: false, default: false }, undefined, false],
  [{ type: "boolean" }, undefined, "Choose one of the values."],
  [{ type: "boolean" }, "false", false],
  [{ type: "list", item_type: "string" }, "a, b\r\n\n1\n", ["a, b", "1"]],
  [{ type: "list", item_type: "integer", max_items: 1 }, "1\n2", "Give at most 1 item."],
  [{ type: "list", enum: ["a", "b"], required: false, default: ["b"] }, undefined, ["b"]],
  [{ type: "list", enum: ["a", "b"], required: false, default: ["b"] }, "", []],
])("%j reads %j as %j", (input, text, wanted) => {
  expect(read(input, text)).toEqual(wanted);
});
