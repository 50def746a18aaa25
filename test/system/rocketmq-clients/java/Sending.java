import java.util.*;
import java.util.concurrent.*;
import java.util.function.Function;
import org.apache.rocketmq.client.producer.*;
import org.apache.rocketmq.common.message.*;
import org.apache.rocketmq.remoting.protocol.SerializeType;

final class Sending extends Steps {
  static final Map<String, Driver.Scenario> ALL = Map.of(
      "single", Sending::single,
      "batch", Sending::batch,
      "oneWay", Sending::oneWay,
      "chosenQueue", Sending::chosenQueue,
      "compressed", Sending::compressed,
      "delayLevel", Sending::delayLevel,
      "transactions", Sending::transactions,
      "binaryHeaders", Sending::binaryHeaders,
      "vipPort", Sending::vipPort,
      "automaticTopic", Sending::automaticTopic);

  static Message labelled(String topic, String body) {
    Message message = message(topic, body);
    message.setTags("größe");
    message.setKeys(List.of("k1", "键"));
    message.setFlag(7);
    message.putUserProperty("note", "a \"b\" = ü");
    return message;
  }

  static Object labels(MessageExt message) {
    return facts("body", body(message), "tag", message.getTags(), "keys", message.getKeys(),
        "flag", message.getFlag(), "note", message.getUserProperty("note"));
  }

  static Object single(Clients clients, String name) throws Exception {
    MessageQueue queue = clients.topic(name);
    long before = System.currentTimeMillis();
    SendResult sent = clients.producer.send(labelled(name, "héllo"));
    CompletableFuture<SendResult> later = new CompletableFuture<>();
    clients.producer.send(message(name, "async"), new SendCallback() {
      public void onSuccess(SendResult result) { later.complete(result); }
      public void onException(Throwable error) { later.completeExceptionally(error); }
    });
    List<SendResult> results = List.of(sent, later.get());
    MessageClientExt read = (MessageClientExt) clients.read(queue, 2).get(0);
    return facts(
        "statuses", each(results, SendResult::getSendStatus),
        "offsets", each(results, SendResult::getQueueOffset),
        "message", labels(read),
        "idsMatch", read.getMsgId().equals(sent.getMsgId()) && read.getOffsetMsgId().equals(sent.getOffsetMsgId()),
        "storeHostIsBroker", read.getStoreHost().toString().equals("/" + clients.brokerAddress),
        "timesInOrder", before <= read.getBornTimestamp() && read.getBornTimestamp() <= read.getStoreTimestamp());
  }

  static Object batch(Clients clients, String name) throws Exception {
    MessageQueue queue = clients.topic(name);
    clients.send(queue, null, "before");
    SendResult sent = clients.producer.send(List.of(labelled(name, "a"), message(name, "b"), message(name, "c")));
    List<MessageExt> read = clients.read(queue, 4).subList(1, 4);
    String offsetIds = String.join(",", each(read, message -> ((MessageClientExt) message).getOffsetMsgId()));
    return facts("offset", sent.getQueueOffset(), "bodies", bodies(read), "first", labels(read.get(0)),
        "idsMatch", offsetIds.equals(sent.getOffsetMsgId()));
  }

  static Object oneWay(Clients clients, String name) throws Exception {
    MessageQueue queue = clients.topic(name);
    for (String body : List.of("a", "b", "c")) clients.producer.sendOneway(message(name, body));
    return sorted(bodies(clients.read(queue, 3)));
  }

  static Object chosenQueue(Clients clients, String name) throws Exception {
    List<MessageQueue> queues = clients.topic(name, 3);
    MessageQueueSelector byNumber = (all, message, number) -> all.get((Integer) number);
    SendResult sent = clients.producer.send(message(name, "selected"), byNumber, 2);
    clients.send(queues.get(1), null, "named");
    MessageQueue absent = new MessageQueue(name, clients.brokerName, 3);
    return facts(
        "queueId", sent.getMessageQueue().getQueueId(),
        "queues", List.of(bodies(clients.read(queues.get(0), 0)), bodies(clients.read(queues.get(1), 1)),
            bodies(clients.read(queues.get(2), 1))),
        "absentQueueRefused", codeOf(() -> clients.producer.send(message(name, "lost"), absent)) != 0);
  }

  static Object compressed(Clients clients, String name) throws Exception {
    MessageQueue queue = clients.topic(name);
    String text = "squeeze me ".repeat(10_000);
    clients.producer.send(message(name, text));
    MessageExt read = clients.read(queue, 1).get(0);
    return facts("intact", body(read).equals(text), "storedSmall", read.getStoreSize() < 2000);
  }

