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

function parseKeeping(numbers: RegExp, text: string): unknown {
  return JSON.parse(text, (_, value: unknown, context?: { source?: string }) => {
    const source = typeof value === "number" ? context?.source : undefined;
    const isChanged = source && numbers.test(source) && source !== String(value);
    return isChanged ? (exact.rawJSON?.(source) ?? value) : value;
  });
}

export function parseJson(text: string): unknown {
  // A reviver is slow, and seldom needed.
  return /(^|[:,[])\s*-?\d{16}/.test(text) ? parseKeeping(/^-?\d+$/, text) : JSON.parse(text);
}

/** For what will be sent to Salt, where `2.0` is not `2`. */
export const parseArgumentJson = (text: string): unknown => parseKeeping(/^-?\d+(\.0)?$/, text);
