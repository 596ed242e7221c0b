"""Which of the values that a claim's workloads read from Secrets its data may depend on."""

import re
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from guardian.checks.cutoff.mounts import mounts_of, pod_of
from guardian.checks.cutoff.secrets import recorded, secret_values
from guardian.core import ids
from guardian.core.fields import Json, mapping, mappings, text
from guardian.core.ids import ObjectId
from guardian.helm.change import Revision

_SHORTEST_RANDOM = 8
# Any change to one of these counts. Other keys also hold hosts and options, which change for good reasons.
_PASSWORD = re.compile(r"(pass(word|wd|phrase)?|pwd|key(.?base)?|salt|pepper|cluster.?id)s?(\.txt)?$", re.I)
# A "secret" is mostly shared between processes, and Harbor draws three at each upgrade. But these encrypt stored data:
# Twenty's APP_SECRET, Graylog's password_secret, Mastodon's OTP_SECRET, Node-RED's credentialSecret and their like.
_DATA_SECRET = re.compile(
    r"(app(lication)?|crypt(ion|o)?|master|password|otp|credentials?|vaults?|payload).?secret(\.txt)?$"
    r"|secrets.?(system|cipher)$",
    re.I,
)
# What is read afresh at each start, and what belongs to a certificate.
_STATELESS = re.compile(
    r"redis|valkey|session|secrets.?cookie|[cx]srf|jwt|hash|checksum|tls|(key|trust)store|(private|public).?key", re.I
)
# A salted hash, PEM in base64, or a path or variable that only says where the value is.
_NO_PASSWORD = re.compile(
    r"\$(2[abxy]?|[156y]|apr1|argon2\w*|scrypt|pbkdf2[\w-]*)\$|^(\{\w+\}|LS0tLS1CRUdJTi|/[a-z]+/|\$[{(_]|\{\{)"
)
# What a chart gives to an option that is only named like a password, such as ALLOW_EMPTY_PASSWORD or max_keys.
_OPTION = re.compile(r"true|false|yes|no|on|off|\d{1,5}", re.I)
_SETTING = re.compile(r"""(?<![\w.-])([\w.-]{1,80})["']?[ \t]*[=:][ \t]*["']?([^\s"',]+)""")

# What a password is followed by from one revision to the next: its variable, its path, or its Secret and key.
# The second part is its name within a file of settings.
Label = tuple[str | tuple[str, str], str]


class Password(NamedTuple):
    secret: ObjectId
    key: str
    value: str
    is_named: bool  # as a password or a key

    def replaces(self, old: str) -> bool:
        """Whether it is another password. A random value that is drawn again keeps its length, and little else."""
        if self.is_named:
            return self.value != old and not _OPTION.fullmatch(self.value)
        is_alike = len(old) == len(self.value) >= _SHORTEST_RANDOM
        return is_alike and sum(a == b for a, b in zip(old, self.value, strict=True)) <= len(old) / 2

    def __repr__(self) -> str:
        return f"{self.secret} {self.key}"


class _Reference(NamedTuple):
    """A pod's use of one key of a Secret, or of all its keys."""

    secret: str
    key: str  # empty for all
    place: str  # the variable or path that gets the value; for all keys, what is put before each


def _references(pod: Json, containers: list[Json]) -> Iterator[_Reference]:
    for container in containers:
        for variable in mappings(container, "env"):
            if source := mapping(variable, "valueFrom", "secretKeyRef"):
                yield _Reference(text(source, "name"), text(source, "key"), text(variable, "name"))
        for source in mappings(container, "envFrom"):
            yield _Reference(text(source, "secretRef", "name"), "", text(source, "prefix"))
    uses = [use for container in containers for use in mappings(container, "volumeMounts")]
    for volume in mappings(pod, "volumes"):
        for use in (use for use in uses if text(use, "name") == text(volume, "name")):
            yield from _files(volume, text(use, "mountPath").rstrip("/"), text(use, "subPath"))


def _files(volume: Json, mount_path: str, sub_path: str) -> Iterator[_Reference]:
    for source in (mapping(each, "secret") for each in (volume, *mappings(volume, "projected", "sources"))):
        name = text(source, "secretName") or text(source, "name")
        paths = [(text(item, "key"), text(item, "path")) for item in mappings(source, "items")]
        for key, path in paths or [(sub_path, sub_path)]:
            if not sub_path:
                yield _Reference(name, key, f"{mount_path}/{path}")
            elif f"{path}/".startswith(f"{sub_path}/"):
                yield _Reference(name, key, mount_path + path.removeprefix(sub_path))


def _passwords_in(value: str, key: str, known_as: str) -> Iterator[tuple[str, str, bool]]:
    """Yields the setting's name if the value is a file of settings, the password, and whether it is named as one."""
    if "-----BEGIN" in value:
        return
    is_file = re.search(r"\n.|^\{\"", value)
    for setting, part in _SETTING.findall(value) if is_file else [("", value)]:
        if is_file:
            # Here a bare `key` is mostly the half of a pair, and a `passwordSecret` may be the name of a Secret.
            is_named = bool(_PASSWORD.search(setting.removeprefix("key")))
            counts = is_named or bool(_DATA_SECRET.search(setting))
        else:
            is_named = any(_PASSWORD.search(name) or _DATA_SECRET.search(name) for name in (known_as, key))
            counts = is_named or not known_as.lower().endswith("secret")
        if counts and part and not (_STATELESS.search(f"{known_as} {key} {setting}") or _NO_PASSWORD.search(part)):
            yield setting, part, is_named


def passwords_of(revision: Revision, claim: ObjectId) -> dict[Label, Password]:
    """Returns what the claim's users read from Secrets and their data may depend on, each under two labels."""
    objects, secrets = revision.manifest.objects, recorded(revision)
    users = (each.workload for each in mounts_of(objects) if each.covers(claim) and each.workload.type in ids.WORKLOADS)
    found: dict[Label, list[Password]] = defaultdict(list)
    for reference in (each for user in users for each in _references(*pod_of(user, objects[user]))):
        secret = ObjectId("", "Secret", claim.namespace, reference.secret)
        for key, value in secret_values(secrets.get(secret)).items():
            if reference.key in ("", key):
                place = reference.place if reference.key else reference.place + key
                for setting, part, is_named in _passwords_in(value, key, key if "/" in place else place):
                    for label in ((place, setting), ((secret.name, key), setting)):
                        found[label].append(Password(secret, key, part, is_named))
    # Two containers, or two sections of a file, may use one name for different passwords. Then it identifies neither.
    return {label: each[-1] for label, each in found.items() if len({one.value for one in each}) == 1}
