/** RocketMQ's own message trace: fields separated by 0x01, each record ended by 0x02. */

/** The traced message. Names are the user's, with no namespace. */
export interface Traced {
  readonly messageId: string
  readonly keys: ReadonlyArray<string> | undefined
}

/** What every event of a trace has. */
export interface TraceEvent extends Traced {
  /** Epoch milliseconds. */
  readonly time: number
  readonly group: string
}

/** What a trace says of a message that was stored. */
export interface TracedMessage extends TraceEvent {
  readonly region: string
  readonly topic: string
  readonly tag: string | undefined
  readonly storeHost: string
}

export const MessageKind = { Normal: 0, Half: 1, Commit: 2, Delayed: 3 } as const
export const ConsumeOutcome = { Success: 0, Timeout: 1, Exception: 2, Failed: 4 } as const

/** One event of RocketMQ's message trace. */
export type TraceRecord =
  | (TracedMessage & {
      readonly type: "Pub"
      readonly bodyLength: number
      readonly costMillis: number
      readonly kind: number
      readonly offsetMessageId: string
      readonly success: boolean
    })
  | (TraceEvent & {
      readonly type: "SubBefore"
      readonly region: string
      /** Pairs it with its `SubAfter`. */
      readonly requestId: string
      readonly retries: number
    })
  | (TraceEvent & {
      readonly type: "SubAfter"
      readonly requestId: string
      readonly costMillis: number
      readonly success: boolean
      readonly outcome: number
    })
  | (TracedMessage & {
      readonly type: "EndTransaction"
      readonly kind: number
      readonly state: "COMMIT_MESSAGE" | "ROLLBACK_MESSAGE" | "UNKNOW"
      readonly fromCheck: boolean
    })

const fieldsOf = (record: TraceRecord): ReadonlyArray<string | number | boolean | undefined> => {
  const { group, messageId: id, time } = record
  const keys = record.keys?.join(" ") || undefined
  if (record.type === "SubBefore") return [time, record.region, group, record.requestId, id, record.retries, keys]
  if (record.type === "SubAfter") {
    return [record.requestId, id, record.costMillis, record.success, keys, record.outcome, time, group]
  }
  const stored = [time, record.region, group, record.topic, id, record.tag, keys, record.storeHost]
  return record.type === "Pub"
    ? [...stored, record.bodyLength, record.costMillis, record.kind, record.offsetMessageId, record.success]
    : [...stored, record.kind, id, record.state, record.fromCheck]
}

// A Java producer can put a separator in a tag or key, and it must not start a field here.
const toField = (value: string | number | boolean | undefined): string =>
  String(value ?? "null")
    .replaceAll("\x01", " ")
    .replaceAll("\x02", " ")

export const encodeTrace = (record: TraceRecord): string =>
  `${[record.type, ...fieldsOf(record)].map(toField).join("\x01")}\x02`
