import jakarta.jms.ConnectionFactory;
import jakarta.jms.Message;

/** Sends one JMS message of each kind with a broker's own client: JmsProducer FACTORY URL QUEUE */
public class JmsProducer {
  public static void main(String[] arguments) throws Exception {
    var factory = Class.forName(arguments[0]).getConstructor(String.class).newInstance(arguments[1]);
    try (var connection = ((ConnectionFactory) factory).createConnection("guest", "p@ss")) {
      var session = connection.createSession(false, jakarta.jms.Session.AUTO_ACKNOWLEDGE);
      var producer = session.createProducer(session.createQueue(arguments[2]));

      var bytes = session.createBytesMessage();
      bytes.writeBytes(new byte[] {0, -1, '\n'});
      var map = session.createMapMessage();
      map.setLong("odo", Long.MAX_VALUE);
      var text = session.createTextMessage("{\"spd\":-0.00, \"to\":\"T\u00f6\u00f6l\u00f6\"}");
      for (Message message : new Message[] {text, bytes, map, session.createTextMessage("")}) {
        message.setJMSType("position");
        message.setStringProperty("depot", "Vallila");
        message.setIntProperty("line", 57);
        producer.send(message);
      }
    }
  }
}
