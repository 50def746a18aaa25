"""Uses the generated package `keelmq` against the broker at the URL given."""

import importlib
import io
import pkgutil
import sys
from types import SimpleNamespace

from keelmq import Client, models
from keelmq.api import default
from keelmq.types import File

client = Client(base_url=sys.argv[1], raise_on_unexpected_status=True)


def caller(name):
    route = importlib.import_module(f"{default.__name__}.{name}")
    return lambda *args, **options: route.sync(*args, client=client, **options)


api = SimpleNamespace(**{each.name: caller(each.name) for each in pkgutil.iter_modules(default.__path__)})


def send(body, **options):
    return api.post_topic_messages("orders", body=File(io.BytesIO(body)), **options)


properties = models.PostTopicMessagesProp.from_dict({"prop.shop": "Zoë"})
sent = send(b"\x00\xff", key=["a", "b"], tag="paid", prop=properties, idempotency_key="once")
assert (sent.topic, sent.offset) == ("orders", 0), sent
assert send(b"\x00\xff", key=["a", "b"], tag="paid", prop=properties, idempotency_key="once").id == sent.id
assert api.get_message_body(sent.id).payload.read() == b"\x00\xff"
message = api.get_message(sent.id)
assert (message.keys, message.tag, message.properties["shop"]) == (["a", "b"], "paid", "Zoë"), message

members = {"messages": [{"body": "second", "keys": None, "idempotencyKey": "twice"}]}
assert api.post_topic_batch("orders", body=models.PostTopicBatchBody.from_dict(members)).results[0].offset == 1
assert api.post_topic_each("orders", body=models.PostTopicEachBody.from_dict(members)).results[0].repeat is True
assert len(api.get_topic_queue_messages("orders", 0, offset=0).messages) == 2
assert api.get_topic_messages("orders", key="a").messages[0].id == sent.id

group = ("orders", "billing")
api.put_topic_group(*group, body=models.PutTopicGroupBody(from_="earliest", tags=None))
first, second = api.post_topic_group_receive(*group, body=models.PostTopicGroupReceiveBody(max_=2)).messages
settlement = {"ack": [first.receipt], "retry": None, "dead": [{"receipt": second.receipt, "error": "declined"}]}
assert api.post_topic_group_settle(*group, body=models.PostTopicGroupSettleBody.from_dict(settlement)).failed == []
assert api.get_topic_group_dead(*group).messages[0].last_error == "declined"
assert api.post_topic_group_redrive(*group).redriven == 1

assert api.get_groups().groups[0].topic == "orders"
assert api.get_status().totals.sent == 2
assert api.get_topic("missing").code == "topic_not_found"
print("done")
