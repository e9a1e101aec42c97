/** Those in any text, such as a provisioning log, each once. */
export const fingerprintsIn = (text: string): string[] => [
  ...new Set(text.toLowerCase().match(/\b[0-9a-f]{2}(?::[0-9a-f]{2}){15,}\b/g)),
];

/** A fingerprint breaks only after each eighth byte, so that its rows can be compared. */
export function Fingerprint({ of }: { of: string }) {
  return (
    <>
      {of.match(/.{1,24}/g)?.map((part) => (
        <span class="fingerprint">{part}</span>
      ))}
    </>
  );
}
