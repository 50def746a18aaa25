import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.io.PrintStream;
import java.net.InetSocketAddress;
import java.nio.ByteBuffer;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.Semaphore;
import org.apache.rocketmq.common.BrokerConfig;
import org.apache.rocketmq.common.UtilAll;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageDecoder;
import org.apache.rocketmq.common.message.MessageExtBatch;
import org.apache.rocketmq.common.message.MessageExtBrokerInner;
import org.apache.rocketmq.logging.ch.qos.logback.classic.Level;
import org.apache.rocketmq.logging.ch.qos.logback.classic.Logger;
import org.apache.rocketmq.logging.org.slf4j.LoggerFactory;
import org.apache.rocketmq.store.DefaultMessageStore;
import org.apache.rocketmq.store.GetMessageResult;
import org.apache.rocketmq.store.PutMessageResult;
import org.apache.rocketmq.store.PutMessageStatus;
import org.apache.rocketmq.store.config.FlushDiskType;
import org.apache.rocketmq.store.config.MessageStoreConfig;
import org.apache.rocketmq.store.stats.BrokerStatsManager;

/** RocketMQ's side of bench/store-driver.ts: the same arguments, commands and bodies. */
public final class StoreDriver {
  static final String TOPIC = "bench";
  static final int BODY_VARIANTS = 251;
  static final int SLICES = 8;
  static final int PAGE = 100;
  /** In a record whose two hosts are IPv4. */
  static final int BODY_LENGTH_AT = 84;
  static final InetSocketAddress HOST = new InetSocketAddress("127.0.0.1", 10911);
  static final String ID = "0123456789ABCDEF0123456789ABCDEF";
  static final String PROPERTIES = "UNIQ_KEY\u0001" + ID + "\u0002";

  final DefaultMessageStore store;
  final int batchSize;
  final int writers;
  final byte[][] bodies = new byte[BODY_VARIANTS][];
  final int[] checksums = new int[BODY_VARIANTS];
  final byte[][] batches = new byte[BODY_VARIANTS][];
  volatile Object failure;
  /** Keeps the compiler from dropping the copy of a body. */
  byte[] lastBody;
  long written;
  long verified;

  public static void main(String[] args) {
    PrintStream answers = System.out;
    System.setOut(System.err);
    ((Logger) LoggerFactory.getLogger("ROOT")).setLevel(Level.OFF);
    // The store's own shutdown sleeps for seconds, and its files are about to be deleted.
    try {
      StoreDriver driver = new StoreDriver(args);
      answers.println(0);
      BufferedReader commands = new BufferedReader(new InputStreamReader(System.in));
      for (String line; (line = commands.readLine()) != null; ) {
        String[] words = line.split(" ");
        answers.println(driver.obey(words[0], Integer.parseInt(words[1])));
      }
      Runtime.getRuntime().halt(0);
    } catch (Throwable error) {
      error.printStackTrace();
      Runtime.getRuntime().halt(1);
    }
  }

  StoreDriver(String[] args) throws Exception {
    int bodyBytes = Integer.parseInt(args[4]);
    batchSize = Integer.parseInt(args[5]);
    writers = Integer.parseInt(args[6]);
    for (int variant = 0; variant < BODY_VARIANTS; variant++) {
      bodies[variant] = new byte[bodyBytes];
      for (int at = 0; at < bodyBytes; at++) bodies[variant][at] = (byte) (variant + at * 7);
      checksums[variant] = UtilAll.crc32(bodies[variant]);
    }
    // A producer would encode the batch, so that work is left out of the store's time.
    for (int first = 0; batchSize > 1 && first < BODY_VARIANTS; first++) {
      List<Message> messages = new ArrayList<>();
      for (int index = 0; index < batchSize; index++) {
        Message message = new Message(TOPIC, bodies[(first + index) % BODY_VARIANTS]);
        message.getProperties().clear();
        message.getProperties().put("UNIQ_KEY", ID);
        messages.add(message);
      }
      batches[first] = MessageDecoder.encodeMessages(messages);
    }
    store = open(args[0], args[1].equals("sync"), args[2].equals("buffered"), Integer.parseInt(args[3]));
  }

