// Node takes about a millisecond to load each module, so the package ships a few large ones.
export default {
  input: { index: "./src/index.ts", "testing/index": "./src/testing/index.ts", "cli/main": "./src/cli/main.ts" },
  external: /^[^./]/,
  platform: "node",
  output: { dir: "dist", cleanDir: true, chunkFileNames: "[name]-shared.js", minifyInternalExports: false },
}
