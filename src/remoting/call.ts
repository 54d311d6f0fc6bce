import * as Effect from "effect/Effect"
import * as Result from "effect/Result"
import { ClientConfig } from "../model/ClientConfig.ts"
import type { Command } from "../model/Command.ts"
import { AccessDeniedError, BrokerError, type CallError, ProtocolError } from "../model/errors.ts"
import type { ReplyInfo, Request } from "../protocol/Request.ts"
import { ResponseCode } from "../protocol/ResponseCode.ts"
import { RemotingClient } from "./RemotingClient.ts"

/** Makes a typed request of one server. A reply that is not one of the request's answers fails. */
export type Call = <In, Out>(
  address: string,
  request: Request<In, Out>,
  input: NoInfer<In>,
  timeoutMillis?: number,
) => Effect.Effect<Out & ReplyInfo, CallError>

// Code 16 also means that a broker or topic is closed to reads or writes, which says nothing of the caller.
const closedToAll = /is forbidden|subscription group no permission|can not consume by broadcast/

const isAccessDenied = ({ code, remark }: Command): boolean =>
  code === ResponseCode.NoPermission ? !closedToAll.test(remark) : /AclException/.test(remark)

// RocketMQ 4 appends a line of its own stack.
const tidy = (remark: string): string => remark.replace(/, org\.apache\.rocketmq\.[\w.$]+\(.*$/s, "").slice(0, 1000)

/** The error for a reply that refuses. */
export const refusalOf = (address: string, reply: Command): AccessDeniedError | BrokerError => {
  const fields = { address, code: reply.code, remark: tidy(reply.remark) }
  return isAccessDenied(reply) ? new AccessDeniedError(fields) : new BrokerError(fields)
}

export const makeCall: Effect.Effect<Call, never, RemotingClient | ClientConfig> = Effect.gen(function* () {
  const remoting = yield* RemotingClient
  const { requestTimeout } = yield* ClientConfig
  return <In, Out>(address: string, request: Request<In, Out>, input: In, timeout: number = requestTimeout) =>
    Effect.flatMap(
      remoting.invoke(address, request.encode(input), { timeout }),
      (reply): Effect.Effect<Out & ReplyInfo, CallError> => {
        if (!request.answers.includes(reply.code)) return refusalOf(address, reply)
        const decoded = Result.try(() => request.decodeReply(reply))
        return Result.isSuccess(decoded)
          ? Effect.succeed(decoded.success)
          : new ProtocolError({ address, cause: decoded.failure })
      },
    )
})

/** Whether the server answered with this code. */
export const isRefusal = (error: { readonly _tag: string }, code: number): boolean =>
  error instanceof BrokerError && error.code === code

/** Turns the refusal that means "there is none" into undefined. */
export const orNone =
  (code: number) =>
  <A, E extends { readonly _tag: string }>(self: Effect.Effect<A, E>): Effect.Effect<A | undefined, E> =>
    Effect.catch(self, (error) => (isRefusal(error, code) ? Effect.undefined : Effect.fail(error)))
