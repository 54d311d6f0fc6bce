import { Property } from "../../protocol/Properties.ts"
import { Recall } from "../../protocol/requests/send.ts"
import { ResponseCode } from "../../protocol/ResponseCode.ts"
import type { Broker } from "../broker/broker.ts"
import { timerTopic } from "../broker/delivery.ts"
import { region } from "../options.ts"
import { type Family, handle, Refusal } from "../server/handler.ts"

export const recallHandle = (topic: string, brokerName: string, time: number, messageId: string): string =>
  Buffer.from(`v1 ${topic} ${brokerName} ${time} ${messageId}`)
    .toString("base64")
    .replaceAll("+", "-")
    .replaceAll("/", "_")

const refusal = (reason: string): Refusal => new Refusal(ResponseCode.IllegalOperation, `recall failed, ${reason}`)

/** Taking back a timed message, which only 5.x can. */
export const recall: Family<Broker> = (broker) => {
  const handler = handle(Recall, (input) => {
    broker.requireTopic(input.topic)
    const [version, topic, brokerName, time, msgId] = Buffer.from(input.recallHandle, "base64url").toString().split(" ")
    if (version !== "v1" || msgId === undefined) throw refusal("the handle is invalid")
    if (topic !== input.topic) throw refusal("topic not match")
    if (brokerName !== broker.brokerName) throw refusal("broker service not available")
    if (!(Number(time) > broker.now())) throw refusal("timestamp invalid")
    for (const entry of broker.store.withKey(timerTopic, msgId)) broker.release(entry)
    const reply = Recall.encodeReply({ msgId })
    return { ...reply, extFields: { ...reply.extFields, [Property.Region]: region } }
  })
  return broker.is5 ? [handler] : []
}
