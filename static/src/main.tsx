import { render } from "preact";
import { checkSession } from "./api/session";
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
checkSession();
render(<App />, document.body.appendChild(document.createElement("div")));
