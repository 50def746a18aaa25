import java.util.*;
import org.apache.rocketmq.client.producer.*;
import org.apache.rocketmq.client.trace.*;
import org.apache.rocketmq.common.message.*;

/** The calls that RocketMQ's dashboard and exporter make, and clients with tracing on. */
final class Monitoring extends Steps {
  static final Map<String, Driver.Scenario> ALL = Map.of(
      "dashboardLists", Monitoring::lists,
      "exporterTraffic", Monitoring::traffic,
      "exporterRuntime", Monitoring::runtime,
      "tracing", Monitoring::tracing);

  static final String TRACES = "RMQ_SYS_TRACE_TOPIC";

  static Object lists(Clients clients, String name) throws Exception {
    MessageQueue queue = clients.topic(name);
    clients.send(queue, null, "a");
    clients.storeOffset(name, queue, 1);
    var admin = clients.admin;
    var group = admin.getAllSubscriptionGroup(clients.brokerAddress, PATIENCE_MS).getSubscriptionGroupTable().get(name);
    var systemTopics = clients.connection().getMQClientAPIImpl().getSystemTopicList(PATIENCE_MS).getTopicList();
    until("the producer's heartbeat", () -> admin.getAllProducerInfo(clients.brokerAddress).getData().containsKey("senders"));
    var producer = admin.getAllProducerInfo(clients.brokerAddress).getData().get("senders").get(0);
    return facts(
        "group", List.of(group.getGroupName().equals(name), group.isConsumeEnable(), group.getRetryMaxTimes()),
        "oneGroupsRetries", admin.examineSubscriptionGroupConfig(clients.brokerAddress, name).getRetryMaxTimes(),
        "systemTopics", List.of(systemTopics.contains(TRACES), systemTopics.contains(name)),
        "producer", List.of(producer.getLanguage().name(), producer.getRemoteIP().contains("127.0.0.1:"),
            Math.abs(System.currentTimeMillis() - producer.getLastUpdateTimestamp()) < 600_000));
  }

  static Object traffic(Clients clients, String name) throws Exception {
    MessageQueue queue = clients.topic(name);
    String[][] figures = {
      {"TOPIC_PUT_NUMS", name}, {"TOPIC_PUT_SIZE", name},
      {"GROUP_GET_NUMS", name + "@readers"}, {"GROUP_GET_SIZE", name + "@readers"},
      {"BROKER_PUT_NUMS", clients.cluster}, {"BROKER_GET_NUMS", clients.cluster}};
    Set<String> moving = new TreeSet<>();
    // RocketMQ shows only what has come between two of its samples, which are 10 s apart.
    until("every figure to move", () -> {
      long offset = clients.send(queue, null, "a").get(0).getQueueOffset();
      clients.reader.pull(queue, "*", offset, 1);
      for (String[] figure : figures) {
        codeOf(() -> {
          var minute = clients.admin.viewBrokerStatsData(clients.brokerAddress, figure[0], figure[1]).getStatsMinute();
          return minute.getSum() > 0 && minute.getTps() > 0 && moving.add(figure[0]);
        });
      }
      if (moving.size() < figures.length) Thread.sleep(1000);
      return moving.size() == figures.length;
    });
    return facts(
        "moving", moving,
        "unknown", codeOf(() -> clients.admin.viewBrokerStatsData(clients.brokerAddress, "NO_SUCH_FIGURE", name)));
  }

  /** The shape of each figure that the exporter takes apart, with N for a number and U for a unit of size. */
  static Object runtime(Clients clients, String name) throws Exception {
    var table = clients.admin.fetchBrokerRuntimeStats(clients.brokerAddress).getTable();
    Map<String, String> shapes = new TreeMap<>();
    for (String key : List.of("commitLogDirCapacity", "remainHowManyDataToFlush", "runtime", "brokerVersion",
        "commitLogMaxOffset", "putMessageAverageSize"))
      shapes.put(key, table.get(key).replaceAll("\\d[\\d.]*", "N").replaceAll("([KMGT]i)?B", "U"));
    return shapes;
  }

  static Object tracing(Clients clients, String name) throws Exception {
    MessageQueue queue = clients.topic(name);
    DefaultMQProducer producer = clients.start(new DefaultMQProducer(name, clients.operator, true, null), name);
    clients.learnRoute(producer, name);
    Message message = message(name, "traced");
    message.setKeys(name);
    List<TraceView> traces = new ArrayList<>();
    // A client sends a trace once, and drops it if the broker is slow to answer.
    until("a trace", () -> {
      producer.send(message, queue);
      Thread.sleep(1000);
      codeOf(() -> {
        for (MessageExt found : clients.admin.queryMessage(TRACES, name, 64, 0, Long.MAX_VALUE).getMessageList())
          traces.addAll(TraceView.decodeFromTraceTransData(MessageClientIDSetter.getUniqID(message), found));
        return null;
      });
      return !traces.isEmpty();
    });
    TraceView trace = traces.get(0);
    return List.of(trace.getMsgType(), trace.getStatus(), trace.getTopic().equals(name));
  }
}
