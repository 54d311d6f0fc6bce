import { EventEmitter } from "node:events"
import { createInterface } from "node:readline"
import { compileJava } from "./Jars.ts"
import type {
  JavaCompression,
  JavaConsumer,
  JavaConsumerOptions,
  JavaDelivery,
  JavaMessage,
  JavaPeer,
  JavaPeerOptions,
  JavaReceived,
  JavaSendResult,
} from "./JavaPeerTypes.ts"
import { makeHome, startJvm } from "./Jvm.ts"
import { nameServerOf, type Release } from "./Target.ts"

type Wire<A> = Omit<A, "body" | "text"> & { readonly body: string }

/** A line from the peer: the outcome of command `id`, or a delivery to the consumer that command started. */
interface Line {
  readonly id: number
  readonly result?: unknown
  readonly error?: string
  readonly delivery?: Wire<JavaDelivery>
}

/** By default Java takes up to 20 s to find a new retry topic, and 4.9.3 as long to start on a queue it has locked. */
const quickRebalance = ["waitInterval", "lockInterval"].map((name) => `-Drocketmq.client.rebalance.${name}=1000`)

const base64 = (body: string | Uint8Array): string => Buffer.from(body).toString("base64")

const toWire = (message: JavaMessage): Wire<JavaMessage> => ({ ...message, body: base64(message.body) })

const bodyOf = (wire: { readonly body: string }): Pick<JavaReceived, "body" | "text"> => {
  const body = Buffer.from(wire.body, "base64")
  return { body, text: body.toString() }
}

/** The class path of the peer, compiled for one release. */
export const peerClasses = (version: Release): Promise<string> => compileJava(version, new URL("java", import.meta.url))

/** Starts one JVM that serves any number of sends and consumers. */
export const startJavaPeer = async (options: JavaPeerOptions): Promise<JavaPeer> => {
  const { version, namespace, credentials } = options
  const settings = JSON.stringify({ nameServer: nameServerOf(options), namespace, ...credentials })
  const classPath = await peerClasses(version)
  const home = makeHome(version, "OFF", options.files)
  const jvmFlags = [...quickRebalance, ...(options.jvmFlags ?? [])]
  const jvm = startJvm(home, classPath, ["Peer", settings], { ...options, jvmFlags })

  const pending = new Map<number, (line: Line) => void>()
  const listeners = new Map<number, (delivery: JavaDelivery) => void>()
  let lastId = 0
  let ending: string | undefined

  createInterface({ input: jvm.child.stdout }).on("line", (text) => {
    // A kill can cut the last line short, and the JVM itself may print a warning.
    if (!text.startsWith("{") || jvm.child.killed) return
    const line = JSON.parse(text) as Line
    if (line.delivery) listeners.get(line.id)?.({ ...line.delivery, ...bodyOf(line.delivery) })
    else pending.get(line.id)?.(line)
  })
  void jvm.ended.then((code) => {
    ending = jvm.child.killed ? "it was stopped" : `it ended with code ${code}:\n${jvm.output()}`
    for (const [id, settle] of pending) settle({ id, error: ending })
  })

  const call = <A>(command: string, fields: object, id = ++lastId): Promise<A> =>
    new Promise((resolve, reject) => {
      const settle = (line: Line): void => {
        pending.delete(id)
        if (line.error === undefined) resolve(line.result as A)
        else reject(new Error(`The Java ${version} peer could not ${command}: ${line.error}`))
      }
      if (ending !== undefined) return settle({ id, error: ending })
      pending.set(id, settle)
      jvm.child.stdin.write(`${JSON.stringify({ ...fields, command, id })}\n`)
    })

  const consume = async (consumer: JavaConsumerOptions): Promise<JavaConsumer> => {
    const id = ++lastId
    const deliveries: Array<JavaDelivery> = []
    const events = new EventEmitter()
    listeners.set(id, (delivery) => {
      deliveries.push(delivery)
      consumer.onDelivery?.(delivery)
      events.emit("delivery")
    })
    return {
      clientId: await call<string>("consume", consumer, id),
      deliveries,
      waitFor: (until, timeoutMillis = 60_000) =>
        new Promise((resolve, reject) => {
          const timer = setTimeout(() => {
            events.off("delivery", check)
            reject(new Error(`${consumer.group} had only ${deliveries.length} deliveries after ${timeoutMillis} ms.`))
          }, timeoutMillis)
          const check = (): void => {
            if (typeof until === "number" ? deliveries.length < until : !until(deliveries)) return
            clearTimeout(timer)
            events.off("delivery", check)
            resolve([...deliveries])
          }
          events.on("delivery", check)
          check()
        }),
      assignments: () => call("assignments", { consumer: id }),
      stop: () => call("stopConsumer", { consumer: id }),
    }
  }

  const codec = (command: string) => async (type: JavaCompression, body: Uint8Array) =>
    Buffer.from(await call<string>(command, { type, body: base64(body) }), "base64")

  const stop = async (): Promise<void> => {
    await jvm.kill()
    home.remove()
  }
  await call("start", {}).catch(async (error: unknown) => {
    await stop()
    throw error
  })

  return {
    createTopic: (topic, queues = 4) => call("createTopic", { topic, queues }),
    send: (message) => call<JavaSendResult>("send", toWire(message)),
    sendAll: (messages) => call("sendAll", { messages: messages.map(toWire) }),
    sendBatch: (messages) => call("sendBatch", { messages: messages.map(toWire) }),
    request: async (message, timeoutMillis = 30_000) => {
      const reply = await call<Wire<JavaReceived>>("request", { ...toWire(message), timeoutMillis })
      return { ...reply, ...bodyOf(reply) }
    },
    consume,
    joinLitePull: (member) => call("joinLitePull", member),
    compress: codec("compress"),
    decompress: codec("decompress"),
    stop,
  }
}
