import java.io.*;
import java.nio.charset.StandardCharsets;
import java.util.*;
import org.apache.rocketmq.tools.command.MQAdminStartup;

/** Runs mqadmin's own entry point. It prints its results and its failures, so the calling thread's output is kept. */
final class Mqadmin {
  private static final ThreadLocal<OutputStream> CAPTURED = new ThreadLocal<>();

  static void captureOutput() {
    PrintStream elsewhere = System.err;
    PrintStream divided = new PrintStream(new OutputStream() {
      public void write(int value) throws IOException {
        Objects.requireNonNullElse(CAPTURED.get(), elsewhere).write(value);
      }
    }, true, StandardCharsets.UTF_8);
    System.setOut(divided);
    System.setErr(divided);
  }

  /** The words of each line that it printed. */
  static List<List<String>> run(Clients clients, String command) {
    String text = attempt(clients, command);
    if (hasFailed(text)) throw new IllegalStateException("mqadmin " + command + "\n" + text);
    return words(text);
  }

  static String attempt(Clients clients, String command) {
    String text = output(clients, command);
    // Its own limit is a few seconds, which a busy machine can pass.
    for (int tries = 0; tries < 3 && text.contains("RemotingTimeoutException"); tries++) text = output(clients, command);
    return text;
  }

  static boolean hasFailed(String text) {
    return text.contains("\tat ");
  }

  static List<List<String>> words(String text) {
    return text.lines().map(line -> List.of(line.trim().split("\\s+"))).toList();
  }

  /** One at a time, as the name server's address is a system property. */
  private static synchronized String output(Clients clients, String command) {
    ByteArrayOutputStream output = new ByteArrayOutputStream();
    // A command expects a JVM of its own, and one keeps its connection to the last broker.
    Release.Commands.forget();
    CAPTURED.set(output);
    MQAdminStartup.main((command + " -n " + clients.nameServer).split(" "));
    CAPTURED.remove();
    return output.toString(StandardCharsets.UTF_8);
  }

  /** Some columns of the lines that start with a word. */
  static List<String> rows(List<List<String>> lines, String first, int... columns) {
    return lines.stream()
        .filter(words -> words.get(0).equals(first))
        .map(words -> String.join(" ", Arrays.stream(columns).mapToObj(words::get).toList()))
        .sorted()
        .toList();
  }

  /** What follows a label such as `Queue Offset:`. */
  static String field(List<List<String>> lines, String label) {
    return lines.stream()
        .map(words -> String.join(" ", words))
        .filter(line -> line.startsWith(label))
        .map(line -> line.substring(label.length()).trim())
        .findFirst()
        .orElseThrow(() -> new IllegalStateException("No " + label + " in " + lines));
  }
}
