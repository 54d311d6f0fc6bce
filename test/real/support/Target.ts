/** The RocketMQ releases that every test runs on, and that the fake can pose as. */
export const versions = ["4.9.3", "5.5.1"] as const

export type Version = (typeof versions)[number]

/** With those that only `npm run test:matrix` starts. */
export type Release = Version | "4.4.0" | "4.8.0" | "5.0.0" | "5.1.0" | "5.3.3"

/** What a test runs against. Without a `nameServer` it is the fake, posing as that version. */
export interface Target {
  readonly version: Release
  readonly nameServer: string | undefined
  /** The address of a proxy in front of the cluster, which the clients under test are given. For the fake, any text. */
  readonly proxy?: string | undefined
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
