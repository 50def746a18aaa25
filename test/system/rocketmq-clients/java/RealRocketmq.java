import com.alibaba.fastjson.JSON;
import java.util.Properties;
import org.apache.rocketmq.auth.config.AuthConfig;
import org.apache.rocketmq.broker.BrokerController;
import org.apache.rocketmq.common.*;
import org.apache.rocketmq.common.namesrv.NamesrvConfig;
import org.apache.rocketmq.namesrv.NamesrvController;
import org.apache.rocketmq.remoting.netty.*;
import org.apache.rocketmq.remoting.protocol.RemotingCommand;
import org.apache.rocketmq.store.config.MessageStoreConfig;

/** RocketMQ 5's name server and broker in one JVM, until its input ends. The argument is broker.conf as JSON. */
public final class RealRocketmq {
  public static void main(String[] args) {
    try {
      Properties settings = new Properties();
      JSON.parseObject(args[0]).forEach((name, value) -> settings.setProperty(name, String.valueOf(value)));
      String nameServer = settings.getProperty("namesrvAddr");
      System.setProperty(MixAll.NAMESRV_ADDR_PROPERTY, nameServer);
      System.setProperty(RemotingCommand.REMOTING_VERSION_KEY, String.valueOf(MQVersion.CURRENT_VERSION));

      NettyServerConfig nameNetwork = configured(new NettyServerConfig(), settings);
      nameNetwork.setListenPort(Integer.parseInt(nameServer.split(":")[1]));
      NamesrvController names = new NamesrvController(new NamesrvConfig(), nameNetwork);
      if (!names.initialize()) throw new IllegalStateException("The name server did not start");
      names.start();

      BrokerController broker = new BrokerController(
          configured(new BrokerConfig(), settings),
          configured(new NettyServerConfig(), settings),
          new NettyClientConfig(),
          configured(new MessageStoreConfig(), settings),
          configured(new AuthConfig(), settings));
      if (!broker.initialize()) throw new IllegalStateException("RocketMQ refused the store");
      broker.start();
      // Copies listens on every address, and there is no replica.
      broker.getMessageStore().getHaService().shutdown();
      System.out.println("RocketMQ is listening");

      System.in.readAllBytes();
      broker.shutdown();
      Runtime.getRuntime().halt(0);
    } catch (Throwable error) {
      error.printStackTrace();
      Runtime.getRuntime().halt(1);
    }
  }

  static <T> T configured(T config, Properties settings) {
    MixAll.properties2Object(settings, config);
    return config;
  }
}
