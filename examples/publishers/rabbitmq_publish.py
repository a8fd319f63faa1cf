"""Sends one raw message to a source's queue.

python rabbitmq_publish.py amqp://localhost raw '{"vehicle":640}' report-1
"""

import sys

import pika


def main(url: str, queue: str, payload: str, message_id: str) -> None:
    with pika.BlockingConnection(pika.URLParameters(url)) as connection:
        channel = connection.channel()
        # With confirms and `mandatory`, publishing raises unless a queue has taken the message.
        channel.confirm_delivery()
        properties = pika.BasicProperties(
            delivery_mode=pika.DeliveryMode.Persistent, message_id=message_id
        )
        channel.basic_publish("", queue, payload.encode(), properties, mandatory=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
