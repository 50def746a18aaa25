import java.util.*;
import java.util.concurrent.*;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.client.consumer.listener.*;
import org.apache.rocketmq.client.consumer.store.ReadOffsetType;
import org.apache.rocketmq.client.exception.MQClientException;
import org.apache.rocketmq.client.producer.*;
import org.apache.rocketmq.common.message.*;

/** A producer and a consumer that run on while one broker is stopped and another takes its place. */
final class TakeOver extends Steps {
  static final String NAME = Release.NAME + "-move";
  /** RocketMQ's first default levels. */
  static final long[] LEVEL_MS = {0, 1000, 5000, 10_000, 30_000};

  final Clients clients;
  final MessageQueue queue;
  final DefaultMQPushConsumer consumer;
  final TransactionMQProducer transactions;
  final Map<String, String> sentIds = new ConcurrentHashMap<>();
  final Map<String, MessageExt> consumed = new ConcurrentHashMap<>();
  final Set<String> mayCommit = ConcurrentHashMap.newKeySet();
  long bookmark;
  long dueAt;
  volatile int delayLevel;

  TakeOver(Clients clients) throws Exception {
    this.clients = clients;
    queue = clients.topic(NAME);
    transactions = Sending.transactional(clients, NAME, message ->
        mayCommit.contains(body(message)) ? LocalTransactionState.COMMIT_MESSAGE : LocalTransactionState.UNKNOW);
    consumer = clients.pushConsumer(NAME, NAME);
    consumer.subscribe(NAME, "*");
    consumer.registerMessageListener((MessageListenerConcurrently) (messages, context) -> {
      MessageExt message = messages.get(0);
      context.setDelayLevelWhenNextConsume(delayLevel);
      boolean fails = body(message).endsWith("retry") && message.getReconsumeTimes() == 0;
      if (fails) return ConsumeConcurrentlyStatus.RECONSUME_LATER;
      consumed.putIfAbsent(body(message), message);
      return ConsumeConcurrentlyStatus.CONSUME_SUCCESS;
    });
    consumer.start();
    until("the retry queue to be taken", () -> Groups.held(consumer, "%RETRY%" + NAME) == 1);
  }

  /** Leaves a retry, a delay, an open transaction, a backlog and an idle group's offset. Returns what is yet to come. */
  Object leaveWork(String leg, int delayLevel) throws Exception {
    this.delayLevel = delayLevel;
    SendResult failing = send(leg + " retry", 0);
    // The consumer's offset passes a failed message once the broker has taken it back.
    until("the send-back", () -> {
      consumer.getDefaultMQPushConsumerImpl().persistConsumerOffset();
      return clients.storedOffset(NAME, queue) > failing.getQueueOffset();
    });
    dueAt = System.currentTimeMillis() + LEVEL_MS[delayLevel];
    send(leg + " delayed", delayLevel);
    Message open = message(NAME, leg + " open");
    sentIds.put(body(open), transactions.sendMessageInTransaction(open, LocalTransactionState.UNKNOW).getMsgId());

    consumer.suspend();
    // A pull that is already under way may still take a message or two.
    do {
      bookmark = clients.send(queue, null, "filler").get(0).getQueueOffset();
      Thread.sleep(500);
    } while (consumer.getOffsetStore().readOffset(queue, ReadOffsetType.READ_FROM_MEMORY) > bookmark);
    for (int number = 1; number <= 3; number++) send(leg + " backlog " + number, 0);
    clients.storeOffset(NAME + "-idle", queue, bookmark);
    return sorted(missing());
  }

  Object finishWork(String leg, long stoppedAt) throws Exception {
    until("the new broker", () -> {
      try {
        clients.reader.maxOffset(queue);
        return true;
      } catch (MQClientException notYet) {
        return false;
      }
    });
    long idleOffset = clients.storedOffset(NAME + "-idle", queue);
    mayCommit.add(leg + " open");
    consumer.resume();
    send(leg + " new", 0);
    try {
      until("the work", () -> missing().isEmpty());
    } catch (TimeoutException late) {
      return facts("lost", sorted(missing()));
    }
    MessageExt delayed = consumed.get(leg + " delayed");
    MessageExt retry = consumed.get(leg + " retry");
    return facts(
        "changedIds", sentIds.keySet().stream()
            .filter(body -> !sentIds.get(body).equals(consumed.get(body).getMsgId()))
            .toList(),
        "releasedByNewBroker", Map.of(
            "delayed", delayed.getStoreTimestamp() >= stoppedAt,
            "retry", retry.getStoreTimestamp() >= stoppedAt,
            "open", consumed.get(leg + " open").getStoreTimestamp() >= stoppedAt),
        "early", delayed.getStoreTimestamp() < dueAt,
        "retry", facts("failures", retry.getReconsumeTimes(), "underOwnTopic", retry.getTopic().equals(NAME)),
        "idleGroupKeptItsOffset", idleOffset == bookmark);
  }

  SendResult send(String body, int delayLevel) throws Exception {
    Message message = message(NAME, body);
    if (delayLevel > 0) message.setDelayTimeLevel(delayLevel);
    SendResult result = clients.producer.send(message);
    sentIds.put(body, result.getMsgId());
    return result;
  }

  List<String> missing() {
    return sentIds.keySet().stream().filter(body -> !consumed.containsKey(body)).toList();
  }
}
