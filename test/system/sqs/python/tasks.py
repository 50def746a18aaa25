"""A Celery application. Run as a script, it sends its task with a countdown, and prints when."""

import os
import time

from celery import Celery

ADDRESS = os.environ["AWS_ENDPOINT_URL"].removeprefix("http://")

app = Celery("tasks", broker=f"sqs://{os.environ['AWS_ACCESS_KEY_ID']}:{os.environ['AWS_SECRET_ACCESS_KEY']}@{ADDRESS}")
app.conf.broker_transport_options = {"region": os.environ["AWS_REGION"], "wait_time_seconds": 1}
app.conf.worker_redirect_stdouts = False


@app.task(bind=True, name="add")
def add(self, x, y):
    print(f"attempt {self.request.retries} at {time.time()}")
    if self.request.retries == 0:
        raise self.retry(countdown=1)
    print(f"sum {x + y}")


if __name__ == "__main__":
    print(time.time())
    add.apply_async((2, 3), countdown=2)
