import com.alibaba.fastjson2.JSON;
import com.google.gson.Gson;
import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.nio.ByteBuffer;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.Map;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.Semaphore;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.concurrent.atomic.AtomicLong;
import java.util.concurrent.locks.LockSupport;
import java.util.function.Consumer;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.client.consumer.listener.ConsumeConcurrentlyStatus;
import org.apache.rocketmq.client.consumer.listener.ConsumeOrderlyStatus;
import org.apache.rocketmq.client.consumer.listener.MessageListenerConcurrently;
import org.apache.rocketmq.client.consumer.listener.MessageListenerOrderly;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.client.producer.LocalTransactionState;
import org.apache.rocketmq.client.producer.SendCallback;
import org.apache.rocketmq.client.producer.SendResult;
import org.apache.rocketmq.client.producer.TransactionListener;
import org.apache.rocketmq.client.producer.TransactionMQProducer;
import org.apache.rocketmq.client.utils.MessageUtil;
import org.apache.rocketmq.common.consumer.ConsumeFromWhere;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageExt;

/** RocketMQ's Java client, speaking ../protocol.ts. Arguments: NameServer, and a variant: default or autobatch. */
public final class Bench {
  record Job(String kind, List<String> topics, String group, int count, int size, int inFlight, String orders) {}

  public static final class Item {
    public String sku;
    public int quantity;
    public int cents;
  }

  public static final class Order {
    public String id;
    public String customer;
    public String status;
    public String city;
    public long placedAt;
    public boolean gift;
    public List<Item> items;
  }

  private static final int BATCH_SIZE = 32;
  private static final int PRIMERS = 64;
  private static final Gson GSON = new Gson();
  private static String nameServer;
  private static boolean autoBatch;
  private static DefaultMQProducer producer;

  public static void main(String[] args) throws Exception {
    nameServer = args[0];
    autoBatch = args[1].equals("autobatch");
    var input = new BufferedReader(new InputStreamReader(System.in));
    for (String line; (line = input.readLine()) != null; ) {
      Job job = GSON.fromJson(line, Job.class);
      switch (job.kind) {
        case "consume", "keyed" -> consume(job);
        case "transaction" -> transact(job);
        case "request" -> request(job);
        case "latency" -> latency(job);
        case "batch" -> sendBlocking(job, BATCH_SIZE);
        default -> {
          if (job.inFlight == 1) sendBlocking(job, 1);
          else sendAsync(job);
        }
      }
    }
    System.exit(0);
  }

  private static DefaultMQProducer producer() throws Exception {
    if (producer != null) return producer;
    producer = new DefaultMQProducer("bench");
    producer.setNamesrvAddr(nameServer);
    // As ours has, so that a slow moment fails neither.
    producer.setSendMsgTimeout(10_000);
    producer.setAutoBatch(autoBatch);
    producer.start();
    return producer;
  }

  private static byte[] body(int size) {
    byte[] body = new byte[size];
    long state = 1;
    for (int i = 0; i < size; i++) body[i] = (byte) (97 + (state = state * 48_271 % 2_147_483_647) % 26);
    return body;
  }

  private static void report(int count, long started, long[] latencies) {
    double millis = (System.nanoTime() - started) / 1e6;
    Arrays.sort(latencies);
    double p50 = latencies[latencies.length / 2] / 1e6;
    double p99 = latencies[(int) (latencies.length * 0.99)] / 1e6;
    System.out.println(GSON.toJson(Map.of("count", count, "millis", millis, "p50", p50, "p99", p99)));
  }

  private static void die(Throwable error) {
    error.printStackTrace();
    Runtime.getRuntime().halt(1);
  }

  private static SendCallback then(Runnable action) {
    return new SendCallback() {
      public void onSuccess(SendResult result) {
        action.run();
      }

      public void onException(Throwable error) {
        die(error);
      }
    };
  }

  private static void sendAsync(Job job) throws Exception {
    var sender = producer();
    List<byte[]> bodies =
        job.orders == null
            ? List.of(body(job.size))
            : Files.readAllLines(Path.of(job.orders)).stream().map(String::getBytes).toList();
    long[] latencies = new long[job.count];
    var room = new Semaphore(job.inFlight);
    long started = System.nanoTime();
    for (int i = 0; i < job.count; i++) {
      room.acquire();
      int n = i;
      long before = System.nanoTime();
      sender.send(new Message(job.topics.get(n % job.topics.size()), bodies.get(n % bodies.size())), then(() -> {
        latencies[n] = System.nanoTime() - before;
        room.release();
      }));
    }
    room.acquire(job.inFlight);
    report(job.count, started, latencies);
  }

  interface Call {
    void run(String topic, byte[] body) throws Exception;
  }

  private static void sendBlocking(Job job, int each) throws Exception {
    var sender = producer();
    inThreads(job, each, (topic, body) -> {
      if (each == 1) {
        sender.send(new Message(topic, body));
        return;
      }
      var batch = new ArrayList<Message>(each);
      while (batch.size() < each) batch.add(new Message(topic, body));
      sender.send(batch);
    });
  }

