import assert from "node:assert/strict";
import path from "node:path";
import { test } from "node:test";
import { gzipSync } from "node:zlib";

import { build } from "esbuild";

test("the client and its hooks, bundled and minified, are under 8 KB gzipped", async (t) => {
  const { outputFiles } = await build({
    stdin: {
      contents: 'export * from "./index.js"; export * from "./react.js";',
      resolveDir: path.join(import.meta.dirname, "../src"),
    },
    bundle: true,
    minify: true,
    format: "esm",
    external: ["react"],
    write: false,
  });
  const bytes = gzipSync(outputFiles[0].contents).length;
  t.diagnostic(`${bytes} bytes`);
  assert.ok(bytes < 8000, `${bytes} bytes`);
});
