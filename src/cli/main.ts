#!/usr/bin/env node
import * as NodeRuntime from "@effect/platform-node/NodeRuntime"
import * as NodeServices from "@effect/platform-node/NodeServices"
import * as Cause from "effect/Cause"
import * as CliConfig from "effect/cli/CliConfig"
import * as CliOutput from "effect/cli/CliOutput"
import * as Command from "effect/cli/Command"
import * as GlobalFlag from "effect/cli/GlobalFlag"
import * as Effect from "effect/Effect"
import * as Layer from "effect/Layer"
import * as Logger from "effect/Logger"
import * as References from "effect/References"
import { createRequire } from "node:module"
import { dev } from "./commands/dev.ts"
import { doctor } from "./commands/doctor.ts"
import { group } from "./commands/group.ts"
import { message } from "./commands/message.ts"
import { read } from "./commands/read.ts"
import { send } from "./commands/send.ts"
import { topic } from "./commands/topic.ts"
import { helpFormatter } from "./help.ts"
import { root } from "./root.ts"
import { note, say } from "./terminal.ts"

const { version } = createRequire(import.meta.url)("../../package.json") as { readonly version: string }

const oneLine = (text: string): string => text.replace(/\s*\n\s*/g, " ").trim()

// A mistyped flag must not lead to the one that skips the question.
const withoutYes = (text: string): string => text.replace(/ Did you mean this\?.* (--yes|-y)\b.*/, "")

// Standard output carries results only, so a mistyped flag gets a line on standard error instead of the help.
const presenter: CliOutput.Presenter = {
  present: (event) =>
    event._tag === "InvalidInvocation"
      ? note(
          `error: ${withoutYes(oneLine(event.errors[0]?.message ?? ""))} (see ${event.commandPath.join(" ")} --help)`,
        )
      : CliOutput.defaultPresenter.present(event),
}

const environment = Layer.mergeAll(
  NodeServices.layer,
  CliOutput.layer(helpFormatter),
  CliOutput.layerPresenter(presenter),
  CliConfig.layer({ builtIns: [GlobalFlag.Help, GlobalFlag.Version, GlobalFlag.Completions, GlobalFlag.LogLevel] }),
  Layer.succeed(References.MinimumLogLevel, "Warn"),
  Logger.layer([
    Logger.make(({ logLevel, message }) => say(`${logLevel.toLowerCase()}: ${oneLine([message].flat().join(" "))}`)),
  ]),
)

// Each write's own callback gets the error; without a listener it would also be thrown.
for (const stream of [process.stdout, process.stderr]) stream.on("error", () => {})

root.pipe(
  Command.withSubcommands([send, read, topic, group, message, doctor, dev]),
  Command.run({ version }),
  Effect.catchTag("OutputClosed", () => Effect.void),
  Effect.tapError((error) => (error._tag === "ShowHelp" ? Effect.void : note(`error: ${oneLine(error.message)}`))),
  Effect.tapDefect((defect) => note(`error: a fault in effect-rocketmq: ${oneLine(Cause.pretty(Cause.die(defect)))}`)),
  Effect.provide(environment),
  NodeRuntime.runMain({ disableErrorReporting: true }),
)
