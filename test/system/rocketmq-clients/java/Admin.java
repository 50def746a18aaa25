import java.nio.file.*;
import java.util.*;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.client.producer.SendResult;
import org.apache.rocketmq.common.message.*;

/** Look-ups, and mqadmin's commands. */
final class Admin extends Steps {
  static final Map<String, Driver.Scenario> ALL = Map.of(
      "lookUp", Admin::lookUp,
      "mqadminTopics", Admin::topics,
      "mqadminCluster", Admin::cluster,
      "mqadminProgress", Admin::progress,
      "mqadminQuery", Admin::query,
      "mqadminReset", Admin::reset,
      "mqadminResetOnline", Admin::resetOnline);

  /** Messages a, b and c, no two stored in the same millisecond. */
  static List<MessageExt> spaced(Clients clients, MessageQueue queue) throws Exception {
    for (String body : List.of("a", "b", "c")) {
      clients.send(queue, "red", body);
      Thread.sleep(5);
    }
    return clients.read(queue, 3);
  }

  static Object lookUp(Clients clients, String name) throws Exception {
    MessageQueue queue = clients.topic(name);
    List<MessageExt> stored = spaced(clients, queue);
    MessageClientExt b = (MessageClientExt) stored.get(1);
    clients.send(queue, null, "b");
    var admin = clients.admin;
    until("the key index", () -> byKey(clients, name, "key-b", Long.MAX_VALUE).size() == 2);
    return facts(
        "byOffsetId", body(admin.viewMessage(name, b.getOffsetMsgId())),
        "byUniqueId", body(admin.viewMessage(name, b.getMsgId())),
        "byKey", byKey(clients, name, "key-b", Long.MAX_VALUE),
        "byKeyTooEarly", byKey(clients, name, "key-b", b.getStoreTimestamp() - 3_600_000),
        "byUnknownKey", byKey(clients, name, "nothing", Long.MAX_VALUE),
        "byTime", List.of(admin.searchOffset(queue, 1), admin.searchOffset(queue, b.getStoreTimestamp()),
            admin.searchOffset(queue, b.getStoreTimestamp() + 3_600_000)),
        "range", List.of(admin.minOffset(queue), admin.maxOffset(queue)),
        "earliestIsFirst", admin.earliestMsgStoreTime(queue) == stored.get(0).getStoreTimestamp());
  }

  /** The offsets of the messages. The client throws if there is none. */
  static List<Long> byKey(Clients clients, String topic, String key, long end) throws Exception {
    List<MessageExt> found = new ArrayList<>();
    codeOf(() -> found.addAll(clients.admin.queryMessage(topic, key, 32, 0, end).getMessageList()));
    return sorted(each(found, MessageExt::getQueueOffset));
  }

  static Object topics(Clients clients, String name) throws Exception {
    Mqadmin.run(clients, "updateTopic -c " + clients.cluster + " -t " + name + " -r 2 -w 2");
    clients.send(clients.route(name).get(1), null, "a", "b");
    var listed = Mqadmin.run(clients, "topicList");
    var status = Mqadmin.run(clients, "topicStatus -t " + name);
    Mqadmin.run(clients, "updateTopic -b " + clients.brokerAddress + " -t " + name + " -r 3 -w 3");
    // RocketMQ's broker may be telling the name server of the old topic just as it is changed or deleted there.
    until("a third queue", () -> clients.admin.examineTopicStats(name).getOffsetTable().size() == 3);
    until("the topic to go", () -> {
      Mqadmin.run(clients, "deleteTopic -c " + clients.cluster + " -t " + name);
      return codeOf(() -> clients.admin.examineTopicRouteInfo(name)) == 17;
    });
    return facts("listed", listed.contains(List.of(name)), "status", Mqadmin.rows(status, clients.brokerName, 1, 2, 3));
  }

  static Object cluster(Clients clients, String name) {
    String text = Mqadmin.attempt(clients, "clusterList");
    var lines = Mqadmin.words(text);
    return facts(
        "brokers", Mqadmin.rows(lines, clients.cluster, 1, 2),
        "showsAddress", Mqadmin.rows(lines, clients.cluster, 3).equals(List.of(clients.brokerAddress)),
        "readsStatistics", !Mqadmin.hasFailed(text));
  }

