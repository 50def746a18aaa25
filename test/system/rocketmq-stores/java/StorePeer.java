import com.alibaba.fastjson.JSON;
import com.alibaba.fastjson.JSONObject;
import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.io.PrintStream;
import java.lang.reflect.Constructor;
import java.net.InetSocketAddress;
import java.nio.ByteBuffer;
import java.nio.charset.StandardCharsets;
import java.nio.file.Files;
import java.nio.file.Paths;
import java.util.*;
import java.util.concurrent.ConcurrentHashMap;
import org.apache.rocketmq.common.BrokerConfig;
import org.apache.rocketmq.common.TopicConfig;
import org.apache.rocketmq.common.compression.CompressionType;
import org.apache.rocketmq.common.compression.CompressorFactory;
// MessageExtBrokerInner is in one of these two packages, depending on the release.
import org.apache.rocketmq.common.message.*;
import org.apache.rocketmq.store.*;
import org.apache.rocketmq.store.config.MessageStoreConfig;
import org.apache.rocketmq.store.stats.BrokerStatsManager;

/** Opens a directory with RocketMQ 4.9 or 5.x, answers each JSON line of its input with one, and stops cleanly. */
public final class StorePeer {
  final String dir;
  final DefaultMessageStore store;

  public static void main(String[] args) {
    try {
      PrintStream answers = new PrintStream(System.out, true, "UTF-8");
      System.setOut(System.err);
      StorePeer peer = new StorePeer(args[0], JSON.parseObject(args[1]));
      BufferedReader requests = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
      for (String line; (line = requests.readLine()) != null; ) {
        answers.println(JSON.toJSONString(peer.answer(JSON.parseObject(line))));
      }
      peer.awaitDispatch();
      peer.store.shutdown();
      Runtime.getRuntime().halt(0);
    } catch (Throwable error) {
      error.printStackTrace();
      Runtime.getRuntime().halt(1);
    }
  }

  StorePeer(String dir, JSONObject settings) throws Exception {
    this.dir = dir;
    MessageStoreConfig config = new MessageStoreConfig();
    config.setStorePathRootDir(dir);
    config.setStorePathCommitLog(dir + "/commitlog");
    config.setMappedFileSizeCommitLog(settings.getIntValue("mappedFileSizeCommitLog"));
    config.setMappedFileSizeConsumeQueue(settings.getIntValue("mappedFileSizeConsumeQueue"));
    config.setMaxHashSlotNum(1000);
    config.setMaxIndexNum(10_000);
    config.setHaListenPort(0);
    BrokerConfig broker = new BrokerConfig();
    broker.setLongPollingEnable(false);
    // 5.x takes a table of topics as well.
    Object[] parts = {config, new BrokerStatsManager("test", false), null, broker, new ConcurrentHashMap<>()};
    Constructor<?> constructor = DefaultMessageStore.class.getConstructors()[0];
    store = (DefaultMessageStore) constructor.newInstance(Arrays.copyOf(parts, constructor.getParameterCount()));
    if (!store.load()) throw new IllegalStateException("RocketMQ refused the store");
    store.start();
  }

  Object answer(JSONObject request) throws Exception {
    String topic = request.getString("topic");
    int queue = request.getIntValue("queue");
    switch (request.getString("do")) {
      case "put": return put(topic, queue, request);
      case "copy": return copy(topic, queue, request.getLongValue("offset"));
      case "read": return read(topic, queue);
      case "find": return find(topic, request.getString("key"));
      case "topics": return topics(request.getString("wrapper"));
      default: throw new IllegalArgumentException(request.toString());
    }
  }

  long put(String topic, int queue, JSONObject request) throws Exception {
    byte[] body = request.getString("body").getBytes(StandardCharsets.UTF_8);
    MessageExtBrokerInner message = new MessageExtBrokerInner();
    if (request.containsKey("codec")) {
      CompressionType codec = CompressionType.of(request.getString("codec"));
      body = CompressorFactory.getCompressor(codec).compress(body, 5);
      message.setSysFlag(1 | codec.getCompressionFlag());
    }
    message.setBody(body);
    message.setKeys(request.getString("key"));
    return append(message, topic, queue, request.getBooleanValue("ipv6") ? "::1" : "127.0.0.1");
  }

