/** Runs ElasticMQ's own server. Takes settings as `name=value`. */
public final class ElasticmqServer {
  public static void main(String[] settings) {
    for (String setting : settings) {
      String[] pair = setting.split("=", 2);
      System.setProperty(pair[0], pair[1]);
    }
    org.elasticmq.server.Main.main(new String[0]);
    System.out.println("ElasticMQ is ready");
  }
}