  /** A group that has consumed `count` messages of the queue, and is still online. */
  static DefaultMQPushConsumer caughtUp(Clients clients, MessageQueue queue, int count) throws Exception {
    DefaultMQPushConsumer consumer = clients.pushConsumer(queue.getTopic(), Consuming.CONSUMERS);
    collect(consumer, queue.getTopic(), "*");
    clients.awaitSaved(consumer, queue, count);
    clients.route("%RETRY%" + queue.getTopic());
    return consumer;
  }

  static Object progress(Clients clients, String name) throws Exception {
    MessageQueue queue = clients.topic(name);
    clients.send(queue, null, "a", "b");
    DefaultMQPushConsumer consumer = caughtUp(clients, queue, 2);
    var connections = Mqadmin.run(clients, "consumerConnection -g " + name);
    consumer.shutdown();
    clients.send(queue, null, "c", "d", "e");
    var progress = Mqadmin.run(clients, "consumerProgress -g " + name);
    return facts(
        "language", Mqadmin.rows(connections, consumer.buildMQClientId(), 2),
        "model", Mqadmin.field(connections, "MessageModel:"),
        "progress", Mqadmin.rows(progress, name, 1, 2, 3, 4, 5),
        "groups", clients.admin.queryTopicConsumeByWho(name).getGroupList().equals(Set.of(name)));
  }

  static Object query(Clients clients, String name) throws Exception {
    MessageQueue queue = clients.topic(name);
    SendResult sent = clients.send(queue, "red", "a", "b").get(1);
    until("the key index", () -> !byKey(clients, name, "key-b", Long.MAX_VALUE).isEmpty());
    return facts(
        "byKey", Mqadmin.rows(Mqadmin.run(clients, "queryMsgByKey -t " + name + " -k key-b"), sent.getMsgId(), 1, 2),
        "byId", shown(clients, Release.queryById(name, sent.getOffsetMsgId())),
        "byUniqueKey", shown(clients, "queryMsgByUniqueKey -t " + name + " -i " + sent.getMsgId()),
        "byOffset", shown(clients, "queryMsgByOffset -t " + name + " -b " + clients.brokerName + " -i 0 -o 1"));
  }

  static Object shown(Clients clients, String command) throws Exception {
    var lines = Mqadmin.run(clients, command);
    // mqadmin saves the body at a path of its own choosing.
    Path saved = Path.of(Mqadmin.field(lines, "Message Body Path:"));
    String body = Files.readString(saved);
    Files.delete(saved);
    return List.of(
        body, Mqadmin.field(lines, "Tags:"), Mqadmin.field(lines, "Keys:"), Mqadmin.field(lines, "Queue Offset:"));
  }

  static Object reset(Clients clients, String name) throws Exception {
    MessageQueue queue = clients.topic(name);
    long timeOfB = spaced(clients, queue).get(1).getStoreTimestamp();
    caughtUp(clients, queue, 3).shutdown();
    Mqadmin.run(clients, "resetOffsetByTime -g " + name + " -t " + name + " -s " + timeOfB);
    long offset = clients.storedOffset(name, queue);
    List<MessageExt> seen = collect(Groups.successor(clients, name), name, "*");
    return facts("offset", offset, "again", awaitBodies(seen, 2).subList(0, 2));
  }

  static Object resetOnline(Clients clients, String name) throws Exception {
    MessageQueue queue = clients.topic(name);
    long timeOfB = spaced(clients, queue).get(1).getStoreTimestamp();
    DefaultMQPushConsumer consumer = clients.pushConsumer(name, name);
    List<MessageExt> seen = collect(consumer, name, "*");
    clients.awaitSaved(consumer, queue, 3);
    clients.route("%RETRY%" + name);
    Mqadmin.run(clients, "resetOffsetByTime -g " + name + " -t " + name + " -s " + timeOfB);
    // RocketMQ tells the consumer only when its held pull ends.
    clients.send(queue, null, "wakes");
    until("c to come again", () -> Collections.frequency(bodies(seen), "c") >= 2);
    return bodies(seen).stream().filter(body -> !body.equals("wakes")).limit(5).toList();
  }
}
