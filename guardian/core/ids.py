"""The identifiers of releases, kinds and objects."""

import re
from functools import lru_cache
from sys import intern
from typing import NamedTuple

from guardian.core.fields import Json, mapping, text

API_VERSION = "guardian/v1"

HELM_LABEL = "app.kubernetes.io/managed-by"
RELEASE_NAME = "meta.helm.sh/release-name"
RELEASE_NAMESPACE = "meta.helm.sh/release-namespace"
RESOURCE_POLICY = "helm.sh/resource-policy"
HOOK = "helm.sh/hook"
WERF_DELETE_POLICY = "werf.io/delete-policy"
FLUX_LABEL = "helm.toolkit.fluxcd.io/name"
TOKEN_TYPE = "kubernetes.io/service-account-token"

NAMESPACE_FORM = re.compile(r"[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?")
RELEASE_FORM = re.compile(r"[A-Za-z0-9]([-\w.]{0,61}[A-Za-z0-9])?", re.ASCII)


class ReleaseId(NamedTuple):
    namespace: str  # where the records are stored
    name: str

    def __str__(self) -> str:
        return f"{self.namespace}/{self.name}"

    @property
    def valid(self) -> bool:
        return bool(NAMESPACE_FORM.fullmatch(self.namespace) and RELEASE_FORM.fullmatch(self.name))


class Cluster(NamedTuple):
    """Which cluster a report or an alert is about."""

    name: str = ""  # from --cluster-name
    id: str = ""  # short, and stable for as long as the store lasts

    def __str__(self) -> str:
        return self.name or self.id


class Kind(NamedTuple):
    group: str
    kind: str

    @property
    def custom(self) -> bool:
        return "." in self.group and self.group not in _DOTTED_BUILT_IN_GROUPS


_DOTTED_BUILT_IN_GROUPS = {
    f"{group}.k8s.io"
    for group in (
        *("admissionregistration", "apiextensions", "apiregistration", "certificates", "coordination", "discovery"),
        *("events", "flowcontrol.apiserver", "networking", "node", "rbac.authorization", "resource", "scheduling"),
        "storage",
    )
}

NAMESPACE = Kind("", "Namespace")
SERVICE = Kind("", "Service")
SERVICE_ACCOUNT = Kind("", "ServiceAccount")
POD = Kind("", "Pod")
CLAIM = Kind("", "PersistentVolumeClaim")
VOLUME = Kind("", "PersistentVolume")
PRIORITY_CLASS = Kind("scheduling.k8s.io", "PriorityClass")
CRD = Kind("apiextensions.k8s.io", "CustomResourceDefinition")
API_SERVICE = Kind("apiregistration.k8s.io", "APIService")
WEBHOOK_CONFIGURATIONS = tuple(
    Kind("admissionregistration.k8s.io", f"{verb}WebhookConfiguration") for verb in ("Mutating", "Validating")
)
DEPLOYMENT = Kind("apps", "Deployment")
STATEFUL_SET = Kind("apps", "StatefulSet")
DAEMON_SET = Kind("apps", "DaemonSet")
REPLICA_SET = Kind("apps", "ReplicaSet")
JOB = Kind("batch", "Job")
CRON_JOB = Kind("batch", "CronJob")
ROLLOUT = Kind("argoproj.io", "Rollout")

# The kinds that keep pods running, so that losing one is an outage.
WORKLOADS = frozenset({DEPLOYMENT, STATEFUL_SET, DAEMON_SET, REPLICA_SET, POD, ROLLOUT})
# The kinds whose deletion destroys data that no manifest can bring back.
HOLD_DATA = frozenset({CLAIM, NAMESPACE, VOLUME, CRD})


_kind = lru_cache(maxsize=1024)(Kind)


class ObjectId(NamedTuple):
    """An object's identity. It has no API version, because the object is the same under every version."""

    group: str
    kind: str
    namespace: str  # empty when cluster-scoped
    name: str

    def __str__(self) -> str:
        return f"{self.kind} {self.namespace}/{self.name}" if self.namespace else f"{self.kind} {self.name}"

    @property
    def type(self) -> Kind:
        return _kind(self.group, self.kind)


def namespace_id(name: str) -> ObjectId:
    return ObjectId(*NAMESPACE, "", name)


def group_of(api_version: str) -> str:
    return api_version.rpartition("/")[0]


def defined_kind(crd: Json) -> Kind:
    return Kind(text(crd, "spec", "group"), text(crd, "spec", "names", "kind"))


def annotated_release(obj: Json) -> ReleaseId | None:
    """Returns the release name and target namespace that Helm wrote into the object's annotations."""
    return release_in(mapping(obj, "metadata", "annotations"))


def release_in(annotations: Json) -> ReleaseId | None:
    name, namespace = annotations.get(RELEASE_NAME), annotations.get(RELEASE_NAMESPACE)
    if not (isinstance(name, str) and isinstance(namespace, str)):
        return None
    return ReleaseId(intern(namespace), intern(name))  # Every object of the release has these two.


# The kinds of dependency that a backup can hold.
COPIED_KINDS = frozenset({Kind("", "ServiceAccount"), Kind("", "Secret"), Kind("", "ConfigMap")})


def defines(crd: ObjectId, kind: Kind) -> bool:
    """Whether the CRD is this kind's, by its name. A CRD that is gone can no longer be asked."""
    plural, _, group = crd.name.partition(".")
    return group == kind.group and is_word_for(plural, kind.kind)


def is_word_for(word: str, kind: str) -> bool:
    """Whether the word is the kind in lower case, or a plural of it."""
    singular = kind.lower()
    return word in (singular, f"{singular}s", f"{singular}es", f"{singular[:-1]}ies")
