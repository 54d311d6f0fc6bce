export * as RocketMQ from "./RocketMQ.ts"
export { isRocketMQError, RocketMQError } from "./RocketMQError.ts"

export * from "./admin/index.ts"
export * from "./consumer/index.ts"

export type { PendingSend } from "./producer/send/asyncBuffer.ts"
export * from "./producer/errors.ts"
export { MessageTrace, type MessageTraceService } from "./producer/MessageTrace.ts"
export { type CheckServices, Producer, type ProducerServices, type ProducerStartError } from "./producer/Producer.ts"
export type { ProducerOptions, SendInterceptor } from "./producer/options.ts"
export { ProducerRegistry, type ProducerCallbacks, type ProducerRegistryService } from "./producer/ProducerRegistry.ts"
export type { RecallMessage } from "./producer/recall.ts"
export type { ReplyError, RequestOptions, SendAnswer, SendRequest } from "./producer/requestReply.ts"
export type { LocalWork, RunTransaction } from "./producer/transaction/runTransaction.ts"
export type { ProducerService, SendOptions } from "./producer/service.ts"
export { QueueSelector, type QueueSelectorService, type Selection, type SendReport } from "./producer/QueueSelector.ts"
export type { CommunicationMode, FailedTry } from "./producer/SendPolicy.ts"
export * as SendPolicy from "./producer/SendPolicy.ts"
export * as Transaction from "./producer/Transaction.ts"

export { type Group, Heartbeat, type HeartbeatService } from "./cluster/Heartbeat.ts"
export type { NameServerError } from "./cluster/nameServers.ts"
export type { OffsetError } from "./cluster/offsets.ts"
export type { Broker, Route } from "./cluster/Route.ts"
export { RouteCache, type RouteCacheService, type RouteError } from "./cluster/RouteCache.ts"

export { RemotingClient, type ConnectionEvent, type RemotingClientService } from "./remoting/RemotingClient.ts"
export type { RequestHandler } from "./remoting/requestHandlers.ts"
export { Transport, type Link, type LinkListener, type TransportService } from "./remoting/Transport.ts"

export { Namespace, type NamespaceService } from "./naming/Namespace.ts"
export { Validators, type ValidatorsService } from "./naming/Validators.ts"

export type { Compression } from "./protocol/Compression.ts"
export { ResponseCode } from "./protocol/ResponseCode.ts"
export type { TracedMessage, TraceEvent, TraceRecord } from "./protocol/Trace.ts"

export {
  ClientConfig,
  type ClientOptions,
  type ClientSettings,
  type Credentials,
  type RequestHook,
  type TlsOptions,
} from "./model/ClientConfig.ts"
export * as Codec from "./model/Codec.ts"
export * as Command from "./model/Command.ts"
export {
  AccessDeniedError,
  type Attempt,
  BrokerError,
  CallError,
  ClientClosedError,
  ConnectionError,
  DuplicateGroupError,
  InvalidConfigError,
  InvalidMessageError,
  InvalidNameError,
  NameServerUnavailableError,
  NotDurableError,
  ProtocolError,
  type RemotingError,
  RequestTimeoutError,
  SendError,
  TopicNotFoundError,
  UnsupportedFeatureError,
} from "./model/errors.ts"
export { Health, type HealthReport, type HealthService, type Problem } from "./model/Health.ts"
export type { Message, MessageQueue, ReceivedMessage, SendResult, TypedMessage } from "./model/Message.ts"
export * as Topic from "./model/Topic.ts"
export { printable } from "./model/text.ts"
