"""Identifies the cluster, whatever its context is called, and the user, and tells whether a namespace exists."""

from contextlib import suppress
from typing import NamedTuple

from guardian.core.fields import mapping, text
from guardian.core.finding import Actor, actor_of
from guardian.kube.api import CONFIG_MAPS, NAMESPACES, SERVICE_ACCOUNTS, Api
from guardian.kube.errors import ApiError, Forbidden

_IN_EVERY_NAMESPACE = {CONFIG_MAPS: "kube-root-ca.crt", SERVICE_ACCOUNTS: "default"}


class ClusterId(NamedTuple):
    uid: str  # of kube-system; empty for a user who may not read it
    fingerprint: str  # of the address and the certificate authority

    @property
    def short(self) -> str:
        return (self.uid or self.fingerprint)[:8]

    def same_as(self, other: "ClusterId") -> bool:
        return self.uid == other.uid if self.uid and other.uid else self.fingerprint == other.fingerprint


def identify(api: Api) -> ClusterId:
    try:
        uid = text(api.find(NAMESPACES, "", "kube-system", whole=False), "metadata", "uid")
    except Forbidden:
        uid = ""
    return ClusterId(uid, api.login.fingerprint)


def who_am_i(api: Api) -> Actor | None:
    """Returns the user as the API server sees it, from a SelfSubjectReview, which stores nothing."""
    try:
        answer = api.send("POST", "/apis/authentication.k8s.io/v1/selfsubjectreviews", {})
    except ApiError:
        return None
    return actor_of(mapping(answer, "status", "userInfo"), "self-review")


def is_denied(api: Api, verb: str, resource: str, namespace: str) -> bool:
    """Whether the API server says that this user lacks the right. A failure to ask is no denial."""
    plural, _, group = resource.partition(".")
    attributes = {"verb": verb, "group": group, "resource": plural, "namespace": namespace}
    review = {"spec": {"resourceAttributes": attributes}}
    try:
        answer = api.send("POST", "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews", review)
    except ApiError:
        return False
    return mapping(answer, "status").get("allowed") is False


def infer_namespace(api: Api, name: str) -> bool | None:
    """Whether the namespace exists, by what Kubernetes creates in each. None if that could not be listed."""
    exists = None
    for resource, own in _IN_EVERY_NAMESPACE.items():
        with suppress(ApiError):
            if exists := bool(api.find(resource, name, own, whole=False)):
                return True
    return exists
