import * as Schema from "effect/Schema"

/** A failure of the command line's own, in words for its user. */
export class CommandError extends Schema.TaggedError<CommandError>()("CommandError", { message: Schema.String }) {}

/** Whatever read standard output has stopped, as `head` does. */
export class OutputClosed extends Schema.TaggedError<OutputClosed>()("OutputClosed", {}) {}
