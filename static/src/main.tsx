import { render } from "preact";
import { checkSession, login, shareSessionWithTabs } from "./api/session";
import { App } from "./App";
import { keepFocus } from "./lib/focus";
import { followLinks } from "./lib/router";
import { keepTheme } from "./lib/theme";
import "./styles/base.css";
import "./styles/shell.css";
import "./styles/controls.css";
import "./styles/data.css";
import "./styles/pages.css";
import "./styles/forms.css";

keepTheme();
followLinks();
shareSessionWithTabs();
checkSession();
const root = document.body.appendChild(document.createElement("div"));
keepFocus(root);
render(<App />, root);

// The back/forward cache keeps a page as it was left, and would show it after a logout. So the page
// is emptied, and shows nothing again before the gateway has said whose session this is.
addEventListener("pagehide", () => {
  render(null, root);
  document.title = "saltgate";
});
addEventListener("pageshow", ({ persisted }) => {
  if (!persisted) return;
  login.set({ state: "unknown" });
  checkSession();
  render(<App />, root);
});
