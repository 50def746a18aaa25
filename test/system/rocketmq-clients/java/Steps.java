import java.nio.charset.StandardCharsets;
import java.util.*;
import java.util.concurrent.*;
import java.util.function.Function;
import org.apache.rocketmq.acl.common.*;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.client.consumer.listener.*;
import org.apache.rocketmq.client.exception.*;
import org.apache.rocketmq.common.message.*;
import org.apache.rocketmq.remoting.RPCHook;

/** What every scenario uses. It is inherited, since nothing can be imported from the default package. */
abstract class Steps {
  static final long PATIENCE_MS = Long.getLong("patience", 60_000);

  static RPCHook signing(String accessKey, String secretKey) {
    return new AclClientRPCHook(new SessionCredentials(accessKey, secretKey));
  }

  /** Starts the consumer, and returns a list that fills with what it consumes. */
  static List<MessageExt> collect(DefaultMQPushConsumer consumer, String topic, String tags) throws Exception {
    List<MessageExt> seen = new CopyOnWriteArrayList<>();
    consumer.subscribe(topic, tags);
    consumer.registerMessageListener((MessageListenerConcurrently) (messages, context) -> {
      seen.addAll(messages);
      return ConsumeConcurrentlyStatus.CONSUME_SUCCESS;
    });
    consumer.start();
    return seen;
  }

  static Message message(String topic, String body) {
    return new Message(topic, body.getBytes(StandardCharsets.UTF_8));
  }

  static void until(String what, Callable<Boolean> condition) throws Exception {
    for (long deadline = System.currentTimeMillis() + PATIENCE_MS; !condition.call(); Thread.sleep(150)) {
      if (System.currentTimeMillis() > deadline) throw new TimeoutException("Gave up waiting for " + what);
    }
  }

  /** The bodies, once there are at least `count`. */
  static List<String> awaitBodies(List<MessageExt> seen, int count) throws Exception {
    try {
      until(count + " messages", () -> seen.size() >= count);
    } catch (TimeoutException late) {
      throw new IllegalStateException("Only these came: " + bodies(seen), late);
    }
    return bodies(seen);
  }

  /** The response code that a request fails with, or 0. */
  static int codeOf(Callable<?> request) throws Exception {
    try {
      request.call();
      return 0;
    } catch (MQBrokerException refusal) {
      return refusal.getResponseCode();
    } catch (MQClientException refusal) {
      return refusal.getResponseCode();
    }
  }

  static String body(Message message) {
    return new String(message.getBody(), StandardCharsets.UTF_8);
  }

  static List<String> bodies(List<MessageExt> messages) {
    return each(messages, Steps::body);
  }

  static <T, R> List<R> each(Collection<T> items, Function<T, R> fact) {
    return items == null ? List.of() : items.stream().map(fact).toList();
  }

  static <T extends Comparable<T>> List<T> sorted(Collection<T> items) {
    return items.stream().sorted().toList();
  }

  /** Names and values in turn. */
  static Map<String, Object> facts(Object... pairs) {
    Map<String, Object> facts = new LinkedHashMap<>();
    for (int at = 0; at < pairs.length; at += 2) facts.put((String) pairs[at], pairs[at + 1]);
    return facts;
  }
}
