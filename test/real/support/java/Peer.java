import com.google.gson.Gson;
import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.io.PrintStream;
import java.io.PrintWriter;
import java.io.StringWriter;
import java.nio.charset.StandardCharsets;
import java.util.HashMap;
import java.util.Map;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;

/** RocketMQ's Java client, driven by JSON lines. Commands run side by side, and each answer carries its command's id. */
public final class Peer {
  private static final Gson GSON = new Gson();
  private static final PrintStream OUT = System.out;

  private final Settings settings;
  private final Producers producers;
  private final Topics topics;
  private final Map<Integer, Member> members = new ConcurrentHashMap<>();

  private Peer(Settings settings) {
    this.settings = settings;
    producers = new Producers(settings);
    topics = new Topics(settings);
  }

  public static void main(String[] args) throws Exception {
    // RocketMQ prints some complaints itself, which must not run into an answer.
    System.setOut(System.err);
    Peer peer = new Peer(GSON.fromJson(args[0], Settings.class));
    ExecutorService workers = Executors.newFixedThreadPool(32);
    new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8))
        .lines()
        .map(line -> GSON.fromJson(line, Command.class))
        .forEach(command -> workers.execute(() -> peer.answer(command)));
    Runtime.getRuntime().halt(0);
  }

  static void print(Map<String, Object> line) {
    OUT.println(GSON.toJson(line));
  }

  private void answer(Command command) {
    Map<String, Object> line = new HashMap<>(Map.of("id", command.id));
    try {
      line.put("result", run(command));
    } catch (Throwable error) {
      StringWriter trace = new StringWriter();
      error.printStackTrace(new PrintWriter(trace));
      line.put("error", trace.toString());
    }
    print(line);
  }

  private Object run(Command command) throws Exception {
    return switch (command.command) {
      case "start" -> null;
      case "createTopic" -> topics.create(command);
      case "send" -> producers.send(command);
      case "sendAll" -> producers.sendAll(command);
      case "sendBatch" -> producers.sendBatch(command);
      case "request" -> producers.request(command);
      case "consume" -> {
        Member member = new Member(settings, producers, command);
        members.put(command.id, member);
        yield member.consumer.buildMQClientId();
      }
      case "joinLitePull" -> {
        var consumer = new org.apache.rocketmq.client.consumer.DefaultLitePullConsumer(command.group, settings.hook());
        settings.apply(consumer);
        consumer.subscribe(command.topic, command.tags);
        consumer.start();
        yield true;
      }
      case "assignments" -> members.get(command.consumer).assignments();
      case "stopConsumer" -> {
        members.get(command.consumer).consumer.shutdown();
        yield null;
      }
      case "compress" -> Codecs.compress(command);
      case "decompress" -> Codecs.decompress(command);
      default -> throw new IllegalArgumentException("Unknown command " + command.command);
    };
  }
}
