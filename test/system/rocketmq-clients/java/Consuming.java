import java.util.*;
import java.util.concurrent.*;
import org.apache.rocketmq.client.consumer.*;
import org.apache.rocketmq.client.consumer.listener.*;
import org.apache.rocketmq.client.producer.SendResult;
import org.apache.rocketmq.common.consumer.ConsumeFromWhere;
import org.apache.rocketmq.common.message.*;

final class Consuming extends Steps {
  static final String CONSUMERS = "consumers";
  static final Map<String, Driver.Scenario> ALL = Map.of(
      "push", Consuming::push,
      "pull", Consuming::pull,
      "litePull", Consuming::litePull,
      "longPoll", Consuming::longPoll,
      "tagFilter", Consuming::tagFilter,
      "retries", Consuming::retries,
      "orderedRetries", Consuming::orderedRetries);

  static Object push(Clients clients, String name) throws Exception {
    List<MessageQueue> queues = clients.topic(name, 2);
    // More than one pull carries.
    clients.producer.send(Collections.nCopies(40, "old").stream().map(body -> message(name, body)).toList(), queues.get(0));
    List<MessageExt> seen = collect(clients.pushConsumer(name, CONSUMERS), name, "*");
    awaitBodies(seen, 40);
    clients.producer.send(Sending.labelled(name, "new"), queues.get(1));
    awaitBodies(seen, 41);
    return facts("count", seen.size(), "last", Sending.labels(seen.get(40)),
        "offsets", new HashSet<>(each(seen.subList(0, 40), MessageExt::getQueueOffset)).size());
  }

  static Object pull(Clients clients, String name) throws Exception {
    MessageQueue queue = clients.topic(name);
    Object empty = describe(clients.reader.pull(queue, "*", 0, 32));
    clients.send(queue, "red", "a", "b", "c");
    return facts(
        "empty", empty,
        "page", describe(clients.reader.pull(queue, "*", 1, 1)),
        "atEnd", describe(clients.reader.pull(queue, "*", 3, 32)),
        "pastEnd", describe(clients.reader.pull(queue, "*", 9, 32)),
        "otherTag", describe(clients.reader.pull(queue, "blue", 0, 32)));
  }

  static Object describe(PullResult result) {
    return List.of(result.getPullStatus(), result.getNextBeginOffset(), result.getMinOffset(), result.getMaxOffset(),
        bodies(result.getMsgFoundList()));
  }

  static Object litePull(Clients clients, String name) throws Exception {
    MessageQueue queue = clients.topic(name);
    clients.send(queue, "red", "a", "b");
    clients.send(queue, "blue", "c");
    clients.send(queue, "red", "d");
    DefaultLitePullConsumer subscriber = lite(clients, name);
    subscriber.subscribe(name, "red");
    subscriber.start();
    List<String> subscribed = poll(subscriber, 3);
    until("the commit", () -> {
      subscriber.commitSync();
      subscriber.getOffsetStore().persist(queue);
      return clients.storedOffset(name, queue) == 4;
    });

    DefaultLitePullConsumer seeker = lite(clients, name + "-seeker");
    seeker.start();
    seeker.assign(List.of(queue));
    poll(seeker, 4);
    seeker.seek(queue, 2);
    return facts("subscribed", subscribed, "afterSeek", poll(seeker, 2));
  }

  static DefaultLitePullConsumer lite(Clients clients, String group) {
    DefaultLitePullConsumer consumer = clients.local(new DefaultLitePullConsumer(group, clients.operator), group);
    consumer.setConsumeFromWhere(ConsumeFromWhere.CONSUME_FROM_FIRST_OFFSET);
    consumer.setAutoCommit(false);
    consumer.setPullThreadNums(2);
    clients.onClose(consumer::shutdown);
    return consumer;
  }

  static List<String> poll(DefaultLitePullConsumer consumer, int count) throws Exception {
    List<MessageExt> seen = new ArrayList<>();
    until(count + " polled messages", () -> {
      seen.addAll(consumer.poll(100));
      return seen.size() >= count;
    });
    return bodies(seen);
  }

