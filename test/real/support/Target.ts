/** The RocketMQ releases that the client is tested against. */
export const versions = ["4.9.3", "5.5.1"] as const

export type Version = (typeof versions)[number]

/** What a test runs against. Without a `nameServer` it is the fake, posing as that version. */
export interface Target {
  readonly version: Version
  readonly nameServer: string | undefined
}

declare module "vitest" {
  interface ProvidedContext {
    target: Target
  }
}

/** The environment variable that carries the running clusters to vitest, as a JSON array of targets. */
export const targetsVariable = "ROCKETMQ_TEST_TARGETS"

/** The target's NameServer. A Java tool that is given none would ask a public host for one. */
export const nameServerOf = (target: Target): string => {
  if (target.nameServer === undefined) throw new Error("This needs a real cluster: run it with `npm run test:real`.")
  return target.nameServer
}
