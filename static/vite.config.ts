import { defineConfig } from "vite";

const gateway = process.env.SALTGATE ?? "http://127.0.0.1:8000";

export default defineConfig(({ command }) => ({
  // The gateway puts its own address in place of "./".
  base: command === "build" ? "./" : "/ui/",
  build: { assetsInlineLimit: 0, modulePreload: false, target: "es2022" },
  server: { proxy: { "/api": gateway, "/readyz": gateway } },
}));
