/** One request or reply of the remoting protocol, without the bookkeeping that a connection adds. */
export interface Command {
  /** The request code, or the response code of a reply. */
  readonly code: number
  readonly extFields: Readonly<Record<string, string>>
  readonly body: Uint8Array
  readonly remark: string
  /** The sender's release, as an ordinal of RocketMQ's `MQVersion`. */
  readonly version: number
}

/** What this client announces (5.3.3): recent enough for every broker feature that it uses. */
const clientVersion = 479

const noBody = new Uint8Array(0)

/** A command with whatever is left out empty. */
export const make = (parts: Partial<Command> & { readonly code: number }): Command => ({
  code: parts.code,
  extFields: parts.extFields ?? {},
  body: parts.body ?? noBody,
  remark: parts.remark ?? "",
  version: parts.version ?? clientVersion,
})
