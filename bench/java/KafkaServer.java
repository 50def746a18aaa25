import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Arrays;
import kafka.server.KafkaConfig;
import kafka.server.KafkaRaftServer;
import org.apache.kafka.common.Uuid;
import org.apache.kafka.common.utils.Time;
import org.apache.kafka.common.utils.Utils;

/** Formats a directory and runs Kafka on it. Takes the directory, then settings as `name=value`. */
public final class KafkaServer {
  public static void main(String[] args) throws Exception {
    String file = Path.of(args[0], "server.properties").toString();
    Files.write(Path.of(file), Arrays.asList(args).subList(1, args.length));
    String[] format = {"format", "--cluster-id=" + Uuid.randomUuid(), "--config", file};
    if (kafka.tools.StorageTool.execute(format, System.out) != 0) System.exit(1);
    KafkaRaftServer server = new KafkaRaftServer(KafkaConfig.fromProps(Utils.loadProps(file)), Time.SYSTEM);
    server.startup();
    System.out.println("Kafka is ready");
    server.awaitShutdown();
  }
}
