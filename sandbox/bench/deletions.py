"""Deletes a release's ConfigMap, and times the alert."""

import time
from dataclasses import dataclass

from sandbox.client import Client, Json, path
from sandbox.receiver import Post, RecordingReceiver
from sandbox.waiting import wait_until


@dataclass(frozen=True)
class Deletion:
    """A deleted ConfigMap, which has the name of its release."""

    namespace: str
    name: str
    obj: Json
    began: float  # by time.monotonic()

    def notification(self, receiver: RecordingReceiver, status: str = "firing") -> Post | None:
        """Returns the first notification about this deletion that has this status."""
        for post in receiver.posts:
            finding = post.body["finding"]
            about = post.body["status"], finding["check"], finding["namespace"], finding["release"]
            if about == (status, "ObjectMissing", self.namespace, self.name) and post.arrived > self.began:
                return post
        return None

    def wait_for(self, receiver: RecordingReceiver, status: str = "firing") -> Post:
        return wait_until(lambda: self.notification(receiver, status), 600, f"a {status} notification of {self.name}")

    def undo(self, client: Client) -> None:
        metadata = {key: self.obj["metadata"][key] for key in ("name", "labels", "annotations")}
        client.create(f"{path('configmaps', self.namespace)}?fieldManager=helm", self.obj | {"metadata": metadata})


def delete(client: Client, namespace: str, name: str) -> Deletion:
    deletion = Deletion(namespace, name, client.get(path("configmaps", namespace, name)), time.monotonic())
    client.delete(path("configmaps", namespace, name))
    return deletion


def seconds_to_alert(client: Client, receiver: RecordingReceiver, namespace: str, name: str) -> float:
    """Deletes the ConfigMap, waits for the alert, and puts the ConfigMap back."""
    deletion = delete(client, namespace, name)
    alert = deletion.wait_for(receiver)
    deletion.undo(client)
    return alert.arrived - deletion.began
