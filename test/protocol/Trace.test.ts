import { expect, test } from "vitest"
import { encodeTrace, type TraceRecord } from "../../src/protocol/Trace.ts"
import { type Vector, vectors } from "../vectors/load.ts"

const kinds = ["Normal_Msg", "Trans_Msg_Half", "Trans_msg_Commit", "Delay_Msg"]

const recordsOf = ({ beans, context, kind }: Vector): Array<TraceRecord> =>
  beans.map((bean: Vector) => ({
    type: kind,
    time: Number(context.timeStamp),
    region: context.regionId,
    group: context.groupName,
    requestId: context.requestId,
    costMillis: context.costTime,
    success: context.isSuccess,
    outcome: context.contextCode,
    topic: bean.topic,
    messageId: bean.msgId,
    offsetMessageId: bean.offsetMsgId,
    tag: bean.tags ?? undefined,
    keys: bean.keys?.split(" "),
    storeHost: bean.storeHost,
    bodyLength: bean.bodyLength,
    retries: bean.retryTimes,
    kind: kinds.indexOf(bean.msgType),
    state: bean.transactionState,
    fromCheck: bean.fromTransactionCheck,
  }))

test.each(vectors("trace"))("$name", (vector) => {
  expect(recordsOf(vector).map(encodeTrace).join("")).toBe(vector.text)
})

test("a separator in a key starts no field", () => {
  const record = recordsOf(vectors("trace", "Pub")[0]!)[0]!
  expect(encodeTrace({ ...record, keys: ["a\x01b\x02c"] })).toBe(encodeTrace({ ...record, keys: ["a", "b", "c"] }))
})
