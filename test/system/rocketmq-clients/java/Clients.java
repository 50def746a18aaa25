import com.alibaba.fastjson.JSONObject;
import java.util.*;
import java.util.concurrent.*;
import org.apache.rocketmq.client.ClientConfig;
import org.apache.rocketmq.client.consumer.*;
import org.apache.rocketmq.client.consumer.rebalance.AllocateMessageQueueAveragely;
import org.apache.rocketmq.client.consumer.store.*;
import org.apache.rocketmq.client.impl.factory.MQClientInstance;
import org.apache.rocketmq.client.impl.producer.TopicPublishInfo;
import org.apache.rocketmq.client.producer.*;
import org.apache.rocketmq.common.TopicConfig;
import org.apache.rocketmq.common.consumer.ConsumeFromWhere;
import org.apache.rocketmq.common.message.*;
import org.apache.rocketmq.remoting.RPCHook;
import org.apache.rocketmq.tools.admin.DefaultMQAdminExt;

/** Makes clients of one broker, and stops them at the end. Those with the same instance name share a connection. */
final class Clients extends Steps implements AutoCloseable {
  static final String SHARED = "shared";

  final String nameServer;
  final String brokerAddress;
  final String brokerName;
  final String cluster;
  /** Null if the broker asks for no signature. */
  final RPCHook operator;
  final DefaultMQProducer producer;
  final DefaultMQPullConsumer reader;
  final DefaultMQAdminExt admin;
  private final Deque<Runnable> stops = new ConcurrentLinkedDeque<>();

  Clients(JSONObject broker) throws Exception {
    nameServer = broker.getString("nameServer");
    brokerAddress = broker.getString("brokerAddress");
    brokerName = broker.getString("brokerName");
    cluster = broker.getString("cluster");
    operator = broker.getBooleanValue("hasAcl") ? signing("operator", "operator-secret") : null;
    producer = start(new DefaultMQProducer("senders", operator), SHARED);
    reader = puller("readers", operator, SHARED);
    admin = local(new DefaultMQAdminExt(operator, PATIENCE_MS), SHARED);
    admin.start();
    onClose(admin::shutdown);
    // One thread opens the shared connections: many at once give up on each other after 3 s.
    topic(Release.NAME);
  }

  <T extends ClientConfig> T local(T client, String instance) {
    client.setNamesrvAddr(nameServer);
    client.setClientIP("127.0.0.1");
    client.setInstanceName(instance + "-" + nameServer.split(":")[1]);
    client.setHeartbeatBrokerInterval(1000);
    // Consumers learn their retry topic's route only by polling.
    client.setPollNameServerInterval(instance.equals(SHARED) ? 30_000 : 1000);
    client.setMqClientApiTimeout(20_000);
    return client;
  }

  <T extends DefaultMQProducer> T start(T producer, String instance) throws Exception {
    local(producer, instance).setSendMsgTimeout(20_000);
    producer.start();
    onClose(producer::shutdown);
    return producer;
  }

  DefaultMQPullConsumer puller(String group, RPCHook hook, String instance) throws Exception {
    DefaultMQPullConsumer puller = local(new DefaultMQPullConsumer(group, hook), instance);
    puller.start();
    onClose(puller::shutdown);
    return puller;
  }

  /** A push consumer that is yet to be started. */
  DefaultMQPushConsumer pushConsumer(String group, String instance) {
    DefaultMQPushConsumer consumer =
        new DefaultMQPushConsumer(group, operator, new AllocateMessageQueueAveragely());
    local(consumer, instance).setConsumeFromWhere(ConsumeFromWhere.CONSUME_FROM_FIRST_OFFSET);
    consumer.setConsumeThreadMin(1);
    consumer.setConsumeThreadMax(1);
    consumer.getDefaultMQPushConsumerImpl().setPullTimeDelayMillsWhenException(300);
    onClose(consumer::shutdown);
    return consumer;
  }

  /** Creates a topic, and returns its queues once they have a route. */
  List<MessageQueue> topic(String name, int queues) throws Exception {
    admin.createAndUpdateTopicConfig(brokerAddress, new TopicConfig(name, queues, queues, 6));
    learnRoute(producer, name);
    return route(name);
  }

  /** A send would wait only 3 s for its turn to ask, among all the scenarios that share its instance. */
  void learnRoute(DefaultMQProducer sender, String topic) throws Exception {
    var routes = sender.getDefaultMQProducerImpl().getTopicPublishInfoTable();
    routes.putIfAbsent(topic, new TopicPublishInfo());
    until("a producer's route for " + topic, () -> {
      connection().updateTopicRouteInfoFromNameServer(topic);
      return routes.get(topic).ok();
    });
  }

  MessageQueue topic(String name) throws Exception {
    return topic(name, 1).get(0);
  }

  List<MessageQueue> route(String topic) throws Exception {
    until("a route for " + topic, () -> codeOf(() -> reader.fetchSubscribeMessageQueues(topic)) == 0);
    return new ArrayList<>(new TreeSet<>(reader.fetchSubscribeMessageQueues(topic)));
  }

  /** Returns once the queue shows them, which in RocketMQ is a little after the reply. */
  List<SendResult> send(MessageQueue queue, String tag, String... bodies) throws Exception {
    List<SendResult> results = new ArrayList<>();
    for (String body : bodies) {
      Message message = message(queue.getTopic(), body);
      if (tag != null) message.setTags(tag);
      message.setKeys("key-" + body);
      results.add(producer.send(message, queue));
    }
    awaitLength(queue, results.get(results.size() - 1).getQueueOffset() + 1);
    return results;
  }

  void awaitLength(MessageQueue queue, long count) throws Exception {
    until(count + " messages in " + queue, () -> reader.maxOffset(queue) >= count);
  }

  /** All that a queue holds, once that is at least `count` messages. */
  List<MessageExt> read(MessageQueue queue, int count) throws Exception {
    awaitLength(queue, count);
    return reader.pull(queue, "*", 0, 32).getMsgFoundList();
  }

  MQClientInstance connection() {
    return producer.getDefaultMQProducerImpl().getmQClientFactory();
  }

  long storedOffset(String group, MessageQueue queue) {
    return new RemoteBrokerOffsetStore(connection(), group).readOffset(queue, ReadOffsetType.READ_FROM_STORE);
  }

  void storeOffset(String group, MessageQueue queue, long offset) throws Exception {
    // RocketMQ keeps no offset for a group that has never pulled.
    DefaultMQPullConsumer member = puller(group, operator, SHARED);
    member.pull(queue, "*", 0, 1);
    member.shutdown();
    admin.updateConsumeOffset(brokerAddress, group, queue, offset);
  }

  /** A client's own timer would first save its offsets after 10 s. */
  void awaitSaved(DefaultMQPushConsumer consumer, MessageQueue queue, long offset) throws Exception {
    until("offset " + offset + " in " + queue, () -> {
      consumer.getDefaultMQPushConsumerImpl().persistConsumerOffset();
      return storedOffset(consumer.getConsumerGroup(), queue) == offset;
    });
  }

  void onClose(Runnable stop) {
    stops.push(stop);
  }

  public void close() {
    stops.forEach(Runnable::run);
  }
}
