import type { Command } from "../../model/Command.ts"
import { Fifo } from "../../runtime/fifo.ts"

/** A request that reached a server. */
export interface SeenRequest {
  /** Such as `broker-a` or `nameserver-a`. */
  readonly server: string
  /** The client's id, or its address if it came over TCP. */
  readonly client: string
  /** Milliseconds since 1970, on Effect's clock. */
  readonly at: number
  readonly command: Command
}

const maxCount = 10_000
const maxBytes = 32 * 1024 * 1024

const sizeOf = ({ command }: SeenRequest): number =>
  Object.entries(command.extFields).reduce((sum, [name, value]) => sum + name.length + value.length, 0) +
  command.remark.length +
  command.body.length

/** The latest requests. */
export class RequestLog {
  readonly #seen = new Fifo<SeenRequest>()
  #bytes = 0

  add(request: SeenRequest): void {
    this.#seen.push(request)
    this.#bytes += sizeOf(request)
    while (this.#bytes > maxBytes || this.#seen.size > maxCount) {
      this.#bytes -= sizeOf(this.#seen.shift() ?? request)
    }
  }

  all(): ReadonlyArray<SeenRequest> {
    return [...this.#seen]
  }
}
