import { execFileSync } from "node:child_process"
import { mkdtempSync, readFileSync, rmSync } from "node:fs"
import { tmpdir } from "node:os"
import { join } from "node:path"

/** PEM text. */
export interface Identity {
  readonly cert: string
  readonly key: string
}

export interface Certificates {
  readonly ca: string
  /** For 127.0.0.1 and `rocketmq.test`. */
  readonly server: Identity
  readonly client: Identity
}

/** A new authority and two certificates that it signed, made with `openssl` and good for two days. */
export const makeCertificates = (): Certificates => {
  const folder = mkdtempSync(join(tmpdir(), "rocketmq-certificates-"))
  const issue = (name: string, extras: string): Identity => {
    const command = `req -x509 -newkey rsa:2048 -nodes -days 2 -subj /CN=${name} -keyout ${name}.key -out ${name}.pem ${extras}`
    execFileSync("openssl", command.trim().split(" "), { cwd: folder, stdio: "pipe" })
    const read = (ending: string): string => readFileSync(join(folder, name + ending), "utf8")
    return { cert: read(".pem"), key: read(".key") }
  }
  const signed = "-CA ca.pem -CAkey ca.key -addext basicConstraints=CA:FALSE"
  try {
    return {
      ca: issue("ca", "").cert,
      server: issue("server", `${signed} -addext subjectAltName=IP:127.0.0.1,DNS:rocketmq.test`),
      client: issue("client", signed),
    }
  } finally {
    rmSync(folder, { recursive: true })
  }
}
