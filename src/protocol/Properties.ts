/** properties = (name 0x01 value 0x02)*. Nothing is escaped, and the last 0x02 is optional. */

/** The names of the properties that RocketMQ itself reads or sets. */
export const Property = {
  Id: "UNIQ_KEY",
  Tag: "TAGS",
  Keys: "KEYS",
  OrderKey: "__SHARDINGKEY",
  Wait: "WAIT",
  DelayLevel: "DELAY",
  DeliverAt: "TIMER_DELIVER_MS",
  Transactional: "TRAN_MSG",
  ProducerGroup: "PGROUP",
  CheckImmunity: "CHECK_IMMUNITY_TIME_IN_SECONDS",
  CheckTimes: "TRANSACTION_CHECK_TIMES",
  CorrelationId: "CORRELATION_ID",
  ReplyTo: "REPLY_TO_CLIENT",
  Ttl: "TTL",
  MessageType: "MSG_TYPE",
  Cluster: "CLUSTER",
  Region: "MSG_REGION",
  TraceOn: "TRACE_ON",
  RealTopic: "REAL_TOPIC",
  RealQueueId: "REAL_QID",
  RetryTopic: "RETRY_TOPIC",
  OriginMessageId: "ORIGIN_MESSAGE_ID",
  ReconsumeTimes: "RECONSUME_TIME",
  MaxReconsumeTimes: "MAX_RECONSUME_TIMES",
  PopHandle: "POP_CK",
  InstanceId: "INSTANCE_ID",
  LiteTopic: "__LITE_TOPIC",
  LiteOffset: "INNER_MULTI_QUEUE_OFFSET",
  Priority: "_SYS_MSG_PRIORITY_",
  /** Ours: the order key of a message in a topic where a proxy refuses RocketMQ's own. */
  PlainOrderKey: "__ORDER_KEY",
  /** Ours: the lite topic of a dead letter, under a name that does not put the copy back into it. */
  FirstLiteTopic: "__FIRST_LITE_TOPIC",
  /** Ours: for how many milliseconds after a half message is stored its local work may still be running. */
  LocalWorkMillis: "__LOCAL_WORK_MS",
  /** Ours: how much of a `retryAfter` is left when this copy comes back. */
  RetryWaitMillis: "__RETRY_WAIT_MS",
  /** Ours: why a message became a dead letter. */
  DeadLetterReason: "__DEAD_LETTER_REASON",
  /** Ours: a member read this message only for another member of its group. */
  PassedOn: "__PASSED_ON",
} as const

const systemNames: ReadonlySet<string> = new Set([
  ...Object.values(Property),
  ...`MIN_OFFSET MAX_OFFSET BUYER_ID TRANSFER_FLAG CORRECTION_FLAG MQ2_FLAG CONSUME_START_TIME 1ST_POP_TIME POP_CK_OFFSET
      TRAN_PREPARED_QUEUE_OFFSET __transactionId__ ARRIVE_TIME PUSH_REPLY_TIME DUP_INFO EXTEND_UNIQ_INFO INNER_NUM INNER_BASE
      TIMER_DELAY_SEC TIMER_DELAY_MS TIMER_DELAY_LEVEL TIMER_ENQUEUE_MS TIMER_DEQUEUE_MS
      TIMER_ROLL_TIMES TIMER_OUT_MS TIMER_DEL_UNIQKEY __BORNHOST BORN_TIMESTAMP DLQ_ORIGIN_TOPIC DLQ_ORIGIN_MESSAGE_ID
      __CRC32# INNER_MULTI_DISPATCH TIMER_ROLL_LABEL TRANS_OFFSET ORIGIN_GROUP`.split(/\s+/),
])

/** Whether RocketMQ gives this name a meaning of its own. */
export const isSystemProperty = (name: string): boolean => systemNames.has(name)

/** The most that a message's encoded properties may take, with those that the broker adds. */
export const maxPropertiesSize = 32767

export const encodeProperty = (name: string, value: string): string => `${name}\x01${value}\x02`

export const encodeProperties = (properties: Readonly<Record<string, string>>): string => {
  let text = ""
  for (const [name, value] of Object.entries(properties)) text += encodeProperty(name, value)
  return text
}

/** Visits where each property's name starts, and its value starts and ends. As in RocketMQ, both must be there. */
const scan = (text: string, visit: (name: number, value: number, end: number) => void): void => {
  let separator = -1
  for (let start = 0; start < text.length;) {
    const found = text.indexOf("\x02", start)
    const end = found === -1 ? text.length : found
    if (separator < start) separator = text.indexOf("\x01", start)
    if (separator === -1) return
    if (separator > start && separator < end - 1) visit(start, separator + 1, end)
    start = end + 1
  }
}

export const forEachProperty = (text: string, visit: (name: string, value: string) => void): void =>
  scan(text, (name, value, end) => visit(text.slice(name, value - 1), text.slice(value, end)))

/** Sets a property, even one named `__proto__`. */
const setProperty = (properties: Record<string, string>, name: string, value: string): void => {
  if (name !== "__proto__") properties[name] = value
  else Object.defineProperty(properties, name, { value, enumerable: true, writable: true, configurable: true })
}

export const decodeProperties = (text: string): Record<string, string> => {
  const properties: Record<string, string> = {}
  forEachProperty(text, (name, value) => setProperty(properties, name, value))
  return properties
}

const systemNamesByLength: Array<Array<string> | undefined> = []
for (const name of systemNames) (systemNamesByLength[name.length] ??= []).push(name)

// Finding the constant saves cutting out a new string, which would be hashed to become a key.
const systemNameAt = (text: string, start: number, end: number): string | undefined => {
  const first = text.charCodeAt(start)
  for (const name of systemNamesByLength[end - start] ?? []) {
    if (name.charCodeAt(0) === first && text.startsWith(name, start)) return name
  }
  return undefined
}

/** Decodes RocketMQ's properties into one record, and the sender's own into another. */
export const splitProperties = (text: string, system: Record<string, string>, own: Record<string, string>): void =>
  scan(text, (start, value, end) => {
    const name = systemNameAt(text, start, value - 1)
    if (name === undefined) setProperty(own, text.slice(start, value - 1), text.slice(value, end))
    else system[name] = text.slice(value, end)
  })
