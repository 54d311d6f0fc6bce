import java.util.Base64;
import java.util.List;
import java.util.Map;

/** One line of input, or one message within it. Each command reads the fields that it needs. */
final class Command {
  int id;
  String command;

  String topic;
  int queues;

  String body;
  String tag;
  List<String> keys = List.of();
  Map<String, String> properties = Map.of();
  int flag;
  int delayLevel;
  String orderKey;
  String compression = "ZLIB";
  List<Command> messages;
  long timeoutMillis;

  int consumer;
  String group;
  String tags = "*";
  String sql;
  String from = "earliest";
  boolean orderly;
  boolean broadcast;
  String allocation = "averagely";
  long delayMillis;
  int failFirst;
  int maxReconsumeTimes = -1;
  int threads = 20;
  String instanceName;
  String replyPrefix;

  String type;

  byte[] bytes() {
    return Base64.getDecoder().decode(body);
  }
}
