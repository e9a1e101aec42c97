import { render } from "preact";
import { checkSession, shareSessionWithTabs } from "./api/session";
import { App } from "./App";
import { followLinks } from "./lib/router";
import { keepTheme } from "./lib/theme";
import "./styles/base.css";
import "./styles/shell.css";
import "./styles/controls.css";
import "./styles/data.css";
import "./styles/pages.css";

keepTheme();
followLinks();
shareSessionWithTabs();
checkSession();
const root = document.body.appendChild(document.createElement("div"));
render(<App />, root);

// The back/forward cache keeps a page as it was left, and would show it after a logout.
addEventListener("pagehide", () => render(null, root));
addEventListener("pageshow", ({ persisted }) => {
  if (persisted) location.reload();
});
