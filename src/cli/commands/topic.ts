import * as Command from "effect/cli/Command"
import * as Flag from "effect/cli/Flag"
import * as DateTime from "effect/DateTime"
import * as Effect from "effect/Effect"
import { Admin, type TopicDescription } from "../../index.ts"
import { named, optional, positive, toggle, yes } from "../flags.ts"
import { queueName } from "../messages.ts"
import { adminClient, report, showing } from "../root.ts"
import { confirm } from "../terminal.ts"
import { count, printable, table } from "../text.ts"

const name = named("name", "The topic")

const settingsTable = ({ brokers }: TopicDescription): Array<string> =>
  table(
    ["BROKER", "READ QUEUES", "WRITE QUEUES", "PERMISSION", "ATTRIBUTES"],
    brokers.map(({ attributes, brokerName, permission, readQueues, writeQueues }) => [
      brokerName,
      readQueues,
      writeQueues,
      permission,
      Object.entries(attributes)
        .map((pair) => pair.join("="))
        .join(",") || undefined,
    ]),
  )

const list = Command.make(
  "list",
  { all: toggle("all", "Include retry, dead-letter and RocketMQ's own topics") },
  Effect.fnUntraced(function* ({ all }) {
    const topics = yield* (yield* Admin).listTopics({ all })
    yield* report(
      topics.map((topic) => ({ topic })),
      () => topics.map(printable),
    )
  }),
).pipe(Command.withDescription("List the topics"))

const create = Command.make(
  "create",
  {
    name,
    queues: positive("queues").pipe(optional("Queues on each broker (default: 4, or as it is)")),
    writeQueues: Flag.Int("write-queues").pipe(optional("Fewer than --queues, to let the others drain")),
    permission: Flag.Literals("permission", ["read-write", "read", "write", "none"]).pipe(
      optional("What clients may do"),
    ),
    attributes: Flag.KeyValuePair("attribute").pipe(optional("Such as message.type=FIFO; needs RocketMQ 5")),
    cluster: Flag.String("cluster").pipe(optional("Needed when the NameServers know more than one")),
    force: toggle("force", "Remove queues even though they hold messages"),
  },
  Effect.fnUntraced(function* ({ name, ...options }) {
    const admin = yield* Admin
    yield* admin.createTopic(name, options)
    const topic = yield* admin.describeTopic(name)
    yield* report([topic], () => [`The topic ${name} is ready.`, "", ...settingsTable(topic)])
  }),
).pipe(Command.withDescription("Create a topic on every master, or change it"))

const describe = Command.make("describe", { name }, ({ name }) =>
  showing(
    Admin.use((admin) => admin.describeTopic(name)),
    (topic) =>
      report([topic], () => [
        ...settingsTable(topic),
        "",
        ...table(
          ["QUEUE", "MIN OFFSET", "MAX OFFSET", "LAST STORED"],
          topic.queues.map(({ lastStoredAt, maxOffset, minOffset, queue }) => [
            queueName(queue),
            minOffset,
            maxOffset,
            lastStoredAt && DateTime.formatIso(lastStoredAt),
          ]),
        ),
        "",
        printable(`${count(topic.messages, "message")}. Groups: ${topic.groups.join(", ") || "none"}.`),
      ]),
  ),
).pipe(Command.withDescription("Show a topic's settings, queues and groups"))

const remove = Command.make(
  "delete",
  { name, yes },
  Effect.fnUntraced(function* ({ name, yes }) {
    const admin = yield* Admin
    if (!yes) {
      const { brokers, groups, messages } = yield* admin.describeTopic(name)
      const where = brokers.map(({ brokerName }) => brokerName).join(", ")
      yield* confirm([
        `This deletes the topic ${name} and its ${count(messages, "message")} from ${where}.`,
        ...(groups.length > 0 ? [`These groups read it: ${groups.join(", ")}.`] : []),
      ])
    }
    yield* admin.deleteTopic(name)
    yield* report([{ topic: name, deleted: true }], () => [`Deleted the topic ${name}.`])
  }),
).pipe(Command.withDescription("Delete a topic and its messages"))

export const topic = Command.make("topic").pipe(
  Command.withDescription("List, create, describe and delete topics"),
  Command.withSubcommands([
    Command.provide(list, adminClient),
    Command.provide(create, adminClient),
    Command.provide(describe, adminClient),
    Command.provide(remove, adminClient),
  ]),
)
