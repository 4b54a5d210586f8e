import { render } from "preact";

import { App } from "./app.js";
import { startSession } from "./session/session.js";

startSession();
render(<App />, document.getElementById("console") ?? document.body);
