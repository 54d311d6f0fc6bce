/**
 * frame         = i32 length of the rest | u8 header kind | u24 header length | header | body
 * binary header = i16 code | u8 language | i16 version | i32 opaque | i32 flag | i32 n, remark | i32 n, entries
 * entry         = i16 n, key | i32 n, value
 */
import * as Predicate from "effect/Predicate"
import type { Command } from "../model/Command.ts"
import { asBuffer, ByteReader, ByteWriter } from "./Bytes.ts"
import { Malformed } from "./Malformed.ts"

/** A command as it travels. */
export interface Frame extends Command {
  /** Pairs a reply with its request. */
  readonly opaque: number
  readonly flag: number
  /** The sender's implementation language, such as `JAVA`. */
  readonly language: string
}

export const FrameFlag = { Request: 0, Reply: 1, Oneway: 2 } as const

/** Servers close the connection on a longer frame. */
export const maxFrameSize = 16 * 1024 * 1024

/** A reply to a pop holds a message of any size from each of up to 32 queues. */
export const maxReplySize = 32 * maxFrameSize

export type HeaderKind = "binary" | "json"

const languages: ReadonlyArray<string> =
  "JAVA CPP DOTNET PYTHON DELPHI ERLANG RUBY OTHER HTTP GO PHP OMS RUST NODE_JS".split(" ")
// RocketMQ 4 does not know NODE_JS, and then fails to reset the group's offsets.
const ownLanguage = "OTHER"
const binaryFixedSize = 21

// From this size a body costs more to copy than to write on its own.
const separateBodySize = 4096

/**
 * One frame, in one piece or two: a large body is the command's own bytes, not a copy. Codes that do not fit the binary
 * header's 16 bits get the JSON header.
 */
export const encodeFrameParts = (
  command: Command,
  opaque: number,
  flag: number,
  kind: HeaderKind = "binary",
): ReadonlyArray<Uint8Array> => {
  const { body } = command
  const binary = kind === "binary" && command.code <= 0x7fff
  const isSeparate = body.length >= separateBodySize
  const out = (binary ? startBinary : startJson)(command, opaque, flag, isSeparate ? 0 : body.length)
  const size = out.position + body.length
  if (size > maxFrameSize && !(flag & FrameFlag.Reply))
    throw new Malformed(`a frame of ${size} bytes is over the 16 MiB limit`)
  out.buffer.writeInt32BE(size - 4, 0)
  out.buffer.writeInt32BE((binary ? 1 << 24 : 0) | (out.position - 8), 4)
  if (isSeparate) return [out.done(), body]
  out.bytes(body)
  return [out.done()]
}

/** One whole frame. */
export const encodeFrame = (command: Command, opaque: number, flag: number, kind?: HeaderKind): Buffer =>
  Buffer.concat(encodeFrameParts(command, opaque, flag, kind))

const startBinary = (command: Command, opaque: number, flag: number, room: number): ByteWriter => {
  const { extFields } = command
  // A UTF-16 unit takes at most 3 bytes, and guessing high is cheaper than measuring.
  let capacity = 8 + binaryFixedSize + command.remark.length * 3 + room
  for (const key in extFields) capacity += 6 + (key.length + (extFields[key] ?? "").length) * 3
  const out = new ByteWriter(capacity)
  out.position = 8
  out.uint16(command.code)
  out.uint8(languages.indexOf(ownLanguage))
  out.uint16(command.version)
  out.int32(opaque)
  out.int32(flag)
  out.text(4, command.remark)
  const entries = (out.position += 4)
  for (const key in extFields) {
    out.text(2, key)
    out.text(4, extFields[key] ?? "")
  }
  out.buffer.writeInt32BE(out.position - entries, entries - 4)
  return out
}

const startJson = (
  { code, extFields, remark, version }: Command,
  opaque: number,
  flag: number,
  room: number,
): ByteWriter => {
  const header = Buffer.from(
    JSON.stringify({ code, extFields, flag, language: ownLanguage, opaque, remark: remark || undefined, version }),
  )
  const out = new ByteWriter(8 + header.length + room)
  out.position = 8
  out.bytes(header)
  return out
}

const decodeBinary = (header: ByteReader, body: Uint8Array): Frame => {
  const code = header.uint16()
  const language = languages[header.uint8()] ?? ownLanguage
  const version = header.uint16()
  const opaque = header.int32()
  const flag = header.int32()
  const remark = header.text(header.int32())
  const entries = new ByteReader(header.buffer, header.skip(header.int32()), header.position)
  const extFields: Record<string, string> = {}
  while (entries.position < entries.end) extFields[entries.text(entries.uint16())] = entries.text(entries.int32())
  return { code, extFields, body, remark, version, opaque, flag, language }
}

