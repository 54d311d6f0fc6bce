/** Feeds the parsers input of the largest size, made to cost the most. Quadratic work on any of it would take hours. */
import { Result } from "effect"
import { toRoute } from "../../src/cluster/Route.ts"
import * as Command from "../../src/model/Command.ts"
import { describe } from "../../src/model/errors.ts"
import { encodeFrame, FrameDecoder } from "../../src/protocol/Frame.ts"
import * as Json from "../../src/protocol/Json.ts"
import { decodeProperties } from "../../src/protocol/Properties.ts"
import { GetRoute } from "../../src/protocol/requests/nameServer.ts"

const size = 15 << 20
const repeated = (item: string, count: number): string => `${item},`.repeat(count - 1) + item

const route = (fields: string) =>
  toRoute("t", GetRoute.decodeReply(Command.make({ code: 0, body: Buffer.from(`{${fields}}`) })).body, String)

/** A frame a byte at a time. If its length lies `apart` in memory, the decoder has to copy the rest. */
const trickle = (apart: boolean) => {
  const frame = encodeFrame(Command.make({ code: 1, body: Buffer.alloc(4 << 20) }), 1, 0)
  const start = apart ? Buffer.from(frame.subarray(0, 4)) : frame
  const decoder = new FrameDecoder()
  for (let at = 0; at < frame.length - 1; at++) decoder.push((at < 4 ? start : frame).subarray(at, at + 1))
  return decoder.push(frame.subarray(-1))[0]?.body.length
}

const cases: Record<string, () => unknown> = {
  trickle: () => trickle(false),
  trickleApart: () => trickle(true),
  separators: () => Object.keys(decodeProperties(`${"\x02".repeat(size)}a\x01b`)).length,
  spaces: () => Json.parse(`${" ".repeat(size)}1`),
  escapes: () => String(Json.parse(`"${"\\\\".repeat(size / 2)}"`)).length,
  digits: () => Json.parse("9".repeat(size)),
  emptyObjects: () => Json.parse(`[${repeated("{}", size / 3)}]`),
  references: () => {
    const addresses = Array.from({ length: 100_000 }, (_, id) => `${id}:"a"`).join()
    const first = `{"brokerName":"b","cluster":"c","brokerAddrs":{${addresses}}}`
    return route(`"queueDatas":[],"brokerDatas":[${first},${repeated(`{"$ref":"$.brokerDatas[0]"}`, 100_000)}]`)
  },
  orderConf: () =>
    route(`"queueDatas":[],"brokerDatas":[],"orderTopicConf":"${"b:99999;".repeat(1000)}"`).fixedQueues?.length,
}

const outcomes = Object.entries(cases).map(([name, run]) => [
  name,
  Result.match(Result.try(run), { onSuccess: (value) => value, onFailure: describe }),
])
console.log(JSON.stringify(Object.fromEntries(outcomes)))
