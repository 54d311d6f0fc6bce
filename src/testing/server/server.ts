import * as Result from "effect/Result"
import * as Command from "../../model/Command.ts"
import { describe } from "../../model/errors.ts"
import { type Frame, FrameFlag } from "../../protocol/Frame.ts"
import { LockQueues } from "../../protocol/requests/locks.ts"
import { CheckFilter, GetConsumerConnections } from "../../protocol/requests/membership.ts"
import { LitePull } from "../../protocol/requests/pull.ts"
import { Send, SendBatch, SendLongForm } from "../../protocol/requests/send.ts"
import { ResponseCode } from "../../protocol/ResponseCode.ts"
import { type Call, type Handler, Refusal } from "./handler.ts"
import type { Fault } from "./interceptions.ts"
import { type Peer, Session } from "./session.ts"
import type { Cancel, Timers } from "./timers.ts"
import type { World } from "./world.ts"

const sendCodes: ReadonlySet<number> = new Set([Send.code, SendBatch.code, SendLongForm.code])

// A consumer makes these on its own clock, however idle it is.
const consumersRoutine: ReadonlySet<number> = new Set(
  [GetConsumerConnections, LockQueues, LitePull, CheckFilter].map(({ code }) => code),
)

const refusalFor = (error: unknown): Command.Command =>
  error instanceof Refusal
    ? Command.make({ code: error.code, remark: error.message })
    : Command.make({ code: ResponseCode.SystemError, remark: describe(error) })

/** What NameServers and brokers have in common: a process that takes connections, and can stop or freeze. */
export class Server {
  readonly world: World
  readonly name: string
  /** Where clients in memory reach it. */
  readonly address: string
  /** Where clients reach it over TCP, while the cluster listens. */
  tcpAddress: string | undefined
  readonly sessions = new Set<Session>()
  /** Each runs whenever the process stops, to forget what a real one keeps only in memory. */
  readonly onStop = new Set<() => void>()
  readonly #handlers = new Map<number, Handler>()
  readonly #overdue = new Set<() => void>()
  #state: "running" | "frozen" | "stopped" = "running"

  constructor(world: World, name: string, address: string) {
    this.world = world
    this.name = name
    this.address = address
  }

  get isActive(): boolean {
    return this.#state === "running"
  }

  get isStopped(): boolean {
    return this.#state === "stopped"
  }

  /** Milliseconds since 1970. */
  now(): number {
    return Math.floor(this.world.background.epochMillis())
  }

  /** The address at which that session's client can reach this server. */
  addressFor(session: Session): string {
    return (session.peer.overTcp ? this.tcpAddress : undefined) ?? this.address
  }

  /** For a family that takes over some requests of a code, and leaves the rest. */
  handlerOf(code: number): Handler | undefined {
    return this.#handlers.get(code)
  }

  install(handlers: ReadonlyArray<Handler>): void {
    for (const handler of handlers) this.#handlers.set(handler.code, handler)
  }

  /** Runs a task after a delay; or, if the server is then stopped or frozen, once it runs again. */
  after(millis: number, task: () => void, timers: Timers = this.world.timers): Cancel {
    const due = (): void => (this.isActive ? task() : void this.#overdue.add(due))
    const cancel = timers.after(millis, due)
    return () => {
      cancel()
      this.#overdue.delete(due)
    }
  }

  /** Like `after`, for work that a real server does in a sweep every `period`: it waits for the next sweep. */
  atSweep(period: number, millis: number, task: () => void): Cancel {
    const { now, timers } = this.world.routine
    return this.after(Math.ceil((now() + millis) / period) * period - now(), task, timers)
  }

  /** Nothing if the server is stopped. A frozen one still takes connections, as its kernel would. */
  accept(peer: Peer): Session | undefined {
    if (this.isStopped) return undefined
    const session = new Session(this, peer)
    this.sessions.add(session)
    session.onClose.add(() => this.sessions.delete(session))
    return session
  }

  stop(): void {
    this.#state = "stopped"
    for (const session of this.sessions) session.close()
    for (const listener of this.onStop) listener()
  }

  freeze(): void {
    if (this.isActive) this.#state = "frozen"
  }

  /** Starts a stopped server, or lets a frozen one go on. */
  start(): void {
    this.#state = "running"
    for (const session of this.sessions) session.thaw()
    for (const task of this.#overdue) {
      this.#overdue.delete(task)
      task()
    }
  }

  serve(session: Session, requests: Array<Frame>): void {
    if (this.world.settings.reorderSends) this.#shuffleSends(requests)
    for (const frame of requests) {
      if (!session.isOpen) return
      const seen = { server: this.name, client: session.peer.client, at: this.now(), command: frame }
      this.world.requests.add(seen)
      if (!consumersRoutine.has(frame.code)) this.world.routine.clock.resume()
      const fault = this.world.interceptions.faultFor(seen)
      if (!fault?.delay) this.#run(session, frame, fault)
      else {
        // The request dies with the process, but not with its connection.
        const cancel = this.after(fault.delay, () => {
          this.onStop.delete(cancel)
          this.#run(session, frame, fault)
        })
        this.onStop.add(cancel)
      }
    }
  }

  #shuffleSends(requests: Array<Frame>): void {
    const sends = requests.filter((frame) => sendCodes.has(frame.code))
    for (const [index, frame] of requests.entries()) {
      if (sendCodes.has(frame.code)) requests.splice(index, 1, ...sends.splice(this.world.random(sends.length), 1))
    }
  }

  #run(session: Session, frame: Frame, fault: Fault | undefined): void {
    if (fault?.lose === "request") return fault.disconnect ? session.close() : undefined
    const write = (reply: Command.Command): void => {
      if (fault?.disconnect) return session.close()
      if (frame.flag & FrameFlag.Oneway || fault?.lose === "reply") return
      try {
        session.write(reply, frame.opaque, FrameFlag.Reply)
      } catch (tooLarge) {
        session.write(refusalFor(tooLarge), frame.opaque, FrameFlag.Reply)
      }
    }
    const finish: Call["finish"] = (answer) => {
      const reply = Result.getOrElse(Result.try(answer), refusalFor)
      if (reply === undefined) return
      const code = reply.code === ResponseCode.Success ? (fault?.status ?? reply.code) : reply.code
      if (fault?.delayReply) this.after(fault.delayReply, () => write({ ...reply, code }))
      else write({ ...reply, code })
    }
    finish(() => {
      if (fault?.answer !== undefined) return fault.answer
      const handler = this.#handlers.get(frame.code)
      if (handler !== undefined) return handler.run({ session, frame, finish })
      throw new Refusal(ResponseCode.NotSupported, ` request type ${frame.code} not supported`)
    })
  }
}
