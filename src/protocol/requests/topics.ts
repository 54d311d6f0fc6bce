import { boolean, int, optional, string } from "../Field.ts"
import * as Request from "../Request.ts"

/** Creates a topic on one broker, or changes it. */
export const CreateTopic = Request.make("CreateTopic", 17, {
  header: {
    topic: string,
    defaultTopic: string,
    readQueueNums: int,
    writeQueueNums: int,
    perm: int,
    topicFilterType: string,
    topicSysFlag: optional(int),
    order: boolean,
    /** RocketMQ 5 only, such as `+message.type=FIFO`. */
    attributes: optional(string),
  },
})
