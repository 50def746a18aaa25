import com.alibaba.fastjson.JSON;
import com.alibaba.fastjson.JSONObject;
import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.io.PrintStream;
import java.net.InetAddress;
import java.net.ServerSocket;
import java.nio.charset.StandardCharsets;
import java.util.*;
import java.util.concurrent.*;
import org.apache.rocketmq.broker.BrokerController;
import org.apache.rocketmq.client.ClientConfig;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.client.consumer.listener.*;
import org.apache.rocketmq.client.producer.*;
import org.apache.rocketmq.common.*;
import org.apache.rocketmq.common.message.*;
import org.apache.rocketmq.common.namesrv.NamesrvConfig;
import org.apache.rocketmq.namesrv.NamesrvController;
import org.apache.rocketmq.remoting.netty.*;
import org.apache.rocketmq.remoting.protocol.RemotingCommand;
import org.apache.rocketmq.store.GetMessageResult;
import org.apache.rocketmq.store.config.MessageStoreConfig;

/** Runs RocketMQ's name server and broker on a directory, and has its clients answer each JSON line of the input. */
public final class BrokerPeer {
  static final String LOOPBACK = "127.0.0.1";
  final String nameServer;
  final BrokerController broker;

  public static void main(String[] args) {
    try {
      PrintStream answers = new PrintStream(System.out, true, "UTF-8");
      System.setOut(System.err);
      BrokerPeer peer = new BrokerPeer(JSON.parseObject(args[1]));
      BufferedReader requests = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
      for (String line; (line = requests.readLine()) != null; ) {
        answers.println(JSON.toJSONString(peer.answer(JSON.parseObject(line))));
      }
      peer.broker.shutdown();
      Runtime.getRuntime().halt(0);
    } catch (Throwable error) {
      error.printStackTrace();
      Runtime.getRuntime().halt(1);
    }
  }

  BrokerPeer(JSONObject given) throws Exception {
    int namePort = freePort();
    nameServer = LOOPBACK + ":" + namePort;
    System.setProperty(MixAll.NAMESRV_ADDR_PROPERTY, nameServer);
    System.setProperty(RemotingCommand.REMOTING_VERSION_KEY, String.valueOf(MQVersion.CURRENT_VERSION));
    Properties settings = new Properties();
    given.forEach((name, value) -> settings.setProperty(name, String.valueOf(value)));
    for (String name : List.of("brokerIP1", "brokerIP2", "bindAddress")) settings.setProperty(name, LOOPBACK);
    settings.setProperty("namesrvAddr", nameServer);

    NettyServerConfig nameNetwork = configured(new NettyServerConfig(), settings);
    nameNetwork.setListenPort(namePort);
    NamesrvController names = new NamesrvController(new NamesrvConfig(), nameNetwork);
    if (!names.initialize()) throw new IllegalStateException("The name server did not start");
    names.start();

    NettyServerConfig network = configured(new NettyServerConfig(), settings);
    network.setListenPort(freePort());
    MessageStoreConfig store = configured(new MessageStoreConfig(), settings);
    store.setHaListenPort(0);
    broker = new BrokerController(configured(new BrokerConfig(), settings), network, new NettyClientConfig(), store);
    if (!broker.initialize()) throw new IllegalStateException("RocketMQ refused the store");
    broker.start();
    // The name server may not have heard of the broker yet. Each broker has a topic of its own name.
    String ownTopic = broker.getBrokerConfig().getBrokerName();
    for (int tries = 0; names.getRouteInfoManager().pickupTopicRouteData(ownTopic) == null && tries < 400; tries++)
      Thread.sleep(100);
  }

  Object answer(JSONObject request) throws Exception {
    String topic = request.getString("topic");
    String group = request.getString("group");
    switch (request.getString("do")) {
      case "send": return send(topic, request);
      case "consume": return consume(topic, group, request.getIntValue("count"));
      case "commit-when-asked": return commitWhenAsked(topic, group);
      case "read": return read(topic, request.getIntValue("count"));
      default: throw new IllegalArgumentException(request.toString());
    }
  }

