"""A run in a bucket. The test reaches it directly, and trainmedic through the proxy."""

from tests.unit.checkpoints.runs import SAMPLES, contents, flipped
from tests.unit.checkpoints.test_copies import helper, roll_back
from trainmedic.checkpoints.verifier import verify_all


class Run:
    def __init__(self, scheme, bucket, client, proxy, scratch):
        self.url, self.bucket, self.client, self.proxy = f"{scheme}://{bucket}/run", bucket, client, proxy
        self.parent = scratch  # A helper writes its report here.

    def __str__(self):
        return self.url

    def put(self, path, data):
        self.client.put(path, data)

    def get(self, path):
        return bytes(self.client.get(path).bytes())

    def upload(self, folder):
        for path, data in sorted(contents(folder).items()):
            self.put(path, data)

    def upload_sample(self, name):
        self.upload(SAMPLES / name)

    def flip_bit(self, path, offset=11_000):
        self.put(path, flipped(self.get(path), offset))

    def list_objects(self):
        """Maps each of the user's objects to its ETag and its time."""
        objects = [each for each in self.client.list().collect() if not each["path"].startswith(".trainmedic/")]
        return {each["path"]: (each["e_tag"], each["last_modified"]) for each in objects}

    def count_read_bytes(self):
        """Counts since the last call."""
        requests, self.proxy.requests[:] = list(self.proxy.requests), []
        return sum(each.received for each in requests)

    def verdicts(self, **options):
        return {each.info.path: each.info.verdict for each in verify_all(self.url, **options).results}

    def helper(self, task, *arguments):
        return helper(task, self, *arguments)

    def roll_back(self, report, into="a2"):
        return roll_back(self, report, into)
