/** What the applications saw, in the order that it happened. Times are milliseconds since the run began. */
export type Event = { readonly at: number } & Fact

export type Fact =
  | Call
  /** The application was told that the message is stored, or that it is not. With neither, it may be either. */
  | { readonly type: "promise"; readonly id: number; readonly stored: boolean }
  | { readonly type: "return"; readonly id: number; readonly outcome: string }
  | Start
  | { readonly type: "end"; readonly run: number; readonly handled: boolean }
  /** A broker confirmed that it has a failed message back. */
  | { readonly type: "sentBack"; readonly group: string; readonly place: string }
  | { readonly type: "commit"; readonly group: string; readonly queue: string; readonly offset: number }
  | { readonly type: "crash"; readonly process: string }
  | Cut
  /** A queue was pulled by another process than the last time. */
  | { readonly type: "takeOver"; readonly group: string; readonly queue: string; readonly isPastEnd: boolean }
  /** A member that also wants the tag `refunded` has started. Until then, `tags` holds only `paid`. */
  | { readonly type: "deploy"; readonly group: string }
  /** A member that wants only `paid` asked a broker for the members, and was not told of one that wants more. */
  | { readonly type: "unseen"; readonly group: string; readonly broker: string }
  /** A broker started, and so has no locks. */
  | { readonly type: "brokerStart"; readonly broker: string }
  /** A broker will run this unlock `delay` later, after its timeout. It can take away a lock that was granted again. */
  | { readonly type: "lateUnlock"; readonly group: string; readonly queue: string; readonly delay: number }
  /** A fiber ended with a defect, or a promise was rejected with nobody to hear it. */
  | { readonly type: "defect"; readonly text: string }
  | { readonly type: "fault" | "log"; readonly text: string }

/** An operator deleted a topic, or a broker lost the end of its log. */
export interface Cut {
  readonly type: "cut"
  /** The messages of which a copy was destroyed. */
  readonly destroyed: ReadonlyArray<number>
  /** For each queue that became shorter, the offsets that new messages take again. */
  readonly reused: Readonly<Record<string, readonly [from: number, to: number]>>
}

export interface Call {
  readonly type: "call"
  readonly id: number
  readonly process: string
  readonly mode: string
  readonly key: string | undefined
}

/** A handler began. */
export interface Start {
  readonly type: "start"
  readonly run: number
  readonly group: string
  readonly process: string
  readonly copies: ReadonlyArray<Copy>
}

/** One stored copy of a message. */
export interface Copy {
  readonly id: number
  /** `broker/topic/queueId`. */
  readonly queue: string
  readonly offset: number
  /** `broker/messageId`. */
  readonly place: string
  readonly tag?: string | undefined
  readonly orderKey?: string | undefined
}

export interface Group {
  readonly name: string
  readonly delivery: "cluster" | "broadcast" | "pop"
  readonly ordered: boolean | "key"
  /** With `"key"`: `orderBy` gives the id modulo this. Default: no `orderBy`. */
  readonly keys?: number | undefined
  /** Its members keep taking their subscription away, and meanwhile send its retries back unread. */
  readonly isRestless?: boolean
  /** What its first members subscribe to. Default: everything. */
  readonly tags?: ReadonlyArray<string> | undefined
}

/** A run's events, and what the cluster held at its end. */
export interface History {
  readonly events: ReadonlyArray<Event>
  readonly groups: ReadonlyArray<Group>
  /** The topic's messages, each queue's in order. */
  readonly stored: ReadonlyArray<Copy>
  /** The messages in the groups' retry topics. */
  readonly retries?: ReadonlyArray<Copy>
  /** The ids of those in a queue that was removed. */
  readonly unserved?: ReadonlyArray<number>
  /** The ids in each group's dead-letter topic. */
  readonly deadLetters: Readonly<Record<string, ReadonlyArray<number>>>
  /** The members of each group that were running at the end. */
  readonly members: Readonly<Record<string, ReadonlyArray<string>>>
  /** The producers that saw the topic's whole layout from their start, and no change to it. */
  readonly steadyProducers: ReadonlyArray<string>
}

export const show = ({ at, type, ...rest }: Event): string =>
  `${(at / 1000).toFixed(3).padStart(8)} ${type.padEnd(8)} ${"text" in rest ? rest.text : JSON.stringify(rest)}`
