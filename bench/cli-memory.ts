/** Pipes lines through `send` and reads them back, and fails if memory grows with their number. Needs a cluster. */
import { spawn } from "node:child_process"
import { once } from "node:events"
import { Readable } from "node:stream"
import { buildCli } from "../test/cli/support.ts"

const nameServer = process.env.ROCKETMQ_NAMESRV_ADDR
if (!nameServer) throw new Error("Set ROCKETMQ_NAMESRV_ADDR.")

const reportPeak = "data:text/javascript,process.on('exit',()=>console.error(process.resourceUsage().maxRSS))"
const mostGrowth = 1.5
const cli = await buildCli()

function* lines(count: number): Generator<string> {
  for (let first = 0; first < count; first += 1000) {
    yield Array.from({ length: 1000 }, (_, index) => `${String(first + index).padEnd(100, ".")}\n`).join("")
  }
}

const run = async (args: ReadonlyArray<string>, input: Iterable<string> = []) => {
  const start = performance.now()
  const child = spawn(process.execPath, ["--import", reportPeak, cli.main, ...args])
  let printed = 0
  let errors = ""
  Readable.from(input).pipe(child.stdin)
  child.stdout.on("data", (chunk: Buffer) => (printed += chunk.toString().split("\n").length - 1))
  child.stderr.on("data", (chunk: Buffer) => (errors += chunk.toString()))
  await once(child, "close")
  if (child.exitCode !== 0) throw new Error(errors)
  const peakMiB = Math.round(Number(errors.trim().split("\n").at(-1)) / 1024)
  return { printed, peakMiB, seconds: Math.round((performance.now() - start) / 100) / 10 }
}

const measure = async (count: number) => {
  const topic = `cli-memory-${process.pid}-${count}`
  await run(["topic", "create", topic])
  try {
    const send = await run(["send", topic], lines(count))
    const read = await run(["read", topic, "--json"])
    if (read.printed !== count) throw new Error(`Sent ${count} lines, and read ${read.printed}.`)
    console.log(
      `${count} lines: send ${send.peakMiB} MiB, ${send.seconds} s; read ${read.peakMiB} MiB, ${read.seconds} s`,
    )
    return { send: send.peakMiB, read: read.peakMiB }
  } finally {
    await run(["topic", "delete", topic, "--yes"])
  }
}

try {
  const few = await measure(200_000)
  const many = await measure(1_000_000)
  if (many.send > few.send * mostGrowth || many.read > few.read * mostGrowth)
    throw new Error("Memory grew with the input.")
} finally {
  cli.remove()
}
