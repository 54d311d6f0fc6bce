/** An order flow: one checkout, two billing members that share the queues, and a charge that fails once. */
import * as NodeRuntime from "@effect/platform-node/NodeRuntime"
import { Effect, Layer, Queue, Schema, Stream } from "effect"
import { Admin, Consumer, Producer, RocketMQ, Subscription, Topic } from "effect-rocketmq"
import { FakeCluster, TestRocketMQ } from "effect-rocketmq/testing"

const Order = Schema.Struct({ id: Schema.String, cents: Schema.Int })
const Orders = Topic.make("demo-orders", Order, { keys: (order) => [order.id] })
const orders = [1, 2, 3, 4, 5, 6, 7, 8].map((n) => ({ id: `order-${n}`, cents: n * 1050 }))

// Each client stands for one process.
const real = process.env.ROCKETMQ_NAMESRV_ADDR !== undefined
const client = () => (real ? Layer.fresh(RocketMQ.layerConfig) : TestRocketMQ.layerClient())

const billingMember = Effect.fnUntraced(function* (name: string, charged: Queue.Queue<string>) {
  const charge = Subscription.make(
    Orders,
    Effect.fnUntraced(function* ({ attempt, queue, value: order }) {
      if (order.id === "order-3" && attempt === 1) {
        yield* Effect.log(`${name}: the card of ${order.id} timed out, so it will be retried`)
        return yield* Consumer.retryAfter("1 second")
      }
      yield* Effect.log(`${name}: charged ${order.id} (queue ${queue.queueId}, attempt ${attempt})`)
      yield* Queue.offer(charged, order.id)
    }),
  )
  return yield* Effect.provide(Consumer.make({ group: "demo-billing" }, charge), yield* Layer.build(client()))
})

const demo = Effect.gen(function* () {
  yield* (yield* Admin).createTopic(Orders.name, { queues: 4 })
  const charged = yield* Queue.bounded<string>(100)
  const members = [yield* billingMember("billing-1", charged), yield* billingMember("billing-2", charged)]
  // Only so that the demo shows them sharing: a member that is alone reads every queue.
  yield* Effect.sleep("500 millis")
  yield* Effect.log(`${members.length} members are in the group`)

  const producer = yield* Producer
  for (const order of orders) yield* producer.publish(Orders, order)

  const unpaid = new Set(orders.map(({ id }) => id))
  yield* Stream.runForEachWhile(Stream.fromQueue(charged), (id) =>
    Effect.sync(() => (unpaid.delete(id), unpaid.size > 0)),
  )
  yield* Effect.log(`All ${orders.length} orders are charged`)
})

const Checkout = Layer.mergeAll(Producer.layer({ group: "demo-checkout" }), Admin.layer).pipe(
  Layer.provide(client()),
  Layer.provideMerge(FakeCluster.layer()),
)

demo.pipe(Effect.scoped, Effect.provide(Checkout), NodeRuntime.runMain)
