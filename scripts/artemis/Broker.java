import java.io.File;
import org.apache.activemq.artemis.core.config.impl.ConfigurationImpl;
import org.apache.activemq.artemis.core.config.impl.SecurityConfiguration;
import org.apache.activemq.artemis.core.security.Role;
import org.apache.activemq.artemis.core.server.ActiveMQServers;
import org.apache.activemq.artemis.core.server.JournalType;
import org.apache.activemq.artemis.spi.core.security.ActiveMQJAASSecurityManager;
import org.apache.activemq.artemis.spi.core.security.jaas.InVMLoginModule;

/** ActiveMQ Artemis with its own defaults, speaking every protocol on one port: Broker DIR PORT */
public class Broker {
  public static void main(String[] arguments) throws Exception {
    var config = new ConfigurationImpl();
    config.setBrokerInstance(new File(arguments[0]));
    config.setJournalType(JournalType.NIO).setJMXManagementEnabled(false).setMaxDiskUsage(-1);
    // A frozen consumer is given up within a test's patience.
    config.addAcceptorConfiguration(
        "all", "tcp://127.0.0.1:" + arguments[1] + "?anycastPrefix=/queue/;amqpIdleTimeout=8000");

    var users = new SecurityConfiguration();
    users.addUser("guest", "p@ss");
    users.addRole("guest", "all");
    var all = new Role("all", true, true, true, true, true, true, true, true, true, true, true, true);
    config.putSecurityRoles("#", java.util.Set.of(all));
    var security = new ActiveMQJAASSecurityManager(InVMLoginModule.class.getName(), users);

    ActiveMQServers.newActiveMQServer(config, null, security, true).start();
    Thread.currentThread().join();
  }
}
