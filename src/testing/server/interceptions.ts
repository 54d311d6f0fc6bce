import type * as Duration from "effect/Duration"
import * as Result from "effect/Result"
import * as Schema from "effect/Schema"
import * as Command from "../../model/Command.ts"
import { describe } from "../../model/errors.ts"
import * as Opt from "../../model/options.ts"
import type { Request } from "../../protocol/Request.ts"
import { ResponseCode } from "../../protocol/ResponseCode.ts"
import type { SeenRequest } from "./requestLog.ts"

/** Which requests of one kind to catch, and what happens to them. With no fault given they are only counted. */
export interface InterceptOptions<In, Out> {
  /** How many to catch. Default: all, until it is removed. */
  readonly times?: number | undefined
  /** Only at this server, such as `broker-a`. */
  readonly server?: string | undefined
  /** Only those that pass. */
  readonly when?: ((input: In, seen: SeenRequest) => boolean) | undefined
  /** Holds the request before it runs. */
  readonly delay?: Duration.Input | undefined
  /** Runs the request and holds its reply. */
  readonly delayReply?: Duration.Input | undefined
  /** The request never runs; or it runs, and its reply never arrives. */
  readonly lose?: "request" | "reply" | undefined
  /** Closes the connection in place of the reply; or, with `lose: "request"`, in place of running it. */
  readonly disconnect?: boolean | undefined
  /** Refuses with this code. With 10, 11 or 12, which mean stored but not durable, the request runs first. */
  readonly code?: number | undefined
  readonly remark?: string | undefined
  /** Answers with this in place of running it, under `code` if that is given. */
  readonly reply?: Out | undefined
}

export const Options = Schema.Struct({
  times: Opt.orElse(Opt.limit(0), Infinity),
  server: Opt.optional(Opt.text),
  when: Opt.optional(Opt.callback<(input: unknown, seen: SeenRequest) => boolean>()),
  delay: Opt.orElse(Opt.delay, 0),
  delayReply: Opt.orElse(Opt.delay, 0),
  lose: Opt.optional(Opt.choice("request", "reply")),
  disconnect: Opt.orElse(Opt.boolean, false),
  code: Opt.optional(Opt.integer(-(2 ** 31), 2 ** 31 - 1)),
  remark: Opt.optional(Opt.value<string>("a string", (input) => typeof input === "string")),
  reply: Schema.optional(Schema.Unknown),
} satisfies Opt.FieldsOf<InterceptOptions<never, never>>)

/** What happens to one caught request. */
export interface Fault {
  readonly delay: number
  readonly delayReply: number
  readonly lose: "request" | "reply" | undefined
  readonly disconnect: boolean
  /** Given in place of running it. */
  readonly answer: Command.Command | undefined
  /** Takes the place of a success's code. */
  readonly status: number | undefined
}

export interface Rule {
  readonly matches: (seen: SeenRequest) => boolean
  readonly fault: Fault
  readonly times: number
  hits: number
}

const noFault = { delay: 0, delayReply: 0, lose: undefined, disconnect: false, status: undefined }

const faultOf = <In, Out>(request: Request<In, Out>, options: typeof Options.Type): Fault => {
  const { code, remark = "refused by an interception", reply } = options
  const isStatus = code !== undefined && code >= ResponseCode.FlushDiskTimeout && code <= ResponseCode.FlushSlaveTimeout
  const refusal = code === undefined || isStatus ? undefined : Command.make({ code, remark })
  return {
    delay: options.delay,
    delayReply: options.delayReply,
    lose: options.lose,
    disconnect: options.disconnect,
    answer:
      reply === undefined ? refusal : { ...request.encodeReply(reply as Out, code), remark: options.remark ?? "" },
    status: isStatus ? code : undefined,
  }
}

/** The faults that a test has scripted. The oldest rule that matches a request decides. */
export class Interceptions {
  readonly rules = new Set<Rule>()

  add<In, Out>(request: Request<In, Out>, options: typeof Options.Type): Rule {
    const { server, times, when } = options
    const matches = (seen: SeenRequest): boolean =>
      seen.command.code === request.code &&
      (server === undefined || server === seen.server) &&
      (when === undefined || when(request.decode(seen.command), seen))
    const rule: Rule = { matches, fault: faultOf(request, options), times, hits: 0 }
    if (times > 0) this.rules.add(rule)
    return rule
  }

  faultFor(seen: SeenRequest): Fault | undefined {
    for (const rule of this.rules) {
      const matches = Result.try(() => rule.matches(seen))
      if (Result.isFailure(matches)) {
        // This runs inside a client's write, where a throw would be hard to trace.
        const remark = `the \`when\` of an interception threw: ${describe(matches.failure)}`
        return { ...noFault, answer: Command.make({ code: ResponseCode.SystemError, remark }) }
      }
      if (!matches.success) continue
      if (++rule.hits >= rule.times) this.rules.delete(rule)
      return rule.fault
    }
    return undefined
  }
}
