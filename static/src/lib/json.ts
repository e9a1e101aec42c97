/** JSON whose numbers keep their digits: to Salt, `2.0` is not `2`, and an integer has no limit. */

interface RawJson {
  rawJSON: string;
}

const exact = JSON as {
  rawJSON?: (text: string) => RawJson;
  isRawJSON?: (value: unknown) => boolean;
};

/** The API's fields that hold Salt's values. Its own numbers are for arithmetic, and stay plain. */
const SALT_VALUES = new Set(["args", "kwargs", "return", "data", "changes", "grains", "expect"]);
/** A number that JavaScript would write differently, or a part of a text that looks like one. */
const ODD_NUMBER = /[:,[]\s*-?(?:\d{16}|\d+\.0\b|[\d.]+e)/;
/** Nearly every state run has a whole `duration`, which is not worth a slow parse. */
const NOTABLE_NUMBER = new RegExp(`(?<!"duration")${ODD_NUMBER.source}`);

export const isRawNumber = (value: unknown): value is RawJson => exact.isRawJSON?.(value) ?? false;

export function isRecord(value: unknown): value is Record<string, unknown> {
  return (
    typeof value === "object" && value !== null && !Array.isArray(value) && !isRawNumber(value)
  );
}

/** The number, however it is held. */
export function numberOf(value: unknown): number | undefined {
  if (isRawNumber(value)) return Number(value.rawJSON);
  return typeof value === "number" ? value : undefined;
}

function withOwnNumbersPlain(value: unknown): unknown {
  if (Array.isArray(value)) return value.map(withOwnNumbersPlain);
  if (!isRecord(value)) return numberOf(value) ?? value;
  const fields = Object.entries(value).map(([name, field]) => [
    name,
    SALT_VALUES.has(name) ? field : withOwnNumbersPlain(field),
  ]);
  return Object.fromEntries(fields);
}

function parseKeepingDigits(text: string): unknown {
  const parsed: unknown = JSON.parse(text, (_, value: unknown, context?: { source?: string }) => {
    const source = typeof value === "number" ? context?.source : undefined;
    return source && source !== String(value) ? (exact.rawJSON?.(source) ?? value) : value;
  });
  return withOwnNumbersPlain(parsed);
}

/** For what is shown. */
export const parseJson = (text: string): unknown =>
  NOTABLE_NUMBER.test(text) ? parseKeepingDigits(text) : JSON.parse(text);

/** For what will be sent to Salt. It throws where the browser would change a number. */
export function parseArgumentJson(text: string): unknown {
  if (!exact.rawJSON && ODD_NUMBER.test(text.replace(/"(?:[^"\\]|\\.)*"/g, '""'))) {
    throw new Error(
      "this browser cannot pass on a number such as 2.0 exactly; use a browser of 2025 or later",
    );
  }
  return parseKeepingDigits(text);
}