const decodeJson = (text: string, body: Uint8Array): Frame => {
  const header: unknown = JSON.parse(text)
  if (!Predicate.isObject(header)) throw new Malformed("a JSON header is not an object")
  const { code, extFields = {}, flag = 0, language, opaque = 0, remark, version = 0 } = header
  if (!isInt(code) || !isInt(flag) || !isInt(opaque) || !isInt(version) || !Predicate.isObject(extFields)) {
    throw new Malformed("a JSON header has a field of the wrong type")
  }
  for (const key in extFields) {
    const value = extFields[key]
    // The C++ client writes numbers bare, and brokers accept that.
    if (typeof value === "number" || typeof value === "boolean") extFields[key] = String(value)
    else if (typeof value !== "string") throw new Malformed("a JSON header has an extField that is not a string")
  }
  return {
    code,
    extFields: extFields as Record<string, string>,
    body,
    remark: typeof remark === "string" ? remark : "",
    version,
    opaque,
    flag,
    language: typeof language === "string" ? language : ownLanguage,
  }
}

const isInt = (value: unknown): value is number => typeof value === "number" && (value | 0) === value

// Real headers are a few hundred bytes, or 32 KiB of escaped properties. Parsing megabytes of JSON would stall the process.
const maxHeaderSize = 1024 * 1024

const noBytes: Buffer = Buffer.alloc(0)

// A view keeps all of its memory alive, so a body that is under a quarter of it is copied out.
const bodyOf = (buffer: Buffer, start: number, end: number): Buffer => {
  if (start === end) return noBytes
  const view = buffer.subarray(start, end)
  return view.length * 4 < view.buffer.byteLength ? Buffer.from(view) : view
}

const decodeFrame = (buffer: Buffer, start: number, end: number): Frame => {
  const reader = new ByteReader(buffer, start + 4, end)
  const word = reader.int32()
  const headerLength = word & 0xffffff
  if (headerLength > maxHeaderSize) throw new Malformed(`a header of ${headerLength} bytes is over the 1 MiB limit`)
  const headerStart = reader.skip(headerLength)
  const body = bodyOf(buffer, reader.position, end)
  if (word >>> 24 === 0) return decodeJson(buffer.toString("utf8", headerStart, reader.position), body)
  if (word >>> 24 === 1) return decodeBinary(new ByteReader(buffer, headerStart, reader.position), body)
  throw new Malformed(`header kind ${word >>> 24} is unknown`)
}

const frameSize = (buffer: Buffer, start: number, maxSize: number): number => {
  const size = buffer.readUInt32BE(start) + 4
  if (size >= 8 && size <= maxSize) return size
  if (buffer.toString("latin1", start, start + 4) === "HTTP") throw new Malformed("it is an HTTP server, not RocketMQ")
  if (buffer[start] === 0x15 && buffer[start + 1] === 3) throw new Malformed("it expects TLS; set the tls option")
  throw new Malformed(`it announced a frame of ${size} bytes, so it is not RocketMQ`)
}

/** Both as one view, if the second begins where the first ends. */
const adjoin = (first: Buffer, second: Uint8Array): Buffer | undefined =>
  first.buffer === second.buffer && first.byteOffset + first.length === second.byteOffset
    ? Buffer.from(first.buffer, first.byteOffset, first.length + second.length)
    : undefined

/** Cuts a byte stream into frames, whose bodies may be views of the chunks given. After a throw it is of no further use. */
export class FrameDecoder {
  /** A frame that announces more is refused. */
  maxSize: number = maxFrameSize
  /** The start of an unfinished frame, while it lies in one piece of memory. */
  #rest = noBytes
  /** Else room for the whole of it: holding its chunks instead would cost far more if they were tiny. */
  #partial: Buffer | undefined
  #filled = 0

  /** Whether part of a frame has come, and the rest has not. */
  get isMidFrame(): boolean {
    return this.#partial !== undefined || this.#rest.length > 0
  }

  push(chunk: Uint8Array): Array<Frame> {
    const frames: Array<Frame> = []
    const buffer = this.#rest.length === 0 ? asBuffer(chunk) : this.#continued(chunk)
    let start = 0
    this.#rest = noBytes
    if (this.#partial !== undefined) {
      start = buffer.copy(this.#partial, this.#filled)
      this.#filled += start
      if (this.#filled < this.#partial.length) return frames
      frames.push(decodeFrame(this.#partial, 0, this.#filled))
      this.#partial = undefined
    }
    while (buffer.length - start >= 4) {
      const end = start + frameSize(buffer, start, this.maxSize)
      if (end > buffer.length) break
      frames.push(decodeFrame(buffer, start, end))
      start = end
    }
    if (start < buffer.length) this.#rest = buffer.subarray(start)
    return frames
  }

  /** The bytes to go on with: the rest and the chunk together, or the chunk once the rest is in `#partial`. */
  #continued(chunk: Uint8Array): Buffer {
    const rest = this.#rest
    const both = adjoin(rest, chunk)
    if (both !== undefined || rest.length < 4) return both ?? Buffer.concat([rest, chunk])
    this.#partial = Buffer.allocUnsafe(frameSize(rest, 0, this.maxSize))
    this.#filled = rest.copy(this.#partial)
    return asBuffer(chunk)
  }
}
