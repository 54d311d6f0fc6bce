/** The limit for consuming: it keeps 4 pulls in flight on each of 8 queues, and only counts what their headers say. */
import { connect } from "node:net"
import { type Job, jobs, report } from "./protocol.ts"

const [queues, depth, page] = [8, 4, 32]
const pastEnd = [19, 21]

const read = ({ broker, count, topics: [topic] }: Job) =>
  new Promise<void>((resolve) => {
    const [host = "", port] = broker.split(":")
    const socket = connect({ host, port: Number(port), noDelay: true })
    const next = Array.from({ length: queues }, () => 0)
    let [seen, started, toSkip] = [0, 0, 0]
    let rest: Buffer = Buffer.alloc(0)

    const pull = (queueId: number, offset = (next[queueId] = next[queueId]! + page) - page) => {
      const fields = {
        consumerGroup: "TOOLS_CONSUMER",
        topic,
        queueId,
        queueOffset: offset,
        maxMsgNums: page - (offset % page),
        sysFlag: 4,
      }
      const extFields = { ...fields, commitOffset: 0, suspendTimeoutMillis: 0, subscription: "*", subVersion: 0 }
      const header = Buffer.from(
        JSON.stringify({ code: 11, flag: 0, version: 500, opaque: offset * queues + queueId, extFields }),
      )
      const lengths = Buffer.alloc(8)
      lengths.writeInt32BE(header.length + 4)
      lengths.writeInt32BE(header.length, 4)
      socket.write(Buffer.concat([lengths, header]))
    }

    socket.on("data", (chunk: Buffer) => {
      started ||= performance.now()
      const bytes = rest.length > 0 ? Buffer.concat([rest, chunk]) : chunk
      let at = toSkip
      socket.cork()
      while (at + 8 <= bytes.length && at + 8 + bytes.readInt32BE(at + 4) <= bytes.length) {
        const { code, extFields, opaque } = JSON.parse(
          bytes.toString("latin1", at + 8, at + 8 + bytes.readInt32BE(at + 4)),
        ) as { code: number; opaque: number; extFields: { nextBeginOffset: string } }
        at += 4 + bytes.readInt32BE(at)
        if (pastEnd.includes(code)) continue
        const from = Math.floor(opaque / queues)
        const to = code === 0 ? Number(extFields.nextBeginOffset) : from
        seen += to - from
        // A page can be refused, or cut short.
        pull(opaque % queues, to === from || to % page > 0 ? to : undefined)
      }
      socket.uncork()
      toSkip = Math.max(at - bytes.length, 0)
      rest = bytes.subarray(at)
      if (seen < count) return
      report(count, performance.now() - started)
      socket.destroy()
      resolve()
    })
    for (let n = 0; n < queues * depth; n++) pull(n % queues)
  })

for await (const job of jobs()) await read(job)
