import java.util.Map;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.common.protocol.heartbeat.MessageModel;
import org.apache.rocketmq.tools.command.MQAdminStartup;

/** What is particular to the 4.9 client. */
final class Release {
  static final String NAME = "java4";
  static final Map<String, Driver.Scenario> ALL = Map.of();

  static void broadcast(DefaultMQPushConsumer consumer) {
    consumer.setMessageModel(MessageModel.BROADCASTING);
  }

  static final class Commands extends MQAdminStartup {
    static void forget() {
      subCommandList.clear();
    }
  }

  static String queryById(String topic, String id) {
    return "queryMsgById -i " + id;
  }
}
