import { Redacted } from "effect"
import { expect, test } from "vitest"
import * as Command from "../../src/model/Command.ts"
import { sign } from "../../src/protocol/signature.ts"
import { fromHex, vectors } from "../vectors/load.ts"

// The 4.9.3 client leaves such a field unsigned, and its own broker then refuses the request.
const cases = vectors("acl").filter(({ name }) => !/outside the header class.*4\.9\.3/.test(name))

test.each(cases)("$name", ({ accessKey, body, code, fields, secretKey, securityToken, signature }) => {
  const signed = sign(Command.make({ code, extFields: fields, body: fromHex(body) }), {
    accessKey,
    secretKey: Redacted.make(secretKey),
    securityToken: securityToken === null ? undefined : Redacted.make(securityToken),
  })
  const added = { AccessKey: accessKey, SecurityToken: securityToken ?? undefined, Signature: signature }
  expect(signed.extFields).toEqual({ ...fields, ...added })
})
