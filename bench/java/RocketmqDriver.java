import java.util.List;
import java.util.function.Consumer;
import org.apache.rocketmq.client.ClientConfig;
import org.apache.rocketmq.client.consumer.DefaultMQPullConsumer;
import org.apache.rocketmq.client.consumer.PullResult;
import org.apache.rocketmq.client.consumer.PullStatus;
import org.apache.rocketmq.client.producer.*;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageQueue;

/** Drives RocketMQ's broker with its Java client. Takes the name server's address. */
@SuppressWarnings("deprecation")
public final class RocketmqDriver extends NetworkDriver {
  static final int TIMEOUT_MS = 30_000;

  final DefaultMQProducer producer = new DefaultMQProducer("senders");
  final DefaultMQPullConsumer consumer = new DefaultMQPullConsumer("readers");
  final MessageQueue queue;
  long mark;
  long next;

  public static void main(String[] args) {
    serve(() -> new RocketmqDriver(args[0]));
  }

  RocketmqDriver(String nameServer) throws Exception {
    for (ClientConfig client : List.of(producer, consumer)) {
      client.setNamesrvAddr(nameServer);
      client.setClientIP("127.0.0.1");
    }
    producer.setSendMsgTimeout(TIMEOUT_MS);
    // No contender compresses.
    producer.setCompressMsgBodyOverHowmuch(Integer.MAX_VALUE);
    producer.start();
    producer.batchMaxDelayMs(1);
    producer.batchMaxBytes(1 << 20);
    consumer.start();
    queue = producer.fetchPublishMessageQueues(TOPIC).get(0);
  }

  /** Without and with `autoBatch`, which merges concurrent sends. */
  int ways() {
    return 2;
  }

  void mark() throws Exception {
    producer.setAutoBatch(way == 1);
    mark = consumer.maxOffset(queue);
  }

  void rewind() {
    next = mark;
  }

  void send(List<byte[]> batch, Runnable done) throws Exception {
    SendCallback callback = new SendCallback() {
      public void onSuccess(SendResult result) {
        if (result.getSendStatus() != SendStatus.SEND_OK) fail(new IllegalStateException(result.toString()));
        done.run();
      }

      public void onException(Throwable error) {
        fail(error);
      }
    };
    if (batch.size() == 1) producer.send(new Message(TOPIC, batch.get(0)), queue, callback);
    else producer.send(batch.stream().map(body -> new Message(TOPIC, body)).toList(), queue, callback, TIMEOUT_MS);
  }

  void receive(int count, Consumer<byte[]> visit) throws Exception {
    long deadlineMs = System.currentTimeMillis() + TIMEOUT_MS;
    for (long end = next + count; next < end; ) {
      if (System.currentTimeMillis() > deadlineMs) throw new IllegalStateException("Nothing at " + next);
      PullResult page = consumer.pullBlockIfNotFound(queue, "*", next, PAGE);
      if (page.getPullStatus() != PullStatus.FOUND) continue;
      for (Message message : page.getMsgFoundList()) visit.accept(message.getBody());
      next = page.getNextBeginOffset();
    }
  }
}
