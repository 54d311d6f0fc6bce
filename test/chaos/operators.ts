/** What an operator does to a real cluster while the clients run. */
import * as Effect from "effect/Effect"
import * as Layer from "effect/Layer"
import { Admin, RocketMQ } from "../../src/index.ts"
import { makeCall } from "../../src/remoting/call.ts"
import { type Request, Requests } from "../../src/testing/index.ts"
import { topic } from "../simulation/Workload.ts"
import type { Fault, Stage } from "./faults.ts"

const asOperator = ({ cluster }: Stage, work: Effect.Effect<unknown, unknown, RocketMQ.Services | Admin>) =>
  work.pipe(
    Effect.provide(Layer.provideMerge(Admin.layer, RocketMQ.layer({ nameServers: cluster.nameServer }))),
    Effect.retry({ times: 3 }),
    Effect.runPromise,
  )

const tell = <In>(servers: ReadonlyArray<{ readonly address: string }>, request: Request<In, unknown>, input: In) =>
  Effect.flatMap(makeCall, (call) => Effect.forEach(servers, ({ address }) => call(address, request, input, 20_000)))

const setRetryQueues = (retryQueueNums: number): Fault => ({
  name: `retryQueueNums set to ${retryQueueNums}`,
  isOperators: true,
  begin: async (stage) => {
    const set = (count: number) =>
      asOperator(
        stage,
        tell(stage.cluster.brokers, Requests.CreateGroup, { body: { groupName: "clustered", retryQueueNums: count } }),
      )
    await set(retryQueueNums)
    return () => set(1)
  },
})

const makeWriteOnly: Fault = {
  name: "topic made write-only",
  isOperators: true,
  begin: async (stage) => {
    const set = (permission: "write" | "read-write") =>
      asOperator(
        stage,
        Admin.use((admin) => admin.createTopic(topic, { permission })),
      )
    await set("write")
    return () => set("read-write")
  },
}

const resetOffsets: Fault = {
  name: "offsets reset by 5 seconds",
  isOperators: true,
  begin: async (stage) => {
    await asOperator(
      stage,
      Admin.use((admin) => admin.resetOffsets("clustered", { topic, to: new Date(Date.now() - 5000) })),
    )
    return () => {}
  },
}

/** As `mqadmin` does it. What was there is handled first, so that the checker has nothing to excuse. */
const deleting = (
  name: string,
  deleted: string,
  then: (stage: Stage) => Effect.Effect<unknown, unknown, RocketMQ.Services | Admin>,
): Fault => ({
  name,
  isOperators: true,
  deletes: deleted,
  begin: async (stage) => {
    const { brokers, nameServers, slaves } = stage.cluster
    const deletions = [
      tell([...brokers, ...slaves], Requests.DeleteTopic, { topic: deleted }),
      tell(nameServers, Requests.DeleteRoute, { topic: deleted }),
    ]
    await asOperator(stage, Effect.all([...deletions, then(stage)]))
    return () => {}
  },
})

export const operatorFaults = (queues: number): ReadonlyArray<Fault> => [
  setRetryQueues(4),
  resetOffsets,
  deleting("group deleted", "%RETRY%clustered", ({ cluster }) =>
    tell(cluster.brokers, Requests.DeleteGroup, { groupName: "clustered" }),
  ),
  makeWriteOnly,
  setRetryQueues(0),
  deleting("topic deleted and made again", topic, () => Admin.use((admin) => admin.createTopic(topic, { queues }))),
]