  private static void transact(Job job) throws Exception {
    var sender = new TransactionMQProducer(job.group);
    sender.setNamesrvAddr(nameServer);
    sender.setSendMsgTimeout(10_000);
    sender.setTransactionListener(new TransactionListener() {
      public LocalTransactionState executeLocalTransaction(Message message, Object argument) {
        return LocalTransactionState.COMMIT_MESSAGE;
      }

      public LocalTransactionState checkLocalTransaction(MessageExt message) {
        return LocalTransactionState.COMMIT_MESSAGE;
      }
    });
    sender.start();
    inThreads(job, 1, (topic, body) -> sender.sendMessageInTransaction(new Message(topic, body), null));
    // Its commits are one-way, and may still be on their way.
    Thread.sleep(100);
    sender.shutdown();
  }

  private static void request(Job job) throws Exception {
    var sender = producer();
    var consumer = subscribe(job, message -> {
      try {
        sender.send(MessageUtil.createReplyMessage(message, message.getBody()));
      } catch (Exception error) {
        die(error);
      }
    });
    Call ask = (topic, body) -> sender.request(new Message(topic, body), 60_000);
    for (int n = 0; n < PRIMERS; n++) ask.run(job.topics.get(0), body(job.size));
    inThreads(job, 1, ask);
    Thread.sleep(100);
    consumer.shutdown();
  }

  private static void inThreads(Job job, int each, Call call) throws Exception {
    byte[] body = body(job.size);
    String topic = job.topics.get(0);
    long[] latencies = new long[job.count / each];
    var next = new AtomicInteger();
    var threads = new ArrayList<Thread>();
    for (int i = 0; i < job.inFlight; i++) {
      threads.add(new Thread(() -> {
        try {
          for (int n; (n = next.getAndIncrement()) < latencies.length; ) {
            long before = System.nanoTime();
            call.run(topic, body);
            latencies[n] = System.nanoTime() - before;
          }
        } catch (Exception error) {
          die(error);
        }
      }));
    }
    long started = System.nanoTime();
    for (Thread thread : threads) thread.start();
    for (Thread thread : threads) thread.join();
    report(job.count, started, latencies);
  }

  private static DefaultMQPushConsumer subscribe(Job job, Consumer<Message> handle) throws Exception {
    var consumer = new DefaultMQPushConsumer(job.group);
    consumer.setNamesrvAddr(nameServer);
    consumer.setConsumeFromWhere(ConsumeFromWhere.CONSUME_FROM_FIRST_OFFSET);
    for (String topic : job.topics) consumer.subscribe(topic, "*");
    if (job.kind.equals("keyed")) {
      consumer.registerMessageListener((MessageListenerOrderly) (messages, context) -> {
        LockSupport.parkNanos(5_000_000);
        messages.forEach(handle);
        return ConsumeOrderlyStatus.SUCCESS;
      });
    } else {
      consumer.registerMessageListener((MessageListenerConcurrently) (messages, context) -> {
        messages.forEach(handle);
        return ConsumeConcurrentlyStatus.CONSUME_SUCCESS;
      });
    }
    consumer.start();
    return consumer;
  }

  private static void consume(Job job) throws Exception {
    var seen = new AtomicInteger();
    var started = new AtomicLong();
    var done = new CountDownLatch(1);
    var consumer = subscribe(job, message -> {
      if (job.orders != null && JSON.parseObject(message.getBody(), Order.class).items.isEmpty()) return;
      int n = seen.incrementAndGet();
      if (n == 1) started.set(System.nanoTime());
      if (n != job.count) return;
      report(job.count, started.get(), new long[1]);
      done.countDown();
    });
    done.await();
    consumer.shutdown();
  }

  private static void latency(Job job) throws Exception {
    var sender = producer();
    long[] latencies = new long[job.count];
    var seen = new AtomicInteger();
    var done = new CountDownLatch(job.count);
    var primed = new CountDownLatch(PRIMERS);
    var consumer = subscribe(job, message -> {
      if (message.getBody().length == 1) {
        primed.countDown();
        return;
      }
      latencies[seen.getAndIncrement()] = System.nanoTime() - ByteBuffer.wrap(message.getBody()).getLong();
      done.countDown();
    });
    for (int n = 0; n < PRIMERS; n++) sender.send(new Message(job.topics.get(0), new byte[1]));
    primed.await();
    Thread.sleep(100);
    byte[] body = body(job.size);
    long started = System.nanoTime();
    for (int n = 0; n < job.count; n++) {
      LockSupport.parkNanos(started + n * 1_000_000L - System.nanoTime());
      byte[] stamped = ByteBuffer.wrap(body.clone()).putLong(System.nanoTime()).array();
      sender.send(new Message(job.topics.get(0), stamped), then(() -> {}));
    }
    done.await();
    report(job.count, started, latencies);
    consumer.shutdown();
  }
}
