import org.apache.activemq.broker.BrokerPlugin;
import org.apache.activemq.broker.BrokerPluginSupport;
import org.apache.activemq.broker.BrokerService;
import org.apache.activemq.broker.ConnectionContext;
import org.apache.activemq.command.ConnectionInfo;

/** ActiveMQ Classic with its own defaults, speaking every protocol on one port: Broker DIR PORT */
public class Broker {
  public static void main(String[] arguments) throws Exception {
    var broker = new BrokerService();
    broker.setDataDirectory(arguments[0]);
    broker.setUseJmx(false);
    // A frozen consumer is given up within a test's patience.
    broker.addConnector("auto://127.0.0.1:" + arguments[1] + "?wireFormat.amqp.idleTimeout=8000");
    broker.setPlugins(new BrokerPlugin[] {new OneUser()});
    broker.start();
    broker.waitUntilStopped();
  }

  static class OneUser extends BrokerPluginSupport {
    @Override
    public void addConnection(ConnectionContext context, ConnectionInfo info) throws Exception {
      if (!"guest".equals(info.getUserName()) || !"p@ss".equals(info.getPassword())) {
        throw new SecurityException("wrong user or password");
      }
      super.addConnection(context, info);
    }
  }
}
