// Fails unless dist/ is exactly what the source builds, and is small enough.
import { readdirSync, readFileSync, statSync } from "node:fs";
import { gzipSync } from "node:zlib";
import { build } from "vite";

const MAX_GZIPPED_BYTES = 150_000;

const { output } = await build({ logLevel: "warn", build: { write: false } });
const built = new Map(output.map((file) => [file.fileName, Buffer.from(file.code ?? file.source)]));
const committed = new Map(
  readdirSync("dist", { recursive: true })
    .filter((name) => statSync(`dist/${name}`).isFile())
    .map((name) => [name, readFileSync(`dist/${name}`)]),
);

const isSame = (name) => built.has(name) && committed.get(name)?.equals(built.get(name));
const differing = [...new Set([...built.keys(), ...committed.keys()])].filter((n) => !isSame(n));
if (differing.length > 0) {
  console.error(`static/dist differs from its source in ${differing.join(", ")}.`);
  console.error("Run `npm run build` in static/, and commit the result.");
  process.exit(1);
}

const bytes = [...built.values()].reduce((sum, content) => sum + gzipSync(content).length, 0);
console.log(`static/dist is current: ${bytes} bytes gzipped, of ${MAX_GZIPPED_BYTES} allowed.`);
process.exit(bytes <= MAX_GZIPPED_BYTES ? 0 : 1);
