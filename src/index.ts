export * as RocketMQ from "./RocketMQ.ts"

export { Heartbeat } from "./cluster/Heartbeat.ts"
export type { Broker, Route } from "./cluster/Route.ts"
export { RouteCache, type RouteError } from "./cluster/RouteCache.ts"

export { RemotingClient, type ConnectionEvent } from "./remoting/RemotingClient.ts"
export { Transport, type Link, type LinkListener } from "./remoting/Transport.ts"

export { Namespace } from "./naming/Namespace.ts"
export { Validators } from "./naming/Validators.ts"

export { ResponseCode } from "./protocol/ResponseCode.ts"

export {
  ClientConfig,
  type ClientOptions,
  type Credentials,
  type RequestHook,
  type TlsOptions,
} from "./model/ClientConfig.ts"
export * as Command from "./model/Command.ts"
export * from "./model/errors.ts"
export { Health, type HealthReport, type Problem } from "./model/Health.ts"
export type { Message, MessageQueue, ReceivedMessage, SendResult, TypedMessage } from "./model/Message.ts"
export * as Topic from "./model/Topic.ts"
