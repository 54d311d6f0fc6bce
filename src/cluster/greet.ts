import * as Effect from "effect/Effect"
import { BrokerError, type CallError } from "../model/errors.ts"
import { autoCreateKey } from "../protocol/names.ts"
import { GetClusterInfo, GetRoute } from "../protocol/requests/nameServer.ts"
import { ResponseCode } from "../protocol/ResponseCode.ts"
import { refusalOf } from "../remoting/call.ts"
import type { RemotingClientService } from "../remoting/RemotingClient.ts"

/** Succeeds if the server at this address can serve as a NameServer. */
export const greet = Effect.fnUntraced(function* (
  remoting: RemotingClientService,
  address: string,
  timeout: number,
): Effect.fn.Return<true, CallError> {
  const reply = yield* remoting.invoke(address, GetClusterInfo.encode({}), { timeout })
  if (reply.code === ResponseCode.Success) return true
  if (reply.code !== ResponseCode.NotSupported && reply.code !== ResponseCode.NoPermission)
    return yield* refusalOf(address, reply)
  // A 5.x proxy serves routes and nothing else of a NameServer's; a broker serves neither.
  const route = yield* remoting.invoke(address, GetRoute.encode({ topic: autoCreateKey }), { timeout })
  if (route.code !== ResponseCode.NotSupported) return true
  return yield* new BrokerError({ address, code: route.code, remark: "it is a broker, not a NameServer" })
})
