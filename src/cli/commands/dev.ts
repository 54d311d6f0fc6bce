import * as Command from "effect/cli/Command"
import * as Flag from "effect/cli/Flag"
import * as Effect from "effect/Effect"
import { optional, positive } from "../flags.ts"
import { report, root } from "../root.ts"

export const dev = Command.make(
  "dev",
  {
    port: Flag.Int("port").pipe(optional("The NameServer's port; 0 takes any free one (default: 9876)")),
    brokers: positive("brokers").pipe(optional("How many masters (default: 1)")),
    topics: Flag.String("topic").pipe(Flag.withDescription("A topic to start with; may be repeated"), Flag.atLeast(0)),
    version: Flag.Literals("pose-as", ["4.9.3", "5.5.1"]).pipe(optional("The release to imitate (default: 5.5.1)")),
  },
  Effect.fnUntraced(function* ({ port, topics, ...options }) {
    // Loaded here, so that no other command pays for it.
    const { FakeCluster } = yield* Effect.promise(() => import("../../testing/index.ts"))
    const cluster = yield* FakeCluster.make({
      ...options,
      namespace: ((yield* root).namespace ?? process.env.ROCKETMQ_NAMESPACE)?.trim(),
      topics: Object.fromEntries(topics.map((topic) => [topic, {}])),
    })
    const { nameServers } = yield* cluster.listen({ port })
    yield* report([{ nameServers }], () => [
      `An in-memory RocketMQ cluster is on ${nameServers}. Ctrl-C stops it and forgets everything.`,
      "",
      `  export ROCKETMQ_NAMESRV_ADDR=${nameServers}`,
    ])
    return yield* Effect.never
  }, Effect.scoped),
).pipe(Command.withDescription("Serve an in-memory cluster on 127.0.0.1:9876"))
