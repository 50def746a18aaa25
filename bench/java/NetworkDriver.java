import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.io.PrintStream;
import java.nio.ByteBuffer;
import java.util.*;
import java.util.concurrent.*;
import java.util.concurrent.locks.LockSupport;
import java.util.function.Consumer;

/** The commands and bodies of bench/network-driver.ts, for a Java client. */
abstract class NetworkDriver {
  static final String TOPIC = "bench";
  static final int BODY_VARIANTS = 251;
  static final int PAGE = 1000;
  static final int PAGE_BYTES = 4 << 20;
  static final long INTERVAL_NS = 200_000;
  static final long LEAD_NS = 50_000_000;

  int way;
  private byte[][] bodies;
  private int written;
  private long[] delaysNs;

  /** How many ways of sending there are to choose from. */
  abstract int ways();

  /** Notes where the topic ends. */
  abstract void mark() throws Exception;

  /** Goes back to the mark. */
  abstract void rewind() throws Exception;

  /** Calls `done` once, when all are acknowledged. */
  abstract void send(List<byte[]> batch, Runnable done) throws Exception;

  /** Waits for `count` more messages. */
  abstract void receive(int count, Consumer<byte[]> visit) throws Exception;

  static void serve(Callable<NetworkDriver> connect) {
    PrintStream answers = System.out;
    System.setOut(System.err);
    try {
      NetworkDriver driver = connect.call();
      answers.println(0);
      BufferedReader commands = new BufferedReader(new InputStreamReader(System.in));
      for (String line; (line = commands.readLine()) != null; ) {
        String[] words = line.split(" ");
        answers.println(driver.obey(words[0], Arrays.stream(words).skip(1).mapToInt(Integer::parseInt).toArray()));
      }
      Runtime.getRuntime().halt(0);
    } catch (Throwable error) {
      fail(error);
    }
  }

  static void fail(Throwable error) {
    error.printStackTrace();
    Runtime.getRuntime().halt(1);
  }

  private double obey(String command, int[] n) throws Exception {
    return switch (command) {
      case "ways" -> ways();
      case "way" -> way = n[0];
      case "send" -> write(n[0], n[1], n[2], n[3], n[4]);
      case "read" -> read(n[0]);
      case "pace" -> pace(n[0], n[1]);
      case "permille" -> delaysNs[delaysNs.length * n[0] / 1000] / 1e6;
      default -> throw new IllegalArgumentException(command);
    };
  }

  private void begin(int bytes) throws Exception {
    bodies = new byte[BODY_VARIANTS][bytes];
    for (int variant = 0; variant < BODY_VARIANTS; variant++) {
      for (int at = 0; at < bytes; at++) bodies[variant][at] = (byte) (variant + at * 7);
    }
    written = 0;
    mark();
  }

  private double write(int bytes, int batchSize, int inFlight, int most, int ms) throws Exception {
    begin(bytes);
    Semaphore idle = new Semaphore(inFlight);
    long startNs = System.nanoTime();
    while (written < most && System.nanoTime() - startNs < ms * 1_000_000L) {
      idle.acquire();
      List<byte[]> batch = new ArrayList<>(batchSize);
      while (batch.size() < batchSize) batch.add(bodies[written++ % BODY_VARIANTS]);
      send(batch, idle::release);
    }
    idle.acquire(inFlight);
    double rate = written * 1e9 / (System.nanoTime() - startNs);
    read(0);
    return rate;
  }

  private double read(int ms) throws Exception {
    long spentNs = 0;
    int passes = 0;
    do {
      int[] seen = new int[BODY_VARIANTS];
      rewind();
      long startNs = System.nanoTime();
      receive(written, body -> {
        int variant = body[0] & 0xff;
        if (!Arrays.equals(body, bodies[variant])) throw new IllegalStateException("Wrong body");
        seen[variant]++;
      });
      spentNs += System.nanoTime() - startNs;
      passes++;
      for (int n = 0; n < written; n++) {
        if (--seen[n % BODY_VARIANTS] < 0) throw new IllegalStateException("A message is missing");
      }
    } while (spentNs < ms * 1_000_000L);
    return 1e9 * passes * written / spentNs;
  }

  private double pace(int bytes, int count) throws Exception {
    begin(bytes);
    rewind();
    delaysNs = new long[count];
    long startNs = System.nanoTime() + LEAD_NS;
    FutureTask<Void> receiving = new FutureTask<>(() -> {
      receive(count, body -> {
        int n = ByteBuffer.wrap(body).getInt();
        if (delaysNs[n] != 0 || !Arrays.equals(body, 4, body.length, bodies[n % BODY_VARIANTS], 4, bytes)) {
          throw new IllegalStateException("Message " + n + " is wrong or repeated");
        }
        delaysNs[n] = System.nanoTime() - startNs - n * INTERVAL_NS;
      });
      return null;
    });
    new Thread(receiving).start();
    Semaphore acknowledged = new Semaphore(0);
    for (int n = 0; n < count; n++) {
      for (long early; (early = startNs + n * INTERVAL_NS - System.nanoTime()) > 0; ) LockSupport.parkNanos(early);
      send(List.of(ByteBuffer.wrap(bodies[n % BODY_VARIANTS].clone()).putInt(n).array()), acknowledged::release);
    }
    acknowledged.acquire(count);
    receiving.get();
    Arrays.sort(delaysNs);
    return count;
  }
}
