"""Finds the PersistentVolumes that outlive their claims."""

from guardian.collect.reader import Reader
from guardian.kube.api import Resource
from guardian.model.fields import Json, text
from guardian.model.snapshot import Unseen

_VOLUMES = Resource("v1", "PersistentVolume", "persistentvolumes", namespaced=False)


def retained_volumes(reader: Reader) -> dict[str, str]:
    """Returns the name of each volume that keeps its data, by the UID of the claim that it was bound to.

    This only adds to what is said of a loss, so no check needs it.
    """

    def digest(volume: Json) -> tuple[str, str] | None:
        retained = text(volume, "spec", "persistentVolumeReclaimPolicy") == "Retain"
        return (text(volume, "spec", "claimRef", "uid"), text(volume, "metadata", "name")) if retained else None

    found = reader.for_details().read(_VOLUMES, None, digest, whole=True)
    return {} if isinstance(found, Unseen) else dict(found)
