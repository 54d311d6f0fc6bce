import type { Broker } from "../broker/Broker.ts"
import type { Family } from "../server/Handler.ts"
import type { NameServer } from "../server/NameServer.ts"

/** The admin requests that a broker serves. */
export const brokerAdmin: Family<Broker> = () => []

/** The admin requests that a NameServer serves. */
export const nameServerAdmin: Family<NameServer> = () => []
