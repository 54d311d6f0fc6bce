import * as Redacted from "effect/Redacted"
import { createHmac } from "node:crypto"
import type { Credentials } from "../model/ClientConfig.ts"
import type { Command } from "../model/Command.ts"

/** Signs a request, the same for ACL 1.0 and 2.0: an HMAC of the field values in key order, then the body. */
export const sign = (command: Command, credentials: Credentials): Command => {
  const extFields: Record<string, string> = { ...command.extFields, AccessKey: credentials.accessKey }
  if (credentials.securityToken !== undefined) extFields.SecurityToken = Redacted.value(credentials.securityToken)
  const values = Object.keys(extFields)
    .toSorted()
    .map((key) => extFields[key])
  extFields.Signature = createHmac("sha1", Redacted.value(credentials.secretKey))
    .update(values.join(""))
    .update(command.body)
    .digest("base64")
  return { ...command, extFields }
}
