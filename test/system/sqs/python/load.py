"""
Senders and consumers on boto3, with no retries but its own. For each line of input it answers once every
thread has got further. When the input ends, it empties the queues and prints what happened.
"""

import json
import os
import sys
import threading
import time

import boto3
from botocore.exceptions import ClientError

STEPS = 10
GROUPS = ["a", "b", "c"]
MOST_SECONDS = 240
COUNTS = ["ApproximateNumberOfMessages", "ApproximateNumberOfMessagesNotVisible"]

retries = []
making_client = threading.Lock()


class Clients(threading.local):
    """Each thread has its own, as a process would. A client allows itself only 35 retries over all its calls."""

    def __init__(self):
        with making_client:
            self.sqs = boto3.client("sqs", endpoint_url=os.environ["AWS_ENDPOINT_URL"])
        self.sqs.meta.events.register("after-call.sqs", note_retries)


def note_retries(parsed, **_):
    retries.append(parsed["ResponseMetadata"]["RetryAttempts"])


own = Clients()


class Queue:
    def __init__(self, name, **attributes):
        self.name = name
        self.url = own.sqs.create_queue(QueueName=name, Attributes={"VisibilityTimeout": "3", **attributes})["QueueUrl"]
        self.sent = []
        self.received = []
        self.deleted = []

    def send(self, bodies, group=None):
        entries = [
            {"MessageBody": body, **({"MessageGroupId": group, "MessageDeduplicationId": body} if group else {})}
            for body in bodies
        ]
        if len(entries) == 1:
            ids = [own.sqs.send_message(QueueUrl=self.url, **entries[0])["MessageId"]]
        else:
            answer = own.sqs.send_message_batch(QueueUrl=self.url, Entries=numbered(entries))
            # boto3 repeats no single entry, so the broker must fail the whole call for a fault of its own.
            assert not answer.get("Failed"), answer["Failed"]
            ids = [each["MessageId"] for each in sorted(answer["Successful"], key=lambda each: each["Id"])]
        self.sent.extend({"body": body, "id": id} for body, id in zip(bodies, ids, strict=True))

    def consume(self):
        asked_at = time.monotonic()
        messages = own.sqs.receive_message(QueueUrl=self.url, MaxNumberOfMessages=10, WaitTimeSeconds=1).get("Messages", [])
        self.received.extend([{"body": each["Body"], "id": each["MessageId"], "askedAt": asked_at} for each in messages])
        deleted = self.delete(messages) if messages else []
        self.deleted.extend([{"id": each["MessageId"], "at": time.monotonic()} for each in deleted])
        return len(deleted) > 0

    def delete(self, messages):
        """Gives those that were deleted."""
        entries = [{"ReceiptHandle": each["ReceiptHandle"]} for each in messages]
        if len(entries) == 1:
            try:
                own.sqs.delete_message(QueueUrl=self.url, **entries[0])
                return messages
            except ClientError as error:
                assert self.has_lapsed(error.response["Error"]), error
                return []
        answer = own.sqs.delete_message_batch(QueueUrl=self.url, Entries=numbered(entries))
        assert all(map(self.has_lapsed, answer.get("Failed", []))), answer["Failed"]
        return [messages[int(each["Id"])] for each in answer.get("Successful", [])]

    def has_lapsed(self, error):
        return self.name.endswith(".fifo") and error["Code"] == "InvalidParameterValue"

    def is_empty(self):
        return set(own.sqs.get_queue_attributes(QueueUrl=self.url, AttributeNames=COUNTS)["Attributes"].values()) == {"0"}


def numbered(entries):
    return [{"Id": str(index), **entry} for index, entry in enumerate(entries)]


class Loop(threading.Thread):
    """Repeats `step`, and counts the times that it returns true."""

    def __init__(self, step):
        super().__init__(daemon=True)
        self.step = step
        self.steps = 0
        self.stopping = False
        self.start()

    def run(self):
        while not self.stopping:
            self.steps += self.step()


def sender(queue, name, group=None):
    """Sends `name:0`, `name:1` and so on, alone and in batches by turns."""
    count = 0

    def step():
        nonlocal count
        size = 3 if count % 4 else 1
        queue.send([f"{name}:{count + index}" for index in range(size)], group)
        count += size
        # A backlog would only make the end slow.
        time.sleep(0.02)
        return True

    return Loop(step)


def until(condition):
    while not condition():
        time.sleep(0.02)


def stop(loops):
    for loop in loops:
        loop.stopping = True
    for loop in loops:
        loop.join()


def fail(reason):
    print(reason, file=sys.stderr)
    os._exit(1)


threading.excepthook = lambda failure: fail(f"boto3 gave up: {failure.exc_value!r}")
watchdog = threading.Timer(MOST_SECONDS, fail, ["The load did not end in time"])
watchdog.daemon = True
watchdog.start()

# Nothing reads the last one until the end, so every failure finds messages waiting.
plain, ordered, waiting = Queue("plain"), Queue("ordered.fifo", FifoQueue="true"), Queue("waiting")
senders = [sender(plain, "plain"), sender(waiting, "waiting"), *(sender(ordered, group, group) for group in GROUPS)]
# With two on a standard queue, a delete could come with a superseded handle, which need not remove anything.
consumers = [Loop(queue.consume) for queue in [plain, ordered, ordered]]

for _ in sys.stdin:
    goals = [(loop, loop.steps + STEPS) for loop in senders + consumers]
    until(lambda: all(loop.steps >= goal for loop, goal in goals))
    print(json.dumps({"retries": sum(retries)}))

stop(senders)
consumers.append(Loop(waiting.consume))
for queue in [plain, ordered, waiting]:
    until(queue.is_empty)
stop(consumers)
print(json.dumps([vars(queue) for queue in [plain, ordered, waiting]]))
