/** JSON that keeps integers past 2^53 whole, in browsers that have `JSON.rawJSON`. */

interface RawJson {
  rawJSON: string;
}

const exact = JSON as {
  rawJSON?: (text: string) => RawJson;
  isRawJSON?: (value: unknown) => boolean;
};

export const isRawNumber = (value: unknown): value is RawJson => exact.isRawJSON?.(value) ?? false;

export function isRecord(value: unknown): value is Record<string, unknown> {
  return (
    typeof value === "object" && value !== null && !Array.isArray(value) && !isRawNumber(value)
  );
}

export function parseJson(text: string): unknown {
  const { rawJSON } = exact;
  // A reviver is slow, and seldom needed.
  if (!rawJSON || !/(^|[:,[])\s?-?\d{16}/.test(text)) return JSON.parse(text);
  return JSON.parse(text, (_, value: unknown, context?: { source?: string }) => {
    const isRounded = typeof value === "number" && !Number.isSafeInteger(value);
    return isRounded && context?.source && /^-?\d+$/.test(context.source)
      ? rawJSON(context.source)
      : value;
  });
}
