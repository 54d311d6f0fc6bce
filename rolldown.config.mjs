import { readFileSync } from "node:fs"
import { dirname, join } from "node:path"
import { gzipSync } from "node:zlib"

const codecs = "node_modules/compress-utils"

/** The licences of what the codecs' chunks hold: the library, and the C code of its zstd and LZ4. */
const notices = () => {
  const sections = readFileSync(join(codecs, "THIRD_PARTY_NOTICES.md"), "utf8").split(/^(?=## )/m)
  const used = sections.filter((section) => /^## (Zstandard|LZ4)\b/.test(section))
  if (used.length !== 2) throw new Error("compress-utils no longer has the notices of zstd and LZ4 where they were.")
  const own = readFileSync(join(codecs, "LICENSE"), "utf8")
  return ["# Third-party notices\n", `## compress-utils\n\n${own}`, ...used].join("\n")
}

/** Stands in for a file's URL. The library tells its modules apart by `href`. */
const inlined = (path) =>
  JSON.stringify({
    href: path.slice(path.lastIndexOf("algorithms")),
    text: gzipSync(readFileSync(path), { level: 9 }).toString("base64"),
  })

/** Puts each .wasm file into the module that loads it, since an app's bundler would leave the file behind. */
const inlineCodecs = {
  name: "inline-codecs",
  resolveId: (id) => (id === "#resolver" ? "\0wasm-resolver" : null),
  load: (id) =>
    id === "\0wasm-resolver"
      ? `import { gunzipSync } from "node:zlib"
         export const resolveWasm = async ({ text }) => gunzipSync(Buffer.from(text, "base64"))`
      : null,
  transform: (code, id) =>
    id.includes("compress-utils")
      ? code.replaceAll(/new URL\("(.+?\.wasm)", import\.meta\.url\)/g, (_, file) => inlined(join(dirname(id), file)))
      : null,
  generateBundle() {
    this.emitFile({ type: "asset", fileName: "THIRD_PARTY_NOTICES.md", source: notices() })
  },
}

// Node takes about a millisecond to load each module, so the package ships a few large ones.
export default {
  input: {
    index: "./src/index.ts",
    "sql/index": "./src/sql/index.ts",
    "testing/index": "./src/testing/index.ts",
    "cli/main": "./src/cli/main.ts",
  },
  external: /^(?!compress-utils)[^./#\0]/,
  platform: "node",
  plugins: [inlineCodecs],
  output: {
    dir: "dist",
    cleanDir: true,
    chunkFileNames: "[name]-shared.js",
    minifyInternalExports: false,
    // Bundlers keep a comment of this form, so the notices follow the codecs into an app.
    postBanner: ({ moduleIds }) => (moduleIds.some((id) => id.endsWith("dispatch.js")) ? `/*!\n${notices()}*/` : ""),
  },
}
