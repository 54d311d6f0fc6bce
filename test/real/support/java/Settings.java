import java.util.UUID;
import org.apache.rocketmq.acl.common.AclClientRPCHook;
import org.apache.rocketmq.acl.common.SessionCredentials;
import org.apache.rocketmq.client.ClientConfig;
import org.apache.rocketmq.remoting.RPCHook;

/** What every client of this peer shares. */
final class Settings {
  String nameServer;
  String namespace;
  String accessKey;
  String secretKey;

  RPCHook hook() {
    return accessKey == null ? null : new AclClientRPCHook(new SessionCredentials(accessKey, secretKey));
  }

  /** A name of its own gives the client its own id and connections. */
  void apply(ClientConfig client) {
    client.setNamesrvAddr(nameServer);
    client.setInstanceName("java-" + UUID.randomUUID());
    client.setPollNameServerInterval(1000);
    // The usual 3 seconds include connecting, which a cold JVM on a loaded machine can exceed.
    client.setMqClientApiTimeout(30_000);
    if (namespace != null) client.setNamespace(namespace);
  }
}
