import type { Broker } from "../broker/Broker.ts"
import type { Family } from "../server/Handler.ts"

/** POP, which only 5.x has. */
export const pop: Family<Broker> = () => []
