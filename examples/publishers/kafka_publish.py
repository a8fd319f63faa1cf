"""Publishes one message to an app's channel.

python kafka_publish.py localhost:9092 fanwire.app.shop orders/7 '{"state":"paid"}' order-7-paid
"""

import sys

from confluent_kafka import KafkaError, KafkaException, Message, Producer


def check_delivery(error: KafkaError | None, _message: Message) -> None:
    if error:
        raise KafkaException(error)


def main(brokers: str, topic: str, channel: str, payload: str, message_id: str) -> None:
    producer = Producer(
        {
            "bootstrap.servers": brokers,
            "enable.idempotence": True,
            # Fanwire's and Java's, so that a channel keeps to one partition whoever writes it.
            "partitioner": "murmur2",
        }
    )
    producer.produce(
        topic,
        key=channel,
        value=payload,
        headers={"fanwire-id": message_id},
        on_delivery=check_delivery,
    )
    producer.flush()


if __name__ == "__main__":
    main(*sys.argv[1:])
