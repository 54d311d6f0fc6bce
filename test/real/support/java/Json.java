import java.util.Base64;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageClientIDSetter;
import org.apache.rocketmq.common.message.MessageQueue;

/** RocketMQ's values in the shapes that JavaPeerTypes.ts declares. */
final class Json {
  static Map<String, Object> queue(MessageQueue queue) {
    return Map.of("topic", queue.getTopic(), "brokerName", queue.getBrokerName(), "queueId", queue.getQueueId());
  }

  static String bytes(byte[] bytes) {
    return Base64.getEncoder().encodeToString(bytes);
  }

  static Map<String, Object> message(Message message) {
    Map<String, Object> json = new HashMap<>();
    json.put("messageId", MessageClientIDSetter.getUniqID(message));
    json.put("topic", message.getTopic());
    json.put("tag", message.getTags());
    json.put("keys", message.getKeys() == null ? List.of() : List.of(message.getKeys().split(" ")));
    json.put("properties", new HashMap<>(message.getProperties()));
    json.put("flag", message.getFlag());
    json.put("body", bytes(message.getBody()));
    return json;
  }
}
