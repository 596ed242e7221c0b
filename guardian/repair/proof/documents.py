"""The documents that a record would have a repair write, and the live objects that they name."""

import hashlib
import json
from contextlib import suppress
from typing import NamedTuple

from guardian.core import ids
from guardian.core.drift import helm_managers
from guardian.core.fields import Json, mapping, mappings, moment, text
from guardian.core.ids import ObjectId, ReleaseId, group_of
from guardian.core.repair import Proof
from guardian.helm.document import BadManifest, BadRecord
from guardian.helm.objects import as_helm_sends, crd_files, hook_manifests, manifest_objects
from guardian.kube.api import Api, named
from guardian.kube.discovery import Discovery

REPLICAS = ("spec", "replicas")
ROLLBACK_HOOKS = ("pre-rollback", "post-rollback")


class Document(NamedTuple):
    id: ObjectId  # as `Proof.unproven` has it
    body: Json  # as Helm sends it
    in_crds: bool = False


def checksum_of(release: Json) -> str:
    """Helm's rewriting of the status leaves it as it is. The time, in nanoseconds, keeps a value from being guessed."""
    parts = [release.get(key) for key in ("name", "namespace", "version", "apply_method", "manifest")]
    parts += [hook_manifests(release, *ROLLBACK_HOOKS), text(release, "info", "last_deployed")]
    parts += crd_files(mappings(release, "chart", "files"))
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()


def documents_of(release: ReleaseId, record: Json, *, crds: bool = True) -> list[Document]:
    """An object that is listed twice has two documents, and Helm sends both."""
    if text(record, "namespace") not in ("", release.namespace):
        raise BadRecord("it is of a release in another namespace")
    found = []
    for declared, body in manifest_objects(text(record, "manifest")):
        namespace = declared.namespace or release.namespace
        obj = ObjectId(group_of(declared.api_version), declared.kind, namespace, declared.name)
        found.append(Document(obj, as_helm_sends(body, namespace, release.name, release.namespace)))
    for file in crd_files(mappings(record, "chart", "files")) if crds else ():
        with suppress(BadManifest):
            listed = (each for each in manifest_objects(file) if each.declared.kind == ids.CRD.kind)
            found += [Document(ObjectId(*ids.CRD, "", each.declared.name), each.body, True) for each in listed]
    return found


def proven_documents(release: ReleaseId, record: Json, proof: Proof) -> list[Document]:
    """A cluster-scoped object can be listed under several namespaces, so the namespace does not count here."""
    unproven = {obj._replace(namespace="") for obj in proof.unproven}
    return [each for each in documents_of(release, record) if each.id._replace(namespace="") not in unproven]


def read_live(api: Api, discovery: Discovery, document: Document) -> tuple[str, Json | None]:
    """Returns the object's path and the object, in the document's version. A list request needs no `get` right."""
    obj, version = document.id, text(document.body, "apiVersion")
    resource = discovery.resource(obj.type, version) if obj.name and discovery.serves(version, obj.kind) else None
    if resource is None:
        return "", None
    resource = resource._replace(api_version=version)
    found = list(api.items(resource, obj.namespace, fields=named(obj.name), whole=True))
    live = {"apiVersion": version, "kind": obj.kind, **found[0]} if found else None
    return resource.path(obj.namespace, obj.name), live


def helms_writes(live: Json) -> list[float]:
    helms = helm_managers(mapping(live, "metadata"))
    entries = mappings(live, "metadata", "managedFields")
    return [moment(entry, "time") or 0 for entry in entries if text(entry, "manager") in helms]
