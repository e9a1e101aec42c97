import { expect, test } from "vitest";
import { readSearch } from "./search";

test.each([
  ["web", "E@(?i).*web"],
  ["a.b web*", "E@(?i).*a\\.b and web*"],
  ["tier: web", "G@tier:web"],
  ["role=web", "G@role:web"],
  ["role == db*", "G@role:db*"],
  ["role:", "G@role:*"],
  ["role: or db*", "G@role:* or db*"],
  ['os:"Arch Linux"', "G@os:Arch?Linux"],
  ["web* OR db*", "web* or db*"],
  ["not web*", "not web*"],
  ["(web* or db*) not os:Debian", "( web* or db* ) and not G@os:Debian"],
  ["web* or", "web*"],
  ["E@(web|db) I@a:b", "E@(web|db) and I@a:b"],
  [" ", ""],
])("the search %j is the target %j", (search, target) => {
  expect(readSearch(search).target).toBe(target);
});

test("a chosen value narrows all of the search, and each grain that is tested is named", () => {
  expect(readSearch("site:dc:a or role=db", { os: "Arch [ARM]", kernel: null })).toEqual({
    target: "( G@site:dc:a or G@role:db ) and G@os:Arch?[[]ARM]",
    grains: ["site:dc", "role"],
  });
});
