import { Malformed } from "./Malformed.ts"

/** How one value of a header travels as text. Plain functions: a Schema per frame would cost more than the frame. */
export interface Field<A> {
  /** Its name on the wire, where that differs from ours. */
  readonly wireName?: string
  readonly isOptional: boolean
  encode(value: A): string
  /** Undefined for text that is not such a value. */
  decode(text: string): A | undefined
}

export interface OptionalField<A> extends Field<A> {
  readonly isOptional: true
}

const integerText = /^-?\d{1,19}$/

export const string: Field<string> = { isOptional: false, encode: (value) => value, decode: (text) => text }

export const boolean: Field<boolean> = { isOptional: false, encode: String, decode: (text) => text === "true" }

/** Refuses an integer past 2^53, which a `number` would round. */
export const int: Field<number> = {
  isOptional: false,
  encode: String,
  decode: (text) => (integerText.test(text) && Number.isSafeInteger(Number(text)) ? Number(text) : undefined),
}

export const long: Field<bigint> = {
  isOptional: false,
  encode: String,
  decode: (text) => (integerText.test(text) ? BigInt(text) : undefined),
}

export const optional = <A>(field: Field<A>): OptionalField<A> => ({ ...field, isOptional: true })

export const named = <F extends Field<unknown>>(wireName: string, field: F): F => ({ ...field, wireName })

export type Fields = Readonly<Record<string, Field<unknown>>>

type ValueOf<F> = F extends Field<infer A> ? A : never

/** The values of a header with these fields. */
export type Values<F extends Fields> = {
  readonly [K in keyof F as F[K] extends OptionalField<unknown> ? never : K]: ValueOf<F[K]>
} & {
  readonly [K in keyof F as F[K] extends OptionalField<unknown> ? K : never]?: ValueOf<F[K]> | undefined
}

export interface Header {
  readonly encode: (values: Readonly<Record<string, unknown>>) => Record<string, string>
  readonly decode: (extFields: Readonly<Record<string, string>>) => Record<string, unknown>
}

export const header = (fields: Fields): Header => {
  const slots = Object.entries(fields).map(([name, field]) => ({ name, wireName: field.wireName ?? name, field }))
  return {
    encode: (values) => {
      const extFields: Record<string, string> = {}
      for (const { field, name, wireName } of slots) {
        const text = values[name] === undefined ? "" : field.encode(values[name])
        // RocketMQ 5 reads an empty value as absent anyway.
        if (text !== "" || !field.isOptional) extFields[wireName] = text
      }
      return extFields
    },
    decode: (extFields) => {
      const values: Record<string, unknown> = {}
      for (const { field, name, wireName } of slots) {
        const text = extFields[wireName]
        if (text === undefined && field.isOptional) continue
        const value = text === undefined ? undefined : field.decode(text)
        if (value === undefined) throw new Malformed(`the header field ${wireName} is missing or out of range`)
        values[name] = value
      }
      return values
    },
  }
}
