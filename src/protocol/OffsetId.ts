/** host = 4 or 16 address bytes | i32 port. An offset id is the upper-case hex of host | i64 commit-log offset. */
import * as Address from "../model/address.ts"
import { asBuffer, ByteWriter } from "./Bytes.ts"

/** An IP address and port as RocketMQ stores them. */
export const encodeHost = (address: string): Uint8Array => {
  const { host, port } = Address.split(address)
  const out = new ByteWriter(20)
  if (host.includes(":")) {
    const [head = [], tail = []] = host.split("::").map((part) => part.split(":").filter((group) => group !== ""))
    const gap = Array.from({ length: 8 - head.length - tail.length }, () => "0")
    for (const group of [...head, ...gap, ...tail]) out.uint16(parseInt(group, 16))
  } else {
    for (const part of host.split(".")) out.uint8(Number(part))
  }
  out.int32(port)
  return out.done()
}

/** `host:port`, with an IPv6 host in the long form that brokers advertise. */
export const decodeHost = (bytes: Uint8Array): string => {
  const buffer = asBuffer(bytes)
  const host =
    buffer.length === 8
      ? buffer.subarray(0, 4).join(".")
      : Array.from({ length: 8 }, (_, group) => buffer.readUInt16BE(group * 2).toString(16)).join(":")
  return Address.join({ host, port: buffer.readInt32BE(buffer.length - 4) })
}

const digit = (word: number, shift: number): number => "0123456789ABCDEF".charCodeAt((word >>> shift) & 15)
// Every received message has an id, and those of one broker differ only in their last four bytes for 4 GiB of its log.
let last = { storeHost: new Uint8Array(0) as Uint8Array, block: -1, prefix: "" }

const isLastHost = (host: Uint8Array): boolean => {
  for (let index = 0; index < host.length; index++) if (host[index] !== last.storeHost[index]) return false
  return host.length === last.storeHost.length
}

export const encodeOffsetId = (storeHost: Uint8Array, commitLogOffset: bigint): string => {
  const offset = Number(commitLogOffset)
  const block = Math.floor(offset / 2 ** 32)
  if (block === last.block && isLastHost(storeHost)) {
    const low = offset >>> 0
    const [a, b, c, d] = [digit(low, 28), digit(low, 24), digit(low, 20), digit(low, 16)]
    return last.prefix + String.fromCharCode(a, b, c, d, digit(low, 12), digit(low, 8), digit(low, 4), digit(low, 0))
  }
  const id = (asBuffer(storeHost).toString("hex") + commitLogOffset.toString(16).padStart(16, "0")).toUpperCase()
  if (offset >= 0 && Number.isSafeInteger(offset))
    last = { storeHost: Uint8Array.from(storeHost), block, prefix: id.slice(0, -8) }
  return id
}

export interface OffsetId {
  readonly address: string
  readonly commitLogOffset: bigint
}

/** Undefined for text of another shape. */
export const decodeOffsetId = (id: string): OffsetId | undefined => {
  if (!/^(?:[\da-f]{32}|[\da-f]{56})$/i.test(id)) return undefined
  const bytes = Buffer.from(id, "hex")
  return { address: decodeHost(bytes.subarray(0, -8)), commitLogOffset: bytes.readBigInt64BE(bytes.length - 8) }
}

let lastServer = { hex: "", attributes: [] as ReadonlyArray<readonly [string, unknown]> }

/** The span attributes for the broker that an offset id names. Neighbouring messages mostly name the same one. */
export const serverAttributes = (id: string): ReadonlyArray<readonly [string, unknown]> => {
  const hex = id.slice(0, -16)
  if (hex === lastServer.hex) return lastServer.attributes
  const address = decodeOffsetId(id)?.address
  if (address === undefined) return []
  const { host, port } = Address.split(address)
  lastServer = { hex, attributes: Object.entries({ "server.address": host, "server.port": port }) }
  return lastServer.attributes
}
