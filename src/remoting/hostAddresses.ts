import dns from "node:dns"
import type { LookupFunction } from "node:net"

const maxHosts = 1000

/** Why a connection was given up: its server was silent, and its host name has other addresses to try. */
export class SilentAddress extends Error {
  readonly others: number

  constructor(others: number) {
    super("it did not answer, so the next address of its host name is tried")
    this.others = others
  }
}

/** Orders the addresses of each host name, so that a new connection tries last the ones that have failed. */
export class HostAddresses {
  /** By `host:port`, from the oldest failure to the newest. */
  readonly #failed = new Map<string, ReadonlyArray<string>>()

  /** A lookup for one connection. It tells `onFound` how many addresses there are. */
  lookup(address: string, onFound: (count: number) => void): LookupFunction {
    return (host, options, callback) =>
      dns.lookup(host, { ...options, all: true }, (error, found) => {
        if (error !== null) return callback(error, [])
        const failed = this.#failed.get(address) ?? []
        const sorted = found.toSorted((a, b) => failed.indexOf(a.address) - failed.indexOf(b.address))
        const [first] = sorted
        onFound(sorted.length)
        if (options.all || first === undefined) callback(error, sorted)
        else callback(error, first.address, first.family)
      })
  }

  failed(address: string, ip: string): void {
    const earlier = (this.#failed.get(address) ?? []).filter((other) => other !== ip)
    if (this.#failed.size >= maxHosts) this.#failed.clear()
    this.#failed.set(address, [...earlier.slice(-15), ip])
  }
}