  /** As a retry does: the properties go along unchanged. */
  long copy(String topic, int queue, long offset) throws Exception {
    awaitDispatch();
    MessageExt original = store.lookMessageByOffset(store.getCommitLogOffsetInQueue(topic, queue, offset));
    MessageExtBrokerInner message = new MessageExtBrokerInner();
    message.setBody(original.getBody());
    // In this order the stale trailers end the record, where a reader would look for them.
    Map<String, String> properties = new LinkedHashMap<>(original.getProperties());
    for (String name : List.of("__kb", "__CRC32#")) {
      properties.put(name, Objects.requireNonNull(properties.remove(name), name));
    }
    MessageAccessor.setProperties(message, properties);
    return append(message, topic, queue, "127.0.0.1");
  }

  long append(MessageExtBrokerInner message, String topic, int queue, String host) {
    message.setTopic(topic);
    message.setQueueId(queue);
    message.setBornTimestamp(System.currentTimeMillis());
    message.setBornHost(new InetSocketAddress(host, 40000));
    message.setStoreHost(new InetSocketAddress(host, 10911));
    message.setPropertiesString(MessageDecoder.messageProperties2String(message.getProperties()));
    PutMessageResult result = store.putMessage(message);
    if (!result.isOk()) throw new IllegalStateException(result.toString());
    return result.getAppendMessageResult().getLogicsOffset();
  }

  /** Follows RocketMQ's own next offset, as a consumer does. */
  Object read(String topic, int queue) throws Exception {
    awaitDispatch();
    List<Object> messages = new ArrayList<>();
    long end = store.getMaxOffsetInQueue(topic, queue);
    for (long offset = store.getMinOffsetInQueue(topic, queue); offset < end; ) {
      GetMessageResult page = store.getMessage("test", topic, queue, offset, 32, null);
      for (ByteBuffer record : page.getMessageBufferList()) messages.add(describe(record));
      page.release();
      if (page.getNextBeginOffset() <= offset) throw new IllegalStateException(page.toString());
      offset = page.getNextBeginOffset();
    }
    return Map.of("maxOffset", end, "messages", messages);
  }

  Object find(String topic, String key) throws Exception {
    awaitDispatch();
    List<Object> messages = new ArrayList<>();
    QueryMessageResult found = store.queryMessage(topic, key, 64, 0, Long.MAX_VALUE);
    for (ByteBuffer record : found.getMessageBufferList()) messages.add(describe(record));
    found.release();
    return messages;
  }

  /** Parses topics.json into the class that the broker parses it into. */
  Object topics(String wrapperClass) throws Exception {
    Class<?> type = Class.forName(wrapperClass);
    Object wrapper = JSON.parseObject(Files.readString(Paths.get(dir, "config", "topics.json")), type);
    Map<String, Object> topics = new TreeMap<>();
    for (Object value : ((Map<?, ?>) type.getMethod("getTopicConfigTable").invoke(wrapper)).values()) {
      TopicConfig topic = (TopicConfig) value;
      topics.put(topic.getTopicName(), List.of(topic.getReadQueueNums(), topic.getWriteQueueNums(), topic.getPerm()));
    }
    return topics;
  }

  static Object describe(ByteBuffer record) {
    MessageExt message = MessageDecoder.decode(record);
    return Map.of(
        "offset", message.getQueueOffset(),
        "body", new String(message.getBody(), StandardCharsets.UTF_8),
        "keys", Objects.toString(message.getKeys(), ""),
        "tag", Objects.toString(message.getTags(), ""));
  }

  void awaitDispatch() throws InterruptedException {
    while (store.dispatchBehindBytes() > 0) Thread.sleep(5);
  }
}
