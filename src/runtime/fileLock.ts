import { createHash } from "node:crypto"
import { once } from "node:events"
import { constants, open } from "node:fs/promises"
import { createServer } from "node:net"

/**
 * Takes a lock that the kernel holds, so that a crash leaves nothing behind, and returns the function that releases it.
 * If it is taken, this rejects with EADDRINUSE or EAGAIN.
 */
export const lockFile = async (file: string): Promise<() => Promise<unknown>> => {
  if (process.platform === "darwin") {
    const exclusiveLock = 0x20
    const handle = await open(`${file}.lock`, constants.O_CREAT | constants.O_NONBLOCK | exclusiveLock)
    return () => handle.close()
  }
  const name = `effect-rocketmq-${createHash("sha256").update(file).digest("hex")}`
  const path = process.platform === "win32" ? `\\\\.\\pipe\\${name}` : `\0${name}`
  const server = createServer((socket) => socket.destroy()).unref()
  await once(server.listen({ path, exclusive: true }), "listening")
  return () => once(server.close(), "close")
}
