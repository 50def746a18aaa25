import java.util.*;
import java.util.concurrent.*;
import org.apache.rocketmq.client.consumer.*;
import org.apache.rocketmq.client.consumer.listener.*;
import org.apache.rocketmq.client.consumer.rebalance.AllocateMessageQueueByConfig;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.common.message.*;
import org.apache.rocketmq.remoting.protocol.SerializeType;

/** Groups with several members, and their offsets. */
final class Groups extends Steps {
  static final String SECOND = "second-members";
  static final Map<String, Driver.Scenario> ALL = Map.of(
      "rebalance", Groups::rebalance,
      "broadcast", Groups::broadcast,
      "groupOffsets", Groups::groupOffsets,
      "queueLocks", Groups::queueLocks);

  static final AllocateMessageQueueStrategy EVERY_QUEUE = new AllocateMessageQueueByConfig() {
    public List<MessageQueue> allocate(String group, String self, List<MessageQueue> all, List<String> members) {
      return all;
    }
  };

  /** It shares with no one: RocketMQ lists a member again if it handles a heartbeat after that member's leaving. */
  static DefaultMQPushConsumer successor(Clients clients, String group) {
    DefaultMQPushConsumer consumer = clients.pushConsumer(group, SECOND);
    consumer.setAllocateMessageQueueStrategy(EVERY_QUEUE);
    return consumer;
  }

  static Object rebalance(Clients clients, String name) throws Exception {
    List<MessageQueue> queues = clients.topic(name, 4);
    Wiretap tap = new Wiretap(clients.operator, SerializeType.JSON);
    // The first client of an instance gives it its hook.
    clients.start(new DefaultMQProducer(name, tap), "a-" + name);
    DefaultMQPushConsumer first = clients.pushConsumer(name, "a-" + name);
    List<MessageExt> seenByFirst = collect(first, name, "*");
    until("one member to hold every queue", () -> held(first, name) == 4);

    tap.addressByCode.clear();
    DefaultMQPushConsumer second = clients.pushConsumer(name, "b-" + name);
    List<MessageExt> seenBySecond = collect(second, name, "*");
    until("the notice of a new member", () -> tap.addressByCode.containsKey(Wiretap.CONSUMERS_CHANGED));
    until("the queues to be shared", () -> held(first, name) == 2 && held(second, name) == 2);
    for (MessageQueue queue : queues) clients.send(queue, null, "shared-" + queue.getQueueId());
    for (MessageQueue queue : queues) clients.awaitSaved(queue.getQueueId() < 2 ? first : second, queue, 1);

    tap.addressByCode.clear();
    second.shutdown();
    until("the notice of a member's leaving", () -> tap.addressByCode.containsKey(Wiretap.CONSUMERS_CHANGED));
    for (MessageQueue queue : queues) clients.send(queue, null, "alone-" + queue.getQueueId());
    return facts("first", sorted(awaitBodies(seenByFirst, 6)), "second", sorted(bodies(seenBySecond)));
  }

  static long held(DefaultMQPushConsumer consumer, String topic) {
    var queues = consumer.getDefaultMQPushConsumerImpl().getRebalanceImpl().getProcessQueueTable().keySet();
    return queues.stream().filter(queue -> queue.getTopic().equals(topic)).count();
  }

  static Object broadcast(Clients clients, String name) throws Exception {
    List<MessageQueue> queues = clients.topic(name, 2);
    List<List<MessageExt>> members = new ArrayList<>();
    for (String instance : List.of(Consuming.CONSUMERS, SECOND)) {
      DefaultMQPushConsumer consumer = clients.pushConsumer(name, instance);
      Release.broadcast(consumer);
      members.add(collect(consumer, name, "*"));
    }
    for (MessageQueue queue : queues) clients.send(queue, null, "to-" + queue.getQueueId());
    return List.of(sorted(awaitBodies(members.get(0), 2)), sorted(awaitBodies(members.get(1), 2)));
  }

  static Object groupOffsets(Clients clients, String name) throws Exception {
    MessageQueue queue = clients.topic(name);
    clients.send(queue, null, "a", "b", "c");
    long ofNewGroup = clients.storedOffset(name, queue);
    DefaultMQPushConsumer first = clients.pushConsumer(name, Consuming.CONSUMERS);
    List<MessageExt> before = collect(first, name, "*");
    clients.awaitSaved(first, queue, 3);
    first.shutdown();

    clients.send(queue, null, "d");
    DefaultMQPushConsumer second = successor(clients, name);
    List<MessageExt> after = collect(second, name, "*");
    clients.awaitSaved(second, queue, 4);

    List<Long> stored = new ArrayList<>();
    for (long offset : List.of(3, 1)) {
      clients.storeOffset(name + "-other", queue, offset);
      stored.add(clients.storedOffset(name + "-other", queue));
    }
    return facts("ofNewGroup", ofNewGroup, "before", bodies(before), "afterRestart", bodies(after), "stored", stored);
  }

  /** Both members claim the one queue, so only its lock keeps the second out. */
  static Object queueLocks(Clients clients, String name) throws Exception {
    MessageQueue queue = clients.topic(name);
    List<MessageExt> seenByFirst = new CopyOnWriteArrayList<>();
    List<MessageExt> seenBySecond = new CopyOnWriteArrayList<>();
    clients.send(queue, null, "1", "2", "3");
    DefaultMQPushConsumer first = ordered(clients, queue, Consuming.CONSUMERS, seenByFirst);
    awaitBodies(seenByFirst, 3);
    DefaultMQPushConsumer second = ordered(clients, queue, SECOND, seenBySecond);
    boolean lockedTwice = second.getDefaultMQPushConsumerImpl().getRebalanceImpl().lock(queue);
    clients.send(queue, null, "4", "5");
    clients.awaitSaved(first, queue, 5);
    first.shutdown();
    clients.send(queue, null, "6", "7");
    // A renewal that was under way can arrive after the unlocking of a shutdown, and would hold for a minute.
    until("the second member's turn", () -> {
      first.getDefaultMQPushConsumerImpl().getRebalanceImpl().unlock(queue, false);
      return !seenBySecond.isEmpty();
    });
    return facts("lockedTwice", lockedTwice, "first", bodies(seenByFirst), "second", awaitBodies(seenBySecond, 2));
  }

  static DefaultMQPushConsumer ordered(Clients clients, MessageQueue queue, String instance, List<MessageExt> seen)
      throws Exception {
    DefaultMQPushConsumer consumer = clients.pushConsumer(queue.getTopic(), instance);
    consumer.setAllocateMessageQueueStrategy(EVERY_QUEUE);
    consumer.subscribe(queue.getTopic(), "*");
    consumer.registerMessageListener((MessageListenerOrderly) (messages, context) -> {
      seen.addAll(messages);
      return ConsumeOrderlyStatus.SUCCESS;
    });
    consumer.start();
    return consumer;
  }
}
