import java.util.Properties;
import org.apache.rocketmq.broker.BrokerController;
import org.apache.rocketmq.common.*;
import org.apache.rocketmq.common.namesrv.NamesrvConfig;
import org.apache.rocketmq.namesrv.NamesrvController;
import org.apache.rocketmq.remoting.netty.*;
import org.apache.rocketmq.remoting.protocol.RemotingCommand;
import org.apache.rocketmq.store.config.FlushDiskType;
import org.apache.rocketmq.store.config.MessageStoreConfig;

/** Runs RocketMQ's name server and broker. Takes the port of each, a flush type, then settings as `name=value`. */
public final class RocketmqServer {
  public static void main(String[] args) throws Exception {
    Properties settings = new Properties();
    for (int at = 3; at < args.length; at++) settings.setProperty(args[at].split("=", 2)[0], args[at].split("=", 2)[1]);
    System.setProperty(MixAll.NAMESRV_ADDR_PROPERTY, settings.getProperty("namesrvAddr"));
    System.setProperty(RemotingCommand.REMOTING_VERSION_KEY, String.valueOf(MQVersion.CURRENT_VERSION));
    BrokerConfig config = new BrokerConfig();
    MessageStoreConfig store = new MessageStoreConfig();
    NettyServerConfig nameNetwork = new NettyServerConfig();
    NettyServerConfig network = new NettyServerConfig();
    for (Object part : new Object[] {config, store, nameNetwork, network}) MixAll.properties2Object(settings, part);
    nameNetwork.setListenPort(Integer.parseInt(args[0]));
    network.setListenPort(Integer.parseInt(args[1]));
    store.setFlushDiskType(FlushDiskType.valueOf(args[2]));

    NamesrvController names = new NamesrvController(new NamesrvConfig(), nameNetwork);
    if (!names.initialize()) throw new IllegalStateException("The name server did not start");
    names.start();
    BrokerController broker = new BrokerController(config, network, new NettyClientConfig(), store);
    if (!broker.initialize()) throw new IllegalStateException("The broker did not start");
    broker.getTopicConfigManager().updateTopicConfig(new TopicConfig("bench", 1, 1));
    broker.start();
    // Copies listens on every address, and there is no replica.
    broker.getMessageStore().getHaService().shutdown();
    // A registration is skipped until the broker has found its name server alive.
    while (names.getRouteInfoManager().pickupTopicRouteData("bench") == null) {
      broker.registerBrokerAll(true, false, true);
      Thread.sleep(50);
    }
    System.out.println("RocketMQ is ready");
  }
}
