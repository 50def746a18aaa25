import java.time.Duration;
import java.util.*;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.function.Consumer;
import org.apache.kafka.clients.admin.Admin;
import org.apache.kafka.clients.admin.NewTopic;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.ByteArrayDeserializer;
import org.apache.kafka.common.serialization.ByteArraySerializer;

/** Drives Kafka with its Java client. Takes the broker's address, and `flushed` or `default`. */
public final class KafkaDriver extends NetworkDriver {
  static final TopicPartition PARTITION = new TopicPartition(TOPIC, 0);
  static final int FETCH_WAIT_MS = 20;
  /** `linger.ms`, and requests in flight. Fewer requests are larger, and each costs a flush. */
  static final int[][] WAYS = {{0, 5}, {0, 1}, {1, 5}};

  final List<KafkaProducer<byte[], byte[]>> producers = new ArrayList<>();
  final KafkaConsumer<byte[], byte[]> consumer;
  long mark;

  public static void main(String[] args) {
    serve(() -> new KafkaDriver(args[0], args[1].equals("flushed")));
  }

  KafkaDriver(String address, boolean flushed) throws Exception {
    try (Admin admin = Admin.create(Map.<String, Object>of("bootstrap.servers", address))) {
      NewTopic topic = new NewTopic(TOPIC, 1, (short) 1).configs(flushed ? Map.of("flush.messages", "1") : Map.of());
      admin.createTopics(List.of(topic)).all().get();
    }
    for (int[] way : WAYS) {
      Map<String, Object> settings = Map.of(
          "bootstrap.servers", address,
          "acks", "all",
          "linger.ms", way[0],
          "max.in.flight.requests.per.connection", way[1],
          "batch.size", PAGE_BYTES,
          "max.request.size", 2 * PAGE_BYTES,
          "buffer.memory", 128 << 20,
          "send.buffer.bytes", -1);
      producers.add(new KafkaProducer<>(settings, new ByteArraySerializer(), new ByteArraySerializer()));
    }
    Map<String, Object> settings = Map.of(
        "bootstrap.servers", address,
        "max.poll.records", PAGE,
        "max.partition.fetch.bytes", PAGE_BYTES,
        "fetch.max.wait.ms", FETCH_WAIT_MS,
        "receive.buffer.bytes", -1);
    consumer = new KafkaConsumer<>(settings, new ByteArrayDeserializer(), new ByteArrayDeserializer());
    consumer.assign(List.of(PARTITION));
  }

  int ways() {
    return WAYS.length;
  }

  void mark() {
    mark = consumer.endOffsets(List.of(PARTITION)).get(PARTITION);
    producers.get(way).partitionsFor(TOPIC);
  }

  void rewind() throws InterruptedException {
    // A fetch that waits at the end of the topic would hold up the next.
    Thread.sleep(FETCH_WAIT_MS + 5);
    consumer.seek(PARTITION, mark);
  }

  void send(List<byte[]> batch, Runnable done) {
    AtomicInteger left = new AtomicInteger(batch.size());
    for (byte[] body : batch) {
      producers.get(way).send(new ProducerRecord<>(TOPIC, 0, null, body), (sent, error) -> {
        if (error != null) fail(error);
        if (left.decrementAndGet() == 0) done.run();
      });
    }
  }

  void receive(int count, Consumer<byte[]> visit) {
    while (count > 0) {
      var records = consumer.poll(Duration.ofSeconds(20));
      if (records.isEmpty()) throw new IllegalStateException(count + " messages never came");
      for (var record : records) visit.accept(record.value());
      count -= records.count();
    }
  }
}
