import { mkdirSync, writeFileSync } from "node:fs";
import { join } from "node:path";

import { bundle, DIST } from "./bundle.js";

mkdirSync(DIST, { recursive: true });
for (const [name, text] of await bundle()) {
  writeFileSync(join(DIST, name), text);
}
