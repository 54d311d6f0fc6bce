import java.util.Set;
import org.apache.rocketmq.client.exception.MQClientException;
import org.apache.rocketmq.common.TopicConfig;
import org.apache.rocketmq.tools.admin.DefaultMQAdminExt;
import org.apache.rocketmq.tools.command.CommandUtil;

/** Creates topics without the second JVM that mqadmin would cost. */
final class Topics {
  private final Settings settings;
  private DefaultMQAdminExt admin;

  Topics(Settings settings) {
    this.settings = settings;
  }

  synchronized Object create(Command command) throws Exception {
    if (admin == null) {
      admin = new DefaultMQAdminExt(settings.hook(), 20_000);
      settings.apply(admin);
      admin.start();
    }
    String topic = admin.withNamespace(command.topic);
    Set<String> masters = CommandUtil.fetchMasterAddrByClusterName(admin, "DefaultCluster");
    if (masters.isEmpty()) throw new IllegalStateException("The NameServer knows no master of DefaultCluster");
    for (String master : masters) {
      admin.createAndUpdateTopicConfig(master, new TopicConfig(topic, command.queues, command.queues, 6));
    }
    for (int tries = 0; brokersOf(topic) < masters.size(); tries++) {
      if (tries == 400) throw new IllegalStateException(topic + " did not reach the NameServer");
      Thread.sleep(50);
    }
    return null;
  }

  private int brokersOf(String topic) throws Exception {
    try {
      return admin.examineTopicRouteInfo(topic).getQueueDatas().size();
    } catch (MQClientException notThereYet) {
      return 0;
    }
  }
}
