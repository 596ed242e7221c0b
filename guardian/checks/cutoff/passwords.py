"""Which of the values that a claim's workloads read from Secrets its data may depend on."""

import base64
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from guardian.checks.cutoff.mounts import mounts_of, pod_of
from guardian.core import ids
from guardian.core.fields import Json, mapping, mappings, text
from guardian.core.ids import ObjectId
from guardian.helm.change import Revision

_SHORTEST_RANDOM = 8
# Any change to one of these counts. Other keys also hold hosts and options, which change for good reasons.
_PASSWORD = re.compile(r"(pass(word|wd|phrase)?|pwd|key|salt|cluster.?id|encryption.?secret)s?(\.txt)?$", re.I)
# What is read afresh at each start, and what belongs to a certificate.
_STATELESS = re.compile(r"redis|valkey|session|[cx]srf|jwt|hash|tls|(key|trust)store|(private|public).?key", re.I)
# A salted hash, PEM in base64, or a path or variable that only says where the value is.
_NO_PASSWORD = re.compile(
    r"\$(2[abxy]?|[156y]|apr1|argon2\w*|scrypt|pbkdf2[\w-]*)\$|^(\{\w+\}|LS0tLS1CRUdJTi|/[a-z]+/|\$[{(_]|\{\{)"
)
_SETTING = re.compile(r"""(?<![\w.-])([\w.-]{1,80})["']?[ \t]*[=:][ \t]*["']?([^\s"',]+)""")


class Password(NamedTuple):
    secret: ObjectId
    key: str
    value: str
    is_named: bool  # as a password or a key

    def replaces(self, old: str) -> bool:
        """Whether it is another password. A random value that is drawn again keeps its length, and little else."""
        if self.is_named or self.value == old:
            return self.value != old
        is_alike = len(old) == len(self.value) >= _SHORTEST_RANDOM
        return is_alike and sum(a == b for a, b in zip(old, self.value, strict=True)) <= len(old) / 2

    def __repr__(self) -> str:
        return f"{self.secret} {self.key}"


def secret_values(secret: Json | None) -> dict[str, str]:
    values = {}
    for key, encoded in mapping(secret, "data").items():
        with suppress(ValueError, TypeError):
            values[key] = base64.b64decode(encoded).decode(errors="surrogateescape")
    return values | {key: value for key, value in mapping(secret, "stringData").items() if isinstance(value, str)}


def _secrets_read(pod: Json, containers: list[Json]) -> Iterator[tuple[str, str, str]]:
    """Yields the variable's name, the Secret's name and the key. The key is empty if the pod gets all of them."""
    for container in containers:
        for variable in mappings(container, "env"):
            if source := mapping(variable, "valueFrom", "secretKeyRef"):
                yield text(variable, "name"), text(source, "name"), text(source, "key")
        yield from (("", text(source, "secretRef", "name"), "") for source in mappings(container, "envFrom"))
    for volume in mappings(pod, "volumes"):
        for source in (mapping(each, "secret") for each in (volume, *mappings(volume, "projected", "sources"))):
            for item in mappings(source, "items") or [{}]:
                yield "", text(source, "secretName") or text(source, "name"), text(item, "key")


def passwords_of(revision: Revision, claim: ObjectId) -> dict[str, Password]:
    """Returns what the claim's users read and their data may depend on, by the name that they know each one by."""
    objects, found = revision.manifest.objects, {}
    for mount in (each for each in mounts_of(objects) if each.covers(claim) and each.workload.type in ids.WORKLOADS):
        for variable, name, only in _secrets_read(*pod_of(mount.workload, objects[mount.workload])):
            secret = ObjectId("", "Secret", claim.namespace, name)
            for key, value in secret_values(objects.get(secret)).items():
                if only not in ("", key) or "-----BEGIN" in value:
                    continue
                is_file = re.search(r"\n.|^\{\"", value)
                for setting, part in _SETTING.findall(value) if is_file else [("", value)]:
                    label = f"{variable} {key} {setting}"
                    # In a file, a bare `key` is mostly the half of a pair.
                    names = [setting.removeprefix("key")] if is_file else [variable, key]
                    is_named = any(map(_PASSWORD.search, names))
                    # A "secret" is mostly shared between processes. Harbor draws three of them at each upgrade.
                    counts = is_named or not (is_file or (variable or key).lower().endswith("secret"))
                    if counts and part and not (_STATELESS.search(label) or _NO_PASSWORD.search(part)):
                        found[label] = Password(secret, key, part, is_named)
    return found
