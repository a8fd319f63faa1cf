import static java.nio.charset.StandardCharsets.UTF_8;

import java.util.Map;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.serialization.StringSerializer;

/** Publishes one message to an app's channel. Arguments: BROKERS TOPIC CHANNEL PAYLOAD ID. */
public class KafkaPublish {
  public static void main(String[] args) throws Exception {
    String brokers = args[0], topic = args[1], channel = args[2], payload = args[3], id = args[4];

    // The defaults are right: idempotent, acks=all, and the partitioner that Fanwire uses.
    Map<String, Object> settings = Map.of("bootstrap.servers", brokers);
    var text = new StringSerializer();
    try (var producer = new KafkaProducer<>(settings, text, text)) {
      var record = new ProducerRecord<>(topic, channel, payload);
      record.headers().add("fanwire-id", id.getBytes(UTF_8));
      producer.send(record).get();
    }
  }
}
