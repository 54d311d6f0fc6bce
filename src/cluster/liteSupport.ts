import * as Effect from "effect/Effect"
import * as Semaphore from "effect/Semaphore"
import { type CallError, UnsupportedFeatureError } from "../model/errors.ts"
import { asBuffer } from "../protocol/Bytes.ts"
import { GetBrokerSettings } from "../protocol/requests/lite.ts"
import { ResponseCode } from "../protocol/ResponseCode.ts"
import { isRefusal, makeCall } from "../remoting/call.ts"
import { monotonicClock } from "../runtime/background.ts"

// A broker without these accepts the message and ignores the field. Only its settings tell.
const features = {
  "lite topics": {
    settings: [/^enableLmq=true$/m, /^enableMultiDispatch=true$/m, /^liteEventCheckInterval=/m],
    advice: "They need a direct connection to RocketMQ 5.5 or later, with enableLmq=true and enableMultiDispatch=true.",
  },
  priority: { settings: [/^priorityOrderAsc=/m], advice: "It needs a direct connection to RocketMQ 5.5 or later." },
}

type Feature = keyof typeof features

const rememberMillis = { present: 60_000, absent: 1000 }
const maxBrokers = 10_000

/** Makes the check that a broker has lite topics, or priority. An account that may not read its settings is trusted. */
export const make = Effect.gen(function* () {
  const [call, now] = yield* Effect.all([makeCall, monotonicClock])
  const known = new Map<string, { readonly turn: Semaphore.Semaphore; has: boolean; until: number }>()

  const ask = (address: string, feature: Feature, timeout: number | undefined): Effect.Effect<boolean, CallError> =>
    call(address, GetBrokerSettings, {}, timeout).pipe(
      Effect.map(({ body }) => features[feature].settings.every((line) => line.test(asBuffer(body).toString()))),
      Effect.catch((error) => {
        if (error._tag === "AccessDeniedError") return Effect.succeed(true)
        return isRefusal(error, ResponseCode.NotSupported) ? Effect.succeed(false) : Effect.fail(error)
      }),
    )

  return Effect.fnUntraced(function* (
    address: string,
    feature: Feature,
    timeout?: number,
  ): Effect.fn.Return<void, CallError | UnsupportedFeatureError> {
    const key = `${feature} ${address}`
    const entry = known.get(key) ?? { turn: Semaphore.makeUnsafe(1), has: false, until: 0 }
    if (now() >= entry.until) {
      if (known.size >= maxBrokers) known.clear()
      known.set(key, entry)
      const deadline = timeout && now() + timeout
      yield* entry.turn.withPermit(
        Effect.gen(function* () {
          if (now() < entry.until) return
          entry.has = yield* ask(address, feature, deadline && Math.max(deadline - now(), 1))
          entry.until = now() + rememberMillis[entry.has ? "present" : "absent"]
        }),
      )
    }
    if (!entry.has) return yield* new UnsupportedFeatureError({ feature, address, advice: features[feature].advice })
  })
})
