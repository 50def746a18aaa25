"""The tour of ../expected.ts, with boto3."""

import os

import boto3
from botocore.exceptions import ClientError

ENDPOINT = os.environ["AWS_ENDPOINT_URL"]
BODY = '<a href="x">&amp; é 日本 😀\r\n\t+%20 ]]></a>'
ATTRIBUTES = {
    "text": {"DataType": "String", "StringValue": "é <&>"},
    "count": {"DataType": "Number.int", "StringValue": "42"},
    "bytes": {"DataType": "Binary", "BinaryValue": bytes([0, 1, 255])},
}

sqs = boto3.client("sqs", endpoint_url=ENDPOINT)


def create(name, **attributes):
    return sqs.create_queue(QueueName=f"boto3-{name}", Attributes=attributes)["QueueUrl"]


def attribute(url, name):
    return sqs.get_queue_attributes(QueueUrl=url, AttributeNames=[name])["Attributes"][name]


def receive(url, **options):
    everything = {"MessageAttributeNames": ["All"], "MessageSystemAttributeNames": ["All"]}
    return sqs.receive_message(QueueUrl=url, MaxNumberOfMessages=10, **everything, **options).get("Messages", [])


def queues():
    url = create("plain", VisibilityTimeout="600")
    print("url", url.removeprefix(ENDPOINT))
    print("listed", *(each.removeprefix(ENDPOINT) for each in sqs.list_queues(QueueNamePrefix="boto3-p")["QueueUrls"]))
    print("timeout", attribute(url, "VisibilityTimeout"))
    return url


def one_message(url):
    sent = sqs.send_message(QueueUrl=url, MessageBody=BODY, MessageAttributes=ATTRIBUTES)
    print("sent", sent["MD5OfMessageBody"], sent["MD5OfMessageAttributes"])
    [first] = receive(url)
    print("received", first["Body"].encode().hex(), first["MD5OfMessageAttributes"])
    for name, value in sorted(first["MessageAttributes"].items()):
        print("attribute", name, value["DataType"], (value.get("BinaryValue") or value["StringValue"].encode()).hex())
    sqs.change_message_visibility(QueueUrl=url, ReceiptHandle=first["ReceiptHandle"], VisibilityTimeout=0)
    [again] = receive(url, WaitTimeSeconds=20)
    print("again", again["Attributes"]["ApproximateReceiveCount"], "same" if again["MessageId"] == sent["MessageId"] else "other")
    sqs.delete_message(QueueUrl=url, ReceiptHandle=again["ReceiptHandle"])
    print("in flight", attribute(url, "ApproximateNumberOfMessagesNotVisible"))


def fifo_batches():
    url = create("ordered.fifo", FifoQueue="true")
    entries = [
        {"Id": f"e{index}", "MessageBody": body, "MessageGroupId": "g", "MessageDeduplicationId": key}
        for index, (body, key) in enumerate([("one", "a"), ("two", "b"), ("repeat", "a"), ("three", "c")])
    ]
    print("batch sent", *sorted(each["Id"] for each in sqs.send_message_batch(QueueUrl=url, Entries=entries)["Successful"]))
    messages = receive(url)
    print("batch received", *(message["Body"] for message in messages))
    entries = [{"Id": message["Body"], "ReceiptHandle": message["ReceiptHandle"]} for message in messages]
    deleted = sqs.delete_message_batch(QueueUrl=url, Entries=[*entries, {"Id": "bad", "ReceiptHandle": "garbage"}])
    print("batch deleted", *sorted(each["Id"] for each in deleted["Successful"]))
    for each in deleted["Failed"]:
        print("batch failed", each["Id"], each["Code"], "sender" if each["SenderFault"] else "server")


def describe(error):
    return error.response["Error"]["Code"], error.response["ResponseMetadata"]["HTTPStatusCode"]


def errors(url):
    sqs.delete_queue(QueueUrl=url)
    try:
        sqs.get_queue_url(QueueName="boto3-plain")
    except sqs.exceptions.QueueDoesNotExist as error:
        print("missing", *describe(error))
    key = {"aws_access_key_id": os.environ["AWS_ACCESS_KEY_ID"], "aws_secret_access_key": "wrong"}
    try:
        boto3.client("sqs", endpoint_url=ENDPOINT, **key).list_queues()
    except ClientError as error:
        print("wrong secret", *describe(error))


plain = queues()
one_message(plain)
fifo_batches()
errors(plain)
