import assert from "node:assert/strict";
import { readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";

import { bundle, DIST } from "../scripts/bundle.js";

test("the committed bundle is what the sources build", async () => {
  const fresh = await bundle();
  assert.deepEqual(readdirSync(DIST).toSorted(), [...fresh.keys()].toSorted());
  for (const [name, text] of fresh) {
    const isCurrent = readFileSync(join(DIST, name), "utf8") === text;
    assert.ok(isCurrent, `dist/${name} has drifted: run \`npm run build\` in console/ and commit the result`);
  }
});
