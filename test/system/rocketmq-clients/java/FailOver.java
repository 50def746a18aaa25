import java.util.*;
import java.util.concurrent.*;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.client.consumer.listener.*;
import org.apache.rocketmq.client.consumer.store.ReadOffsetType;
import org.apache.rocketmq.client.exception.*;
import org.apache.rocketmq.client.producer.*;
import org.apache.rocketmq.common.message.*;
import org.apache.rocketmq.remoting.exception.RemotingException;

/** A producer and a consumer of three topics, which run on while the leader of one is killed. */
final class FailOver extends Steps {
  static final String GROUP = "shop";
  static final List<String> TOPICS = List.of("a", "b", "c");
  /** A message with such a name fails until it comes as a retry, and is sent back with this delay level. */
  static final Map<String, Integer> FAILING = Map.of("early", 1, "waiting", 2, "late", 1, "hopeless", -1);

  final Clients clients;
  final DefaultMQProducer producer;
  final DefaultMQPushConsumer consumer;
  final Set<String> acknowledged = ConcurrentHashMap.newKeySet();
  final Set<String> consumed = ConcurrentHashMap.newKeySet();
  final Set<String> retried = ConcurrentHashMap.newKeySet();
  final List<Future<?>> streams = new ArrayList<>();
  volatile boolean isStreaming = true;

  FailOver(Clients clients) throws Exception {
    this.clients = clients;
    producer = clients.start(new DefaultMQProducer("makers"), "maker");
    consumer = clients.pushConsumer(GROUP, GROUP);
    for (String topic : TOPICS) consumer.subscribe(topic, "*");
    consumer.registerMessageListener((MessageListenerConcurrently) (messages, context) -> {
      String body = body(messages.get(0));
      boolean isRetry = messages.get(0).getProperty(MessageConst.PROPERTY_RETRY_TOPIC) != null;
      Integer delayLevel = FAILING.get(body.split(" ")[1]);
      if (delayLevel != null && (!isRetry || delayLevel < 0)) {
        context.setDelayLevelWhenNextConsume(delayLevel);
        return ConsumeConcurrentlyStatus.RECONSUME_LATER;
      }
      if (isRetry) retried.add(body);
      consumed.add(body);
      return ConsumeConcurrentlyStatus.CONSUME_SUCCESS;
    });
  }

  /** Leaves a consumed retry, a dead letter, a waiting retry and a stream of sends on each topic. Returns their brokers. */
  Object beforeKill() throws Exception {
    List<String> brokers = new ArrayList<>();
    for (String topic : TOPICS) brokers.add(send(topic, "early").getMessageQueue().getBrokerName());
    consumer.start();
    until("the early retries", () -> missing().isEmpty());
    List<SendResult> failing = new ArrayList<>();
    for (String topic : TOPICS) {
      streams.add(Driver.THREADS.submit(() -> {
        for (int number = 0; isStreaming; number++, Thread.sleep(20)) send(topic, "plain " + number);
        return null;
      }));
      failing.addAll(List.of(send(topic, "hopeless"), send(topic, "waiting")));
    }
    // The consumer's offset passes a failed message once the broker has taken it back.
    until("the send-backs", () -> failing.stream().allMatch(sent ->
        consumer.getOffsetStore().readOffset(sent.getMessageQueue(), ReadOffsetType.READ_FROM_MEMORY) > sent.getQueueOffset()));
    return brokers;
  }

  Object afterKill() throws Exception {
    for (String topic : TOPICS) send(topic, "late");
    isStreaming = false;
    for (Future<?> stream : streams) stream.get();
    // The producer's instance has found a live name server. A new one fails to start if it picks the dead one.
    List<MessageExt> dead = collect(clients.pushConsumer("undertakers", "maker"), "%DLQ%" + GROUP, "*");
    try {
      until("all messages", () -> missing().isEmpty() && Set.copyOf(bodies(dead)).size() == TOPICS.size());
    } catch (TimeoutException late) {
      // The answer says what did not come.
    }
    return facts("lost", missing(), "retried", sorted(retried), "dead", sorted(Set.copyOf(bodies(dead))));
  }

  /** Tries until it is acknowledged, as a program must: the client's own three tries all go to the old leader. */
  SendResult send(String topic, String name) throws Exception {
    String body = topic + " " + name;
    SendResult[] result = {null};
    until("the send of " + body, () -> {
      try {
        result[0] = producer.send(message(topic, body));
      } catch (MQClientException | MQBrokerException | RemotingException notNow) {
        return false;
      }
      return result[0].getSendStatus() == SendStatus.SEND_OK;
    });
    acknowledged.add(body);
    return result[0];
  }

  List<String> missing() {
    return sorted(acknowledged).stream().filter(body -> !body.endsWith("hopeless") && !consumed.contains(body)).toList();
  }
}
