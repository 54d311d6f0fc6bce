import type * as Types from "effect/Types"
import * as Command from "../model/Command.ts"
import type { Body } from "./Body.ts"
import { type Fields, header, type Values } from "./Field.ts"
import { ResponseCode } from "./ResponseCode.ts"

/** What every reply tells beside its own fields. */
export interface ReplyInfo {
  readonly code: number
  readonly remark: string
  readonly version: number
}

/** One request of the protocol, for both sides of a connection. The decoders throw on malformed input. */
export interface Request<In, Out> {
  readonly name: string
  readonly code: number
  /** The response codes whose reply has this request's reply fields. Any other is a refusal. */
  readonly answers: ReadonlyArray<number>
  encode(input: In): Command.Command
  decode(command: Command.Command): In
  encodeReply(output: Out, code?: number): Command.Command
  decodeReply(command: Command.Command): Out & ReplyInfo
}

/** What a request carries. */
export type Input<R> = R extends Request<infer In, infer _> ? In : never
export type Output<R> = R extends Request<infer _, infer Out> ? Out : never

interface Part<F extends Fields, B> {
  readonly header?: F
  readonly body?: Body<B>
}

type PartValue<F extends Fields, B> = Types.Simplify<Values<F> & ([B] extends [never] ? unknown : { readonly body: B })>
type NoFields = Record<never, never>

interface PartCodec<A> {
  readonly encode: (code: number, value: A) => Command.Command
  readonly decode: (command: Command.Command) => A
}

const partCodec = <A>({ body, header: fields = {} }: Part<Fields, unknown>): PartCodec<A> => {
  const codec = header(fields)
  return {
    encode: (code, value) => {
      const values = value as Readonly<Record<string, unknown>>
      const extFields = codec.encode(values)
      return Command.make(
        body === undefined ? { code, extFields } : { code, extFields, body: body.encode(values.body) },
      )
    },
    decode: (command) => {
      const values = codec.decode(command.extFields)
      if (body !== undefined) values.body = body.decode(command.body)
      return values as A
    },
  }
}

/** Defines a request. Its value is its header fields, plus `body` if it has one; likewise its reply. */
export const make = <F extends Fields = NoFields, B = never, RF extends Fields = NoFields, RB = never>(
  name: string,
  code: number,
  request: Part<F, B>,
  reply: Part<RF, RB> & { readonly codes?: ReadonlyArray<number> } = {},
): Request<PartValue<F, NoInfer<B>>, PartValue<RF, NoInfer<RB>>> => {
  const input = partCodec<PartValue<F, B>>(request)
  const output = partCodec<PartValue<RF, RB>>(reply)
  return {
    name,
    code,
    answers: [ResponseCode.Success, ...(reply.codes ?? [])],
    encode: (value) => input.encode(code, value),
    decode: input.decode,
    encodeReply: (value, replyCode = ResponseCode.Success) => output.encode(replyCode, value),
    decodeReply: (command) => {
      const reply = output.decode(command) as PartValue<RF, RB> & Types.Mutable<ReplyInfo>
      reply.code = command.code
      reply.remark = command.remark
      reply.version = command.version
      return reply
    },
  }
}
