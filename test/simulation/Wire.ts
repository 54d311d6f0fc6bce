import * as Effect from "effect/Effect"
import * as Exit from "effect/Exit"
import * as Scope from "effect/Scope"
import { ConnectionError } from "../../src/index.ts"
import type { TransportService } from "../../src/remoting/Transport.ts"
import type { Loop } from "./Loop.ts"

interface Path {
  readonly address: string
  /** The server's end. */
  readonly scope: Scope.Closeable
  isLost: boolean
}

/** One process's network: it adds latency to the fake's, can lose connections for good, and dies with the process. */
export class Wire {
  readonly #loop: Loop
  readonly #latency: () => number
  readonly #paths = new Set<Path>()
  readonly #swallowed = new Set<string>()
  #isDead = false

  constructor(loop: Loop, latency: () => number) {
    this.#loop = loop
    this.#latency = latency
  }

  /** Until the result is called, a connection to that address that carries a byte is lost, and neither end is told. */
  swallow(address: string): () => void {
    this.#swallowed.add(address)
    return () => this.#swallowed.delete(address)
  }

  /** The process is gone. If it was the machine that went, servers are not told. */
  die(silently: boolean): Effect.Effect<void> {
    this.#isDead = true
    for (const path of this.#paths) path.isLost = true
    return silently ? Effect.void : this.closeLost
  }

  /** Closes the servers' ends of lost connections. */
  readonly closeLost = Effect.suspend(() =>
    Effect.forEach([...this.#paths], ({ isLost, scope }) => (isLost ? Scope.close(scope, Exit.void) : Effect.void), {
      discard: true,
    }),
  )

  /** One direction of a connection, which keeps its order. */
  #direction(path: Path) {
    const waiting: Array<() => void> = []
    let due = 0
    const arrive = () => {
      const task = waiting.shift()
      if (task !== undefined && !(path.isLost ||= this.#swallowed.has(path.address))) task()
    }
    return {
      carry: (task: () => void) => {
        waiting.push(task)
        due = Math.max(due, this.#loop.now + this.#latency())
        if (due === this.#loop.now) arrive()
        else this.#loop.at(due, arrive)
      },
      flush: () => {
        while (waiting.length > 0) arrive()
      },
    }
  }

  over(inner: TransportService): TransportService {
    return {
      connect: (address, listener) =>
        Effect.gen({ self: this }, function* () {
          if (this.#isDead) return yield* new ConnectionError({ address, notSent: true, cause: "the process is dead" })
          const path: Path = { address, scope: yield* Scope.make(), isLost: false }
          const [up, down] = [this.#direction(path), this.#direction(path)]
          let isOpen = true
          this.#paths.add(path)
          yield* Effect.addFinalizer(() => {
            isOpen = false
            up.flush()
            if (path.isLost) return Effect.void
            this.#paths.delete(path)
            return Scope.close(path.scope, Exit.void)
          })
          const link = yield* inner
            .connect(address, {
              onData: (chunk) => down.carry(() => isOpen && listener.onData(chunk)),
              onClose: (cause) => down.carry(() => isOpen && listener.onClose(cause)),
              onDrain: () => {},
            })
            .pipe(Scope.provide(path.scope))
          return {
            write: (bytes) => {
              up.carry(() => link.write(bytes))
              return true
            },
          }
        }),
    }
  }
}