  static DefaultMessageStore open(String dir, boolean sync, boolean buffered, int segmentBytes) throws Exception {
    MessageStoreConfig config = new MessageStoreConfig();
    config.setStorePathRootDir(dir);
    config.setMappedFileSizeCommitLog(segmentBytes);
    config.setFlushDiskType(sync ? FlushDiskType.SYNC_FLUSH : FlushDiskType.ASYNC_FLUSH);
    config.setSyncFlushTimeout(60_000);
    config.setTransientStorePoolEnable(buffered);
    config.setTransientStorePoolSize(4);
    // keelmq finds a message by id with no index entry, so RocketMQ is spared its own.
    config.setMessageIndexEnable(false);
    config.setMaxTransferCountOnMessageInMemory(PAGE);
    config.setMaxTransferBytesOnMessageInMemory(8 << 20);
    config.setMaxTransferCountOnMessageInDisk(PAGE);
    config.setMaxTransferBytesOnMessageInDisk(8 << 20);
    config.setHaListenPort(0);
    BrokerConfig broker = new BrokerConfig();
    broker.setLongPollingEnable(false);
    DefaultMessageStore store =
        new DefaultMessageStore(config, new BrokerStatsManager(broker), null, broker, new ConcurrentHashMap<>());
    if (!store.load()) throw new IllegalStateException("The store did not load");
    store.start();
    store.getHaService().shutdown();
    return store;
  }

  double obey(String command, int count) throws Exception {
    if (command.equals("verify")) return verify();
    if (command.equals("fill")) {
      append(count);
      return written;
    }
    long startNs = 0;
    // The first slice is not timed, as under mitata.
    for (int slice = 0; slice <= SLICES; slice++) {
      if (slice == 1) startNs = System.nanoTime();
      if (command.equals("append")) append(count / SLICES);
      else read((long) (slice % SLICES) * (count / SLICES), count / SLICES, false, command.equals("decode"));
    }
    return count * 1e9 / (System.nanoTime() - startNs);
  }

  /** One thread keeps `writers` puts under way, as the broker does, and so pays for no thread switches. */
  void append(int count) throws InterruptedException {
    Semaphore idle = new Semaphore(writers);
    for (long end = written + count; written < end; written += batchSize) {
      idle.acquire();
      put((int) (written % BODY_VARIANTS)).whenComplete((result, error) -> {
        if (error != null) failure = error;
        else if (result.getPutMessageStatus() != PutMessageStatus.PUT_OK) failure = result;
        idle.release();
      });
    }
    idle.acquire(writers);
    if (failure != null) throw new IllegalStateException("A put failed: " + failure);
  }

  CompletableFuture<PutMessageResult> put(int variant) {
    MessageExtBrokerInner message = batchSize > 1 ? new MessageExtBatch() : new MessageExtBrokerInner();
    message.setTopic(TOPIC);
    message.setBornHost(HOST);
    message.setStoreHost(HOST);
    message.setBornTimestamp(System.currentTimeMillis());
    message.setWaitStoreMsgOK(true);
    if (batchSize > 1) {
      message.setBody(batches[variant]);
      return store.asyncPutMessages((MessageExtBatch) message);
    }
    message.setBody(bodies[variant]);
    message.setBodyCRC(checksums[variant]);
    message.setPropertiesString(PROPERTIES);
    return store.asyncPutMessage(message);
  }

  void read(long offset, long count, boolean compare, boolean decode) {
    for (long end = offset + count; offset < end; ) {
      GetMessageResult page = store.getMessage("bench", TOPIC, 0, offset, (int) Math.min(PAGE, end - offset), null);
      if (page.getMessageCount() == 0) throw new IllegalStateException("Nothing at " + offset + ": " + page);
      for (ByteBuffer record : page.getMessageBufferList()) {
        byte[] body = decode ? MessageDecoder.decode(record, true, false, false, false, true).getBody() : bodyOf(record);
        lastBody = body;
        byte[] expected = bodies[(int) (offset++ % BODY_VARIANTS)];
        if (compare ? !Arrays.equals(body, expected) : body[0] != expected[0]) {
          throw new IllegalStateException("Wrong body at " + (offset - 1));
        }
      }
      page.release();
    }
  }

  static byte[] bodyOf(ByteBuffer record) {
    byte[] body = new byte[record.getInt(BODY_LENGTH_AT)];
    record.position(BODY_LENGTH_AT + 4);
    record.get(body);
    return body;
  }

  long verify() throws Exception {
    for (int waitedMs = 0; store.getMaxOffsetInQueue(TOPIC, 0) < written && waitedMs < 60_000; waitedMs += 5) {
      UtilAll.sleep(5);
    }
    read(verified, written - verified, true, false);
    return verified = written;
  }
}