  /** With `outcome`, in a transaction. */
  String send(String topic, JSONObject request) throws Exception {
    Message message = new Message(topic, request.getString("body").getBytes(StandardCharsets.UTF_8));
    JSONObject properties = request.getJSONObject("properties");
    if (properties != null) properties.forEach((name, value) -> MessageAccessor.putProperty(message, name, String.valueOf(value)));
    String outcome = request.getString("outcome");
    TransactionMQProducer producer = producer("sender", null);
    String id = (outcome == null
        ? producer.send(message)
        : producer.sendMessageInTransaction(message, LocalTransactionState.valueOf(outcome))).getMsgId();
    // An outcome is sent without waiting for an answer.
    if (outcome != null) Thread.sleep(200);
    producer.shutdown();
    return id;
  }

  /** Waits for `count` messages, and a little longer for any that should not come. */
  List<Object> consume(String topic, String group, int count) throws Exception {
    List<Object> seen = new CopyOnWriteArrayList<>();
    DefaultMQPushConsumer consumer = local(new DefaultMQPushConsumer(group));
    consumer.subscribe(topic, "*");
    consumer.registerMessageListener((MessageListenerConcurrently) (messages, context) -> {
      for (MessageExt message : messages) seen.add(describe(message));
      return ConsumeConcurrentlyStatus.CONSUME_SUCCESS;
    });
    consumer.start();
    for (int tries = 0; seen.size() < count && tries < 200; tries++) Thread.sleep(100);
    Thread.sleep(1000);
    consumer.shutdown();
    // So are its last offsets.
    Thread.sleep(300);
    return seen;
  }

  Object commitWhenAsked(String topic, String group) throws Exception {
    CompletableFuture<Object> asked = new CompletableFuture<>();
    TransactionMQProducer producer = producer(group, asked);
    // A producer makes itself known only to brokers that it has sent to.
    producer.send(new Message(topic, new byte[1]));
    Object message = asked.get(20, TimeUnit.SECONDS);
    Thread.sleep(200);
    producer.shutdown();
    return message;
  }

  List<Object> read(String topic, int count) throws Exception {
    for (int tries = 0; broker.getMessageStore().getMaxOffsetInQueue(topic, 0) < count && tries < 200; tries++)
      Thread.sleep(100);
    GetMessageResult found = broker.getMessageStore().getMessage("reader", topic, 0, 0, 100, null);
    List<Object> messages = new ArrayList<>();
    found.getMessageBufferList().forEach(buffer -> messages.add(describe(MessageDecoder.decode(buffer))));
    found.release();
    return messages;
  }

  /** It commits the first transaction that it is asked about, if there is someone to tell. */
  TransactionMQProducer producer(String group, CompletableFuture<Object> asked) throws Exception {
    TransactionMQProducer producer = local(new TransactionMQProducer(group));
    producer.setSendMsgTimeout(10_000);
    producer.setTransactionListener(new TransactionListener() {
      public LocalTransactionState executeLocalTransaction(Message message, Object outcome) {
        return (LocalTransactionState) outcome;
      }

      public LocalTransactionState checkLocalTransaction(MessageExt message) {
        boolean commits = asked != null && asked.complete(describe(message));
        return commits ? LocalTransactionState.COMMIT_MESSAGE : LocalTransactionState.UNKNOW;
      }
    });
    producer.start();
    return producer;
  }

  <T extends ClientConfig> T local(T client) {
    client.setNamesrvAddr(nameServer);
    client.setClientIP(LOOPBACK);
    client.setHeartbeatBrokerInterval(200);
    client.setPollNameServerInterval(200);
    return client;
  }

  static Object describe(MessageExt message) {
    return Map.of(
        "body", new String(message.getBody(), StandardCharsets.UTF_8),
        "id", message.getProperty("UNIQ_KEY"),
        "topic", message.getTopic(),
        "keys", Objects.toString(message.getKeys(), ""),
        "tag", Objects.toString(message.getTags(), ""),
        "failures", message.getReconsumeTimes(),
        "storedAt", message.getStoreTimestamp());
  }

  static <T> T configured(T config, Properties settings) {
    MixAll.properties2Object(settings, config);
    return config;
  }

  /** A broker also listens two ports below its own. */
  static int freePort() throws Exception {
    InetAddress address = InetAddress.getByName(LOOPBACK);
    for (int tries = 0; ; tries++) {
      try (ServerSocket socket = new ServerSocket(0, 1, address);
          ServerSocket below = new ServerSocket(socket.getLocalPort() - 2, 1, address)) {
        return socket.getLocalPort();
      } catch (java.net.BindException taken) {
        if (tries == 20) throw taken;
      }
    }
  }
}
