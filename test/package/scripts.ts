import { fencesOf } from "../project/docBlocks.ts"

/** What a page's commands must print. */
export const expected: Readonly<Record<string, ReadonlyArray<RegExp>>> = {
  "README.md": [/accepted/, /charging 4200/],
  "docs/cli.md": [/hello/],
  "docs/tutorial.md": [/Tests +1 passed/, /charged c-2 4200/, /nothing to charge/],
  "docs/testing.md": [/Tests +[1-9]\d* passed/],
}

/** The blocks of a page that a user would type in a project of their own, as shell commands. */
export const commandsOf = (page: string) =>
  fencesOf(page).flatMap(({ code, language, line }) => {
    if (!(page in expected) || code.startsWith("npm ci ")) return []
    if (language === "sh") return [{ line, code }]
    return page === "docs/cli.md" && language === "json"
      ? [{ line, code: `npx effect-rocketmq send orders --json <<'END'\n${code}END\n` }]
      : []
  })
