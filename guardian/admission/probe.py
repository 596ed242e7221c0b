"""Learns whether the API server reaches the webhook. The webhook fails open, so nothing else would show it.

The leader creates a marked ConfigMap as a dry run, and whichever replica is asked answers with a warning, which the API
server hands back. It is no Secret, because a guardian that takes no backups may not create those.
"""

import json

from guardian.core.fields import Json, text
from guardian.kube.api import CONFIG_MAPS, JSON, Api
from guardian.kube.errors import ApiError
from guardian.store.cluster import ROLE

_MARKED = {"metadata": {"name": "guardian-probe", "labels": {ROLE: "probe"}}}
_TIMEOUT = 5  # seconds; the API server waits 3 for the webhook
_UNREACHED = (
    "The API server does not reach the webhook, so no removal is refused and nobody is named. Likely causes: a firewall"
    " or a NetworkPolicy blocks port {port} of the guardian's pods from the control plane; the"
    " ValidatingWebhookConfiguration is gone, or has another CA bundle or token; the certificate has expired."
)
_UNKNOWN = (
    "The guardian cannot tell whether the API server reaches its webhook, so no release counts as protected. Its dry"
    " run of a ConfigMap in {namespace} fails: {error}"
)


def is_probe(review: Json) -> bool:
    """Whether the request is a probe. Only a dry run is, so that the mark gets nothing past the webhook."""
    return review.get("dryRun") is True and text(review, "object", "metadata", "labels", ROLE) == "probe"


def answer(namespace: str) -> str:
    """It names the guardian's namespace, so that another guardian's webhook does not pass for this one's."""
    return f"the webhook of helm-guardian in {namespace} was reached"


def _reaches_webhook(api: Api, namespace: str) -> bool:
    """Raises ApiError if the dry run itself fails."""
    path, body = CONFIG_MAPS.path(namespace), json.dumps(_MARKED).encode()
    with api.open("POST", path, {"dryRun": "All"}, {"Content-Type": JSON}, body, _TIMEOUT) as response:
        response.read()
        return answer(namespace) in response.headers.get("Warning", "")


class Probe:
    """Probes once for each `request`, and at every `step` while that fails."""

    def __init__(self, api: Api, namespace: str, port: int) -> None:
        self._api, self.namespace, self._port = api, namespace, port
        self.reset()

    def reset(self) -> None:
        """Neither `reached` nor `failure` is set until the next probe has ended."""
        self.reached, self.failure, self._is_due = False, "", True

    def request(self) -> None:
        self._is_due = True

    def step(self) -> None:
        if self.reached and not self._is_due:
            return
        self._is_due = False
        try:
            self.reached = _reaches_webhook(self._api, self.namespace)
            self.failure = "" if self.reached else _UNREACHED.format(port=self._port)
        except ApiError as error:
            self.reached, self.failure = False, _UNKNOWN.format(namespace=self.namespace, error=error)
