import java.util.Map;
import java.util.concurrent.CompletableFuture;
import org.apache.rocketmq.client.consumer.*;
import org.apache.rocketmq.common.message.*;
import org.apache.rocketmq.remoting.protocol.header.PopMessageRequestHeader;
import org.apache.rocketmq.remoting.protocol.heartbeat.MessageModel;
import org.apache.rocketmq.tools.command.MQAdminStartup;

/** What is particular to the 5.x client. */
final class Release extends Steps {
  static final String NAME = "java5";
  static final Map<String, Driver.Scenario> ALL = Map.of(
      "timerDelay", Release::timerDelay, "timerAt", Release::timerAt, "pop", Release::pop);

  static void broadcast(DefaultMQPushConsumer consumer) {
    consumer.setMessageModel(MessageModel.BROADCASTING);
  }

  static final class Commands extends MQAdminStartup {
    static void forget() {
      SUB_COMMANDS.clear();
    }
  }

  static String queryById(String topic, String id) {
    return "queryMsgById -t " + topic + " -i " + id;
  }

  /** RocketMQ rounds a timer down to its second. */
  static final long TIMER_PRECISION_MS = 1000;

  static Object timerDelay(Clients clients, String name) throws Exception {
    MessageQueue queue = clients.topic(name);
    Message message = Sending.labelled(name, "later");
    message.setDelayTimeSec(3);
    return Sending.delayed(clients, queue, message, 3000 - TIMER_PRECISION_MS);
  }

  static Object timerAt(Clients clients, String name) throws Exception {
    MessageQueue queue = clients.topic(name);
    Message message = Sending.labelled(name, "later");
    message.setDeliverTimeMs(System.currentTimeMillis() + 3500);
    return Sending.delayed(clients, queue, message, 3000 - TIMER_PRECISION_MS);
  }

  static Object pop(Clients clients, String name) throws Exception {
    clients.send(clients.topic(name), null, "a");
    PopMessageRequestHeader request = new PopMessageRequestHeader();
    request.setConsumerGroup(name);
    request.setTopic(name);
    request.setQueueId(-1);
    request.setMaxMsgNums(1);
    request.setInvisibleTime(60_000);
    request.setBornTime(System.currentTimeMillis());
    CompletableFuture<PopResult> popped = new CompletableFuture<>();
    var api = clients.connection().getMQClientAPIImpl();
    api.popMessageAsync(clients.brokerName, clients.brokerAddress, request, PATIENCE_MS, new PopCallback() {
      public void onSuccess(PopResult result) { popped.complete(result); }
      public void onException(Throwable error) { popped.completeExceptionally(error); }
    });
    return facts("pop", Guards.refusal("pop", popped::get), "switchToPop", Guards.refusal("pop", () -> {
      clients.admin.setMessageRequestMode(clients.brokerAddress, name, name, MessageRequestMode.POP, 0, PATIENCE_MS);
      return null;
    }));
  }
}
