import * as Context from "effect/Context"
import * as Effect from "effect/Effect"
import * as Layer from "effect/Layer"
import { ClientConfig } from "../model/ClientConfig.ts"
import { deadLetterPrefix, isSystemName, retryPrefix } from "../protocol/names.ts"
import { oncePer } from "../runtime/layers.ts"

/** What `Namespace` provides. */
export interface NamespaceService {
  /** A topic or group as the wire names it: `ns%name`, `%RETRY%ns%group` or `%DLQ%ns%group`. */
  readonly wrap: (resource: string) => string
  /** A wire name as the user knows it. Names of other namespaces stay as they are. */
  readonly unwrap: (resource: string) => string
}

const markerOf = (resource: string): string =>
  resource.startsWith(retryPrefix) ? retryPrefix : resource.startsWith(deadLetterPrefix) ? deadLetterPrefix : ""

const make = (namespace: string): NamespaceService => {
  if (namespace === "") return { wrap: (resource) => resource, unwrap: (resource) => resource }
  const prefix = `${namespace}%`
  return {
    wrap: (resource) => {
      const marker = markerOf(resource)
      if (resource === "" || isSystemName(resource) || resource.startsWith(prefix, marker.length)) return resource
      return marker + prefix + resource.slice(marker.length)
    },
    unwrap: (resource) => {
      const marker = markerOf(resource)
      return resource.startsWith(prefix, marker.length)
        ? marker + resource.slice(marker.length + prefix.length)
        : resource
    },
  }
}

/** Turns the user's topic and group names into wire names and back, as the Java client does. */
export class Namespace extends Context.Service<Namespace, NamespaceService>()("effect-rocketmq/Namespace") {
  /** Uses the namespace of ClientConfig. */
  static readonly layer: Layer.Layer<Namespace, never, ClientConfig> = oncePer(
    [ClientConfig],
    Layer.effect(
      Namespace,
      Effect.map(ClientConfig, (config) => make(config.namespace)),
    ),
  )
}
