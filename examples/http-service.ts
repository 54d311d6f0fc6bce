/** An HTTP service that publishes orders and has a readiness probe. Set ROCKETMQ_NAMESRV_ADDR, and PORT if not 3000. */
import * as NodeHttpServer from "@effect/platform-node/NodeHttpServer"
import * as NodeRuntime from "@effect/platform-node/NodeRuntime"
import { Config, Effect, Layer, Schema } from "effect"
import { HttpRouter, HttpServerRequest, HttpServerResponse } from "effect/http"
import { Producer, RocketMQ, Topic } from "effect-rocketmq"
import { createServer } from "node:http"

const Order = Schema.Struct({ id: Schema.String, cents: Schema.Int })
const Orders = Topic.make("orders", Order, { keys: (order) => [order.id] })

const reply = (status: number, body: object) => Effect.succeed(HttpServerResponse.jsonUnsafe(body, { status }))

const placeOrder = Effect.gen(function* () {
  const order = yield* HttpServerRequest.schemaBodyJson(Order)
  const { messageId } = yield* (yield* Producer).publish(Orders, order)
  return yield* reply(202, { messageId })
}).pipe(
  Effect.catchTag(["HttpServerError", "SchemaError", "InvalidMessageError"], ({ message }) => reply(400, { message })),
  // The caller may try again either way, since consumers go by the order's id.
  Effect.catchTag("SendError", ({ mayBeStored }) => reply(503, { mayBeStored })),
  Effect.catch((error) => reply(503, { mayBeStored: error._tag === "NotDurableError" })),
)

const ready = Effect.flatMap(RocketMQ.health, (report) => reply(report.canSend ? 200 : 503, report))

const Routes = Layer.mergeAll(HttpRouter.add("POST", "/orders", placeOrder), HttpRouter.add("GET", "/ready", ready))

// Closes from the top: the server stops taking requests while the producer is still open.
HttpRouter.serve(Routes).pipe(
  Layer.provide(
    NodeHttpServer.layerConfig(createServer, {
      host: Config.succeed("127.0.0.1"),
      port: Config.withDefault(Config.Int("PORT"), 3000),
    }),
  ),
  Layer.provide(Producer.layer({ group: "shop" })),
  Layer.provide(RocketMQ.layerConfig),
  Layer.launch,
  NodeRuntime.runMain,
)
