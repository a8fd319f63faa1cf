import static java.nio.charset.StandardCharsets.UTF_8;

import com.rabbitmq.client.ConnectionFactory;
import com.rabbitmq.client.MessageProperties;
import java.io.IOException;
import java.util.concurrent.atomic.AtomicBoolean;

/** Sends one raw message to a source's queue. Arguments: URL QUEUE PAYLOAD ID. */
public class RabbitPublish {
  public static void main(String[] args) throws Exception {
    String url = args[0], queue = args[1], payload = args[2], id = args[3];

    var factory = new ConnectionFactory();
    factory.setUri(url);
    try (var connection = factory.newConnection();
        var channel = connection.createChannel()) {
      // RabbitMQ also confirms a message that no queue took, but it returns that one first.
      var returned = new AtomicBoolean();
      channel.addReturnListener(message -> returned.set(true));
      channel.confirmSelect();

      var properties = MessageProperties.PERSISTENT_BASIC.builder().messageId(id).build();
      var mandatory = true;
      channel.basicPublish("", queue, mandatory, properties, payload.getBytes(UTF_8));
      channel.waitForConfirmsOrDie(30_000);
      if (returned.get()) {
        throw new IOException("no queue is named " + queue);
      }
    }
  }
}
