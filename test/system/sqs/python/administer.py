"""The actions that the tour leaves out, with boto3. Prints the names of those that neither calls."""

import json
import os
import time
from urllib.request import urlopen

import boto3
from botocore.auth import SigV4QueryAuth
from botocore.awsrequest import AWSRequest

IN_THE_TOUR = {"DeleteQueue", "GetQueueUrl", "DeleteMessage", "DeleteMessageBatch", "ChangeMessageVisibility"}

sqs = boto3.client("sqs", endpoint_url=os.environ["AWS_ENDPOINT_URL"])
called = set()
sqs.meta.events.register("after-call.sqs", lambda model, **_: called.add(model.name))


def equal(actual, expected):
    assert actual == expected, f"{actual!r} is not {expected!r}"


def attributes(url):
    return sqs.get_queue_attributes(QueueUrl=url, AttributeNames=["All"])["Attributes"]


def receive(url, wait_seconds):
    answer = sqs.receive_message(QueueUrl=url, WaitTimeSeconds=wait_seconds, MessageSystemAttributeNames=["All"])
    return answer.get("Messages", [])


def tags_and_permissions():
    url = sqs.create_queue(QueueName="tagged", tags={"team": "shop", "old": "x"})["QueueUrl"]
    sqs.tag_queue(QueueUrl=url, Tags={"stage": "é"})
    sqs.untag_queue(QueueUrl=url, TagKeys=["old"])
    equal(sqs.list_queue_tags(QueueUrl=url)["Tags"], {"team": "shop", "stage": "é"})
    sqs.add_permission(QueueUrl=url, Label="friend", AWSAccountIds=["111122223333"], Actions=["SendMessage"])
    equal([each["Sid"] for each in json.loads(attributes(url)["Policy"])["Statement"]], ["friend"])
    sqs.remove_permission(QueueUrl=url, Label="friend")
    assert "friend" not in attributes(url).get("Policy", "")


def pages():
    urls = [sqs.create_queue(QueueName=f"paged-{index}")["QueueUrl"] for index in range(5)]
    listed = sqs.get_paginator("list_queues").paginate(QueueNamePrefix="paged-", PaginationConfig={"PageSize": 2})
    equal([page["QueueUrls"] for page in listed], [urls[:2], urls[2:4], urls[4:]])


def presigned():
    url = sqs.create_queue(QueueName="presigned")["QueueUrl"]
    # botocore can presign only the Query protocol's calls, so its signer is given such a URL.
    request = AWSRequest("GET", url, params={"Action": "SendMessage", "MessageBody": "a b+é"})
    SigV4QueryAuth(boto3.Session().get_credentials(), "sqs", sqs.meta.region_name).add_auth(request)
    equal(urlopen(request.prepare().url).status, 200)
    equal([message["Body"] for message in receive(url, 20)], ["a b+é"])


def dead_letters():
    source, dead = (sqs.create_queue(QueueName=name)["QueueUrl"] for name in ["failing", "failed"])
    source_arn, dead_arn = (attributes(url)["QueueArn"] for url in [source, dead])
    equal(dead_arn, "arn:aws:sqs:eu-west-1:000000000000:failed")
    policy = json.dumps({"deadLetterTargetArn": dead_arn, "maxReceiveCount": 1})
    sqs.set_queue_attributes(QueueUrl=source, Attributes={"RedrivePolicy": policy})
    equal(sqs.list_dead_letter_source_queues(QueueUrl=dead)["queueUrls"], [source])

    def receive_and_free(url):
        [message] = receive(url, 20)
        entry = {"Id": "only", "ReceiptHandle": message["ReceiptHandle"], "VisibilityTimeout": 0}
        equal(sqs.change_message_visibility_batch(QueueUrl=url, Entries=[entry])["Successful"], [{"Id": "only"}])
        return message

    sent = sqs.send_message(QueueUrl=source, MessageBody="hopeless")
    receive_and_free(source)
    equal(receive(source, 0), [])
    letter = receive_and_free(dead)
    equal((letter["MessageId"], letter["Attributes"]["DeadLetterQueueSourceArn"]), (sent["MessageId"], source_arn))

    sqs.start_message_move_task(SourceArn=dead_arn)
    equal([message["Body"] for message in receive(source, 20)], ["hopeless"])
    equal(task_once_over(dead_arn)["Status"], "COMPLETED")
    return dead, dead_arn


def task_once_over(arn):
    for _ in range(1200):
        [task] = sqs.list_message_move_tasks(SourceArn=arn)["Results"]
        if task["Status"] not in ["RUNNING", "CANCELLING"]:
            break
        time.sleep(0.05)
    return task


def cancelled_move(dead, dead_arn):
    for _ in range(10):
        sqs.send_message_batch(QueueUrl=dead, Entries=[{"Id": f"e{index}", "MessageBody": "x"} for index in range(10)])
    target = attributes(sqs.create_queue(QueueName="elsewhere")["QueueUrl"])["QueueArn"]
    task = sqs.start_message_move_task(SourceArn=dead_arn, DestinationArn=target, MaxNumberOfMessagesPerSecond=1)
    sqs.cancel_message_move_task(TaskHandle=task["TaskHandle"])
    equal(task_once_over(dead_arn)["Status"], "CANCELLED")
    assert attributes(dead)["ApproximateNumberOfMessages"] != "0"
    sqs.purge_queue(QueueUrl=dead)
    equal(attributes(dead)["ApproximateNumberOfMessages"], "0")


tags_and_permissions()
pages()
presigned()
cancelled_move(*dead_letters())
print(json.dumps(sorted(set(sqs.meta.service_model.operation_names) - called - IN_THE_TOUR)))
