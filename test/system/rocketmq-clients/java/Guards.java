import java.util.*;
import java.util.concurrent.Callable;
import java.util.regex.Pattern;
import org.apache.rocketmq.client.consumer.*;
import org.apache.rocketmq.client.consumer.listener.*;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.common.TopicConfig;
import org.apache.rocketmq.common.message.*;
import org.apache.rocketmq.remoting.RPCHook;
import org.apache.rocketmq.tools.admin.DefaultMQAdminExt;

/** What a broker refuses. The accounts are those of plain_acl.yml. */
final class Guards extends Steps {
  static final Map<String, Driver.Scenario> ALL = Map.of("access", Guards::access, "sqlFilter", Guards::sqlFilter);

  static Object access(Clients clients, String name) throws Exception {
    MessageQueue queue = clients.topic(name);
    MessageQueue other = clients.topic(name + "-other");
    RPCHook writer = signing("writer-key", "writer-secret");
    RPCHook reader = signing("reader-key", "reader-secret");
    Map<String, Object> codes = facts(
        "writerSends", send(clients, "writer", writer, queue),
        "writerSendsElsewhere", send(clients, "writer", writer, other),
        "readerSends", send(clients, "reader", reader, queue),
        "wrongSecret", send(clients, "wrong", signing("writer-key", "not-the-secret"), queue),
        "unknownKey", send(clients, "unknown", signing("stranger", "writer-secret"), queue),
        "unsigned", send(clients, "unsigned", null, queue),
        "readerPulls", codeOf(() -> clients.puller(name, reader, "reader").pull(queue, "*", 0, 1)),
        "writerPulls", codeOf(() -> clients.puller(name, writer, "writer").pull(queue, "*", 0, 1)),
        "deniedGroupPulls", codeOf(() -> clients.puller("forbidden", reader, "reader").pull(queue, "*", 0, 1)));
    DefaultMQAdminExt admin = clients.local(new DefaultMQAdminExt(writer), "writer");
    admin.start();
    clients.onClose(admin::shutdown);
    codes.put("writerCreatesTopic", codeOf(() -> {
      admin.createAndUpdateTopicConfig(clients.brokerAddress, new TopicConfig(name + "-new", 1, 1, 6));
      return null;
    }));
    return facts("codes", codes, "stored", bodies(clients.read(queue, 1)),
        "storedElsewhere", bodies(clients.read(other, 0)));
  }

  static int send(Clients clients, String who, RPCHook hook, MessageQueue queue) throws Exception {
    DefaultMQProducer producer = clients.start(new DefaultMQProducer(queue.getTopic(), hook), who);
    return codeOf(() -> producer.send(message(queue.getTopic(), who), queue));
  }

  static Object sqlFilter(Clients clients, String name) throws Exception {
    MessageQueue queue = clients.topic(name);
    clients.send(queue, null, "a");
    MessageSelector sql = MessageSelector.bySql("size > 1");
    // A start checks the subscriptions of every consumer of its instance.
    DefaultMQPushConsumer consumer = clients.pushConsumer(name, name);
    consumer.subscribe(name, sql);
    consumer.registerMessageListener((MessageListenerConcurrently) (messages, context) -> null);
    Object push = refusal("SQL", () -> {
      consumer.start();
      return null;
    });
    consumer.shutdown();
    // A client refuses SQL by itself until the answer to a heartbeat has told it the broker's version.
    clients.reader.maxOffset(queue);
    clients.reader.getDefaultMQPullConsumerImpl().getRebalanceImpl().getmQClientFactory().sendHeartbeatToAllBrokerWithLock();
    return facts("push", push, "pull", refusal("SQL", () -> clients.reader.pull(queue, sql, 0, 1)));
  }

  static String refusal(String feature, Callable<?> request) {
    try {
      request.call();
      return "served";
    } catch (Exception error) {
      boolean isNamed = Pattern.compile("(?is)DESC: .*\\b" + feature).matcher(error.toString()).find();
      return isNamed ? "refused by name" : error.toString();
    }
  }
}
