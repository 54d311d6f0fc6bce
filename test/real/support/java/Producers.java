import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.client.producer.SendResult;
import org.apache.rocketmq.client.producer.SendStatus;
import org.apache.rocketmq.client.producer.selector.SelectMessageQueueByHash;
import org.apache.rocketmq.common.message.Message;

/** The sending side: one producer for each kind of compression. */
final class Producers {
  private final Settings settings;
  private final Map<String, DefaultMQProducer> byCompression = new HashMap<>();

  Producers(Settings settings) {
    this.settings = settings;
  }

  synchronized DefaultMQProducer get(String compression) throws Exception {
    if (byCompression.containsKey(compression)) return byCompression.get(compression);
    DefaultMQProducer producer = new DefaultMQProducer("java-peer-" + compression, settings.hook());
    settings.apply(producer);
    producer.setSendMsgTimeout(20_000);
    if (!compression.equals("ZLIB")) {
      Object type = Codecs.type(compression);
      DefaultMQProducer.class.getMethod("setCompressType", type.getClass()).invoke(producer, type);
    }
    producer.start();
    byCompression.put(compression, producer);
    return producer;
  }

  Object send(Command command) throws Exception {
    DefaultMQProducer producer = get(command.compression);
    SendResult result = command.orderKey == null
        ? producer.send(message(command))
        : producer.send(message(command), new SelectMessageQueueByHash(), command.orderKey);
    return results(result).get(0);
  }

  Object sendAll(Command command) throws Exception {
    List<Object> results = new ArrayList<>();
    for (Command each : command.messages) results.add(send(each));
    return results;
  }

  Object sendBatch(Command command) throws Exception {
    return results(get("ZLIB").send(command.messages.stream().map(Producers::message).toList()));
  }

  Object request(Command command) throws Exception {
    return Json.message(get(command.compression).request(message(command), command.timeoutMillis));
  }

  private static Message message(Command command) {
    Message message = new Message(command.topic, command.bytes());
    if (command.tag != null) message.setTags(command.tag);
    if (!command.keys.isEmpty()) message.setKeys(command.keys);
    if (command.delayLevel > 0) message.setDelayTimeLevel(command.delayLevel);
    message.setFlag(command.flag);
    command.properties.forEach(message::putUserProperty);
    return message;
  }

  /** A batch's result lists its ids with commas, and gives the first offset. */
  private static List<Object> results(SendResult result) {
    if (result.getSendStatus() != SendStatus.SEND_OK) throw new IllegalStateException(result.toString());
    String[] ids = result.getMsgId().split(",");
    String[] offsetIds = result.getOffsetMsgId().split(",");
    List<Object> results = new ArrayList<>();
    for (int i = 0; i < ids.length; i++) {
      results.add(Map.of(
          "messageId", ids[i],
          "offsetMessageId", offsetIds[i],
          "queue", Json.queue(result.getMessageQueue()),
          "queueOffset", result.getQueueOffset() + i));
    }
    return results;
  }
}
