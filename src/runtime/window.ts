/** How a request ended. `written` is for one that has no reply, and `refused` for one that says nothing of the load. */
export type Ending = "answered" | "written" | "refused" | "busy" | "lost"

const [firstBytes, leastBytes, mostBytes] = [64 * 1024, 16 * 1024, 16 * 1024 * 1024]
const [firstRequests, mostRequests] = [16, 2048]
// Commits, locks and heartbeats share the link, and wait about this long behind bulk.
const targetDelay = 250
// The limits rise with the round trip, so that they allow at least this much in a millisecond.
const [bytesPerMilli, requestsPerMilli] = [40_000, 10]
// The thinnest link that is planned for, in bytes a millisecond.
const thinLink = 80
const longLatency = 1500
// After a broker was busy, the limit on requests grows slowly for this long.
const cautionMillis = 5000

/**
 * How much may be in flight to or from one broker. As in TCP, it grows while replies come promptly, and shrinks when
 * they slow down or the broker says that it is busy. It has no clock: callers give the times, in milliseconds.
 */
export class Window {
  /** In flight. */
  bytes: number = 0
  requests: number = 0
  byteLimit: number = firstBytes
  requestLimit: number = firstRequests
  /** The shortest latency seen, which stands for the round trip with no queue. */
  roundTrip: number = 0
  readonly #near: { readonly bytes: number; readonly requests: number }
  #leastSince = -Infinity
  #busyAt = -Infinity

  /** `near` is the most for a broker with no round trip to speak of. More would only wait at one end or the other. */
  constructor(near: { readonly bytes: number; readonly requests: number }) {
    this.#near = near
  }

  /** Any one request may then go, whatever its size. */
  get hasRoom(): boolean {
    return this.bytes < this.byteLimit && this.requests < Math.floor(this.requestLimit)
  }

  /** How long the bytes in flight may need on the link, in whole seconds' worth of milliseconds. */
  get transit(): number {
    const rate = this.byteLimit > firstBytes ? this.byteLimit / (this.roundTrip + 4 * targetDelay) : 0
    return Math.floor(this.bytes / Math.max(rate, thinLink) / 1000) * 1000
  }

  take(requests: number, bytes: number): void {
    this.requests += requests
    this.bytes += bytes
  }

  /** One request has ended. It took `bytes` from the window, and `moved` of them crossed the link. */
  release(bytes: number, ending: Ending, startedAt: number, now: number, moved: number = bytes): void {
    if (ending === "answered") this.#adaptBytes(moved, startedAt, now)
    if (ending === "answered" || ending === "written") this.#allowMoreRequests(now)
    if (ending === "lost") this.byteLimit = Math.min(this.byteLimit, firstBytes)
    // Those that began before the last cut were too many already.
    if (ending === "busy" && startedAt >= this.#busyAt) {
      this.requestLimit = Math.max(Math.min(this.requestLimit, this.requests) / 2, 1)
      this.#busyAt = now
    }
    this.requests--
    this.bytes -= bytes
  }

  #adaptBytes(moved: number, startedAt: number, now: number): void {
    const latency = now - startedAt
    // A request that was made at the least size met no queue of ours, so it shows the path as it is now.
    this.roundTrip = startedAt > this.#leastSince ? latency : Math.min(this.roundTrip, latency)
    const delay = latency - this.roundTrip
    // One large request that fills a thin link for seconds must not be joined by a second.
    const fillsLink = latency > longLatency && moved > (latency * thinLink) / 2
    // Over one window of replies, this takes away half of the part that is too much.
    const excess = fillsLink ? 1 : delay > targetDelay ? (delay - targetDelay) / latency : 0
    if (excess > 0) this.byteLimit = Math.max(this.byteLimit - (moved * excess) / 2, leastBytes)
    else if (this.bytes >= this.byteLimit / 4) {
      const growth = Math.min(moved, this.byteLimit) * 2 * (1 - delay / targetDelay) ** 2
      this.byteLimit = Math.min(this.byteLimit + growth, this.#near.bytes + this.roundTrip * bytesPerMilli, mostBytes)
    }
    this.#leastSince = this.byteLimit === leastBytes ? Math.min(this.#leastSince, now) : Infinity
  }

  #allowMoreRequests(now: number): void {
    if (this.requests < this.requestLimit / 2) return
    const growth = now < this.#busyAt + cautionMillis ? 0.1 / this.requestLimit : 1
    const most = Math.min(this.#near.requests + this.roundTrip * requestsPerMilli, mostRequests)
    this.requestLimit = Math.min(this.requestLimit + growth, most)
  }
}
