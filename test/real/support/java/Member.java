import java.io.ByteArrayOutputStream;
import java.nio.charset.StandardCharsets;
import java.time.Instant;
import java.util.Map;
import org.apache.rocketmq.client.consumer.AllocateMessageQueueStrategy;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.client.consumer.MessageSelector;
import org.apache.rocketmq.client.consumer.listener.ConsumeConcurrentlyStatus;
import org.apache.rocketmq.client.consumer.listener.ConsumeOrderlyStatus;
import org.apache.rocketmq.client.consumer.listener.MessageListenerConcurrently;
import org.apache.rocketmq.client.consumer.listener.MessageListenerOrderly;
import org.apache.rocketmq.client.consumer.rebalance.AllocateMessageQueueAveragely;
import org.apache.rocketmq.client.consumer.rebalance.AllocateMessageQueueAveragelyByCircle;
import org.apache.rocketmq.client.consumer.rebalance.AllocateMessageQueueConsistentHash;
import org.apache.rocketmq.client.utils.MessageUtil;
import org.apache.rocketmq.common.consumer.ConsumeFromWhere;
import org.apache.rocketmq.common.message.MessageExt;
import org.apache.rocketmq.common.message.MessageQueue;

/** One push consumer, which reports each call of its handler. */
final class Member {
  private final Command options;
  private final Producers producers;
  final DefaultMQPushConsumer consumer;

  Member(Settings settings, Producers producers, Command options) throws Exception {
    this.options = options;
    this.producers = producers;
    consumer = new DefaultMQPushConsumer(options.group, settings.hook(), allocation(options.allocation));
    settings.apply(consumer);
    if (options.instanceName != null) consumer.setInstanceName(options.instanceName);
    consumer.setConsumeFromWhere(options.from.equals("latest")
        ? ConsumeFromWhere.CONSUME_FROM_LAST_OFFSET
        : ConsumeFromWhere.CONSUME_FROM_FIRST_OFFSET);
    if (options.broadcast) setBroadcast();
    consumer.setMaxReconsumeTimes(options.maxReconsumeTimes);
    consumer.setConsumeThreadMin(options.threads);
    consumer.setConsumeThreadMax(options.threads);
    if (options.sql == null) consumer.subscribe(options.topic, options.tags);
    else consumer.subscribe(options.topic, MessageSelector.bySql(options.sql));

    if (options.orderly) {
      consumer.registerMessageListener((MessageListenerOrderly) (messages, context) ->
          handle(messages.get(0), context.getMessageQueue())
              ? ConsumeOrderlyStatus.SUCCESS
              : ConsumeOrderlyStatus.SUSPEND_CURRENT_QUEUE_A_MOMENT);
    } else {
      consumer.registerMessageListener((MessageListenerConcurrently) (messages, context) ->
          handle(messages.get(0), context.getMessageQueue())
              ? ConsumeConcurrentlyStatus.CONSUME_SUCCESS
              : ConsumeConcurrentlyStatus.RECONSUME_LATER);
    }
    consumer.start();
  }

  // The two versions have this enum in different packages.
  private void setBroadcast() throws Exception {
    Class<?> model = consumer.getMessageModel().getClass();
    consumer.getClass().getMethod("setMessageModel", model).invoke(consumer, model.getField("BROADCASTING").get(null));
  }

  Object assignments() {
    String topic = consumer.withNamespace(options.topic);
    return consumer.getDefaultMQPushConsumerImpl().getRebalanceImpl().getProcessQueueTable().entrySet().stream()
        .filter(entry -> entry.getKey().getTopic().equals(topic) && !entry.getValue().isDropped())
        .map(Map.Entry::getKey)
        .sorted()
        .map(this::queue)
        .toList();
  }

  private Object queue(MessageQueue queue) {
    return Json.queue(
        new MessageQueue(consumer.withoutNamespace(queue.getTopic()), queue.getBrokerName(), queue.getQueueId()));
  }

  private boolean handle(MessageExt message, MessageQueue queue) {
    Map<String, Object> delivery = Json.message(message);
    delivery.put("startedAt", now());
    boolean failed = message.getReconsumeTimes() < options.failFirst;
    try {
      if (options.delayMillis > 0) Thread.sleep(options.delayMillis);
      if (options.replyPrefix != null && !failed) reply(message);
    } catch (Exception error) {
      error.printStackTrace();
      failed = true;
    }
    delivery.put("endedAt", now());
    delivery.put("failed", failed);
    delivery.put("messageId", message.getMsgId());
    delivery.put("queue", queue(queue));
    delivery.put("queueOffset", message.getQueueOffset());
    delivery.put("sysFlag", message.getSysFlag());
    delivery.put("reconsumeTimes", message.getReconsumeTimes());
    Peer.print(Map.of("id", options.id, "delivery", delivery));
    return !failed;
  }

  private void reply(MessageExt request) throws Exception {
    ByteArrayOutputStream body = new ByteArrayOutputStream();
    body.write(options.replyPrefix.getBytes(StandardCharsets.UTF_8));
    body.write(request.getBody());
    producers.get("ZLIB").send(MessageUtil.createReplyMessage(request, body.toByteArray()));
  }

  private static double now() {
    Instant now = Instant.now();
    return now.getEpochSecond() * 1e3 + now.getNano() / 1e6;
  }

  private static AllocateMessageQueueStrategy allocation(String name) {
    return switch (name) {
      case "averagely" -> new AllocateMessageQueueAveragely();
      case "byCircle" -> new AllocateMessageQueueAveragelyByCircle();
      case "consistentHash" -> new AllocateMessageQueueConsistentHash();
      default -> throw new IllegalArgumentException("Unknown allocation " + name);
    };
  }
}