  static Object delayLevel(Clients clients, String name) throws Exception {
    Message message = labelled(name, "later");
    message.setDelayTimeLevel(2);
    return delayed(clients, clients.topic(name), message, 2000);
  }

  static Object delayed(Clients clients, MessageQueue queue, Message message, long delayMs) throws Exception {
    long earliest = System.currentTimeMillis() + delayMs;
    SendResult sent = clients.producer.send(message);
    MessageExt read = clients.read(queue, 1).get(0);
    return facts("message", labels(read), "sameId", read.getMsgId().equals(sent.getMsgId()),
        "early", read.getStoreTimestamp() < earliest);
  }

  static Object transactions(Clients clients, String name) throws Exception {
    MessageQueue queue = clients.topic(name);
    Map<String, Object> asked = new ConcurrentHashMap<>();
    TransactionMQProducer producer = transactional(clients, name, message -> {
      String body = body(message);
      // RocketMQ may ask again before it has noted an answer, and would deliver twice if told twice.
      if (!body.startsWith("asked") || asked.putIfAbsent(body, message.getUserProperty("note")) != null) {
        return LocalTransactionState.UNKNOW;
      }
      return body.endsWith("commit") ? LocalTransactionState.COMMIT_MESSAGE : LocalTransactionState.ROLLBACK_MESSAGE;
    });
    producer.sendMessageInTransaction(labelled(name, "rollback"), LocalTransactionState.ROLLBACK_MESSAGE);
    producer.sendMessageInTransaction(labelled(name, "undecided"), LocalTransactionState.UNKNOW);
    producer.sendMessageInTransaction(labelled(name, "asked-rollback"), LocalTransactionState.UNKNOW);
    until("a check-back", () -> asked.size() == 1);
    SendResult sent = producer.sendMessageInTransaction(labelled(name, "commit"), LocalTransactionState.COMMIT_MESSAGE);
    clients.awaitLength(queue, 1);
    producer.sendMessageInTransaction(labelled(name, "asked-commit"), LocalTransactionState.UNKNOW);
    List<MessageExt> read = clients.read(queue, 2);
    return facts("delivered", bodies(read), "committed", labels(read.get(0)), "askedNote", asked.get("asked-commit"),
        "sameId", read.get(0).getMsgId().equals(sent.getMsgId()));
  }

  /** The argument of each send is its local outcome. */
  static TransactionMQProducer transactional(Clients clients, String name,
      Function<MessageExt, LocalTransactionState> check) throws Exception {
    TransactionMQProducer producer = new TransactionMQProducer(name, clients.operator);
    producer.setTransactionListener(new TransactionListener() {
      public LocalTransactionState executeLocalTransaction(Message message, Object outcome) {
        return (LocalTransactionState) outcome;
      }

      public LocalTransactionState checkLocalTransaction(MessageExt message) {
        return check.apply(message);
      }
    });
    clients.learnRoute(clients.start(producer, Clients.SHARED), name);
    return producer;
  }

  static Object binaryHeaders(Clients clients, String name) throws Exception {
    MessageQueue queue = clients.topic(name);
    Wiretap binary = new Wiretap(clients.operator, SerializeType.ROCKETMQ);
    clients.start(new DefaultMQProducer(name, binary), name).send(labelled(name, "binary"), queue);
    clients.awaitLength(queue, 1);
    return labels(clients.puller(name, binary, name).pull(queue, "größe", 0, 1).getMsgFoundList().get(0));
  }

  static Object vipPort(Clients clients, String name) throws Exception {
    MessageQueue queue = clients.topic(name);
    Wiretap tap = new Wiretap(clients.operator, SerializeType.JSON);
    DefaultMQProducer producer = new DefaultMQProducer(name, tap);
    producer.setVipChannelEnabled(true);
    clients.start(producer, name).send(message(name, "vip"), queue);
    return facts("portsBelow", port(clients.brokerAddress) - port(tap.addressByCode.get(Wiretap.SEND)),
        "bodies", bodies(clients.read(queue, 1)));
  }

  static int port(String address) {
    return Integer.parseInt(address.substring(address.lastIndexOf(':') + 1));
  }

  static Object automaticTopic(Clients clients, String name) throws Exception {
    int before = codeOf(() -> clients.admin.examineTopicRouteInfo(name));
    // The send itself must ask for the route, and waits only 3 s for its turn among the clients of an instance.
    // So it has an instance of its own.
    DefaultMQProducer producer = clients.start(new DefaultMQProducer(name, clients.operator), name);
    SendResult sent = producer.send(message(name, "first"));
    return facts("routeBefore", before, "queues", clients.route(name).size(),
        "bodies", bodies(clients.read(sent.getMessageQueue(), 1)));
  }
}
