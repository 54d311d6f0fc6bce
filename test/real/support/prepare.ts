import { proxyJars, requireJava } from "./Jars.ts"
import { peerClasses } from "./JavaPeer.ts"
import { versions } from "./Target.ts"

/** Fills the cache while the network is still in reach. One step at a time, since Maven's repository has no lock. */
export const prepare = async (): Promise<void> => {
  requireJava()
  for (const version of versions) await peerClasses(version)
  await proxyJars()
}