  static Object longPoll(Clients clients, String name) throws Exception {
    List<MessageQueue> queues = clients.topic(name, 2);
    DefaultMQPullConsumer patient = clients.puller(name, clients.operator, Clients.SHARED);
    patient.setBrokerSuspendMaxTimeMillis(PATIENCE_MS);
    patient.setConsumerTimeoutMillisWhenSuspend(PATIENCE_MS);
    Future<PullResult> held = Driver.THREADS.submit(() -> patient.pullBlockIfNotFound(queues.get(0), "red", 0, 32));

    // On the same connection, so the held pull must not be in its way.
    DefaultMQPullConsumer brief = clients.puller(name + "-brief", clients.operator, Clients.SHARED);
    brief.setBrokerSuspendMaxTimeMillis(1000);
    long before = System.currentTimeMillis();
    PullResult expired = brief.pullBlockIfNotFound(queues.get(1), "*", 0, 32);
    boolean waited = System.currentTimeMillis() - before >= 900;

    boolean wasHeld = !held.isDone();
    clients.send(queues.get(0), "red", "wakes");
    return facts("expired", expired.getPullStatus(), "waited", waited, "wasHeld", wasHeld,
        "woken", bodies(held.get().getMsgFoundList()));
  }

  static Object tagFilter(Clients clients, String name) throws Exception {
    MessageQueue queue = clients.topic(name);
    // "Aa" and "BB" have the same hash.
    for (String tag : List.of("red", "blue", "BB", "Aa", "größe")) clients.send(queue, tag, tag);
    clients.send(queue, null, "untagged");
    DefaultMQPushConsumer consumer = clients.pushConsumer(name, CONSUMERS);
    List<MessageExt> seen = collect(consumer, name, "red || Aa||größe");
    clients.awaitSaved(consumer, queue, 6);
    return sorted(bodies(seen));
  }

  static Object retries(Clients clients, String name) throws Exception {
    MessageQueue queue = clients.topic(name);
    SendResult hopeless = clients.producer.send(Sending.labelled(name, "hopeless"));
    clients.send(queue, null, "second-try", "rejected");
    Map<String, List<Integer>> attempts = new ConcurrentHashMap<>();
    Set<String> topics = ConcurrentHashMap.newKeySet();
    DefaultMQPushConsumer consumer = clients.pushConsumer(name, CONSUMERS);
    consumer.setMaxReconsumeTimes(2);
    consumer.subscribe(name, "*");
    consumer.registerMessageListener((MessageListenerConcurrently) (messages, context) -> {
      MessageExt message = messages.get(0);
      attempts.computeIfAbsent(body(message), body -> new CopyOnWriteArrayList<>()).add(message.getReconsumeTimes());
      topics.add(message.getTopic());
      if (body(message).equals("rejected")) context.setDelayLevelWhenNextConsume(-1);
      boolean succeeds = body(message).equals("second-try") && message.getReconsumeTimes() == 1;
      return succeeds ? ConsumeConcurrentlyStatus.CONSUME_SUCCESS : ConsumeConcurrentlyStatus.RECONSUME_LATER;
    });
    consumer.start();
    List<MessageExt> dead = clients.read(clients.route("%DLQ%" + name).get(0), 2);
    MessageExt last = dead.get(1);
    return facts("attempts", attempts, "underOwnTopic", topics.equals(Set.of(name)), "dead", bodies(dead),
        "deadLetter", Sending.labels(last), "failures", last.getReconsumeTimes(),
        "sameId", last.getMsgId().equals(hopeless.getMsgId()), "namesTopic", name.equals(last.getProperty("RETRY_TOPIC")));
  }

  /** An ordered consumer retries in place, then sends the message to its retry topic itself. */
  static Object orderedRetries(Clients clients, String name) throws Exception {
    clients.send(clients.topic(name), null, "poison", "next");
    List<MessageExt> seen = new CopyOnWriteArrayList<>();
    DefaultMQPushConsumer consumer = clients.pushConsumer(name, CONSUMERS);
    consumer.setMaxReconsumeTimes(1);
    consumer.setSuspendCurrentQueueTimeMillis(10);
    consumer.subscribe(name, "*");
    consumer.registerMessageListener((MessageListenerOrderly) (messages, context) -> {
      seen.addAll(messages);
      boolean fails = body(messages.get(0)).equals("poison");
      return fails ? ConsumeOrderlyStatus.SUSPEND_CURRENT_QUEUE_A_MOMENT : ConsumeOrderlyStatus.SUCCESS;
    });
    consumer.start();
    List<MessageExt> dead = clients.read(clients.route("%DLQ%" + name).get(0), 1);
    return facts("seen", awaitBodies(seen, 3), "dead", bodies(dead));
  }
}
