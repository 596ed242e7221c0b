"""Adds to a restore what its pods need and its manifest does not list, or says what must make that again."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress

from guardian.health.templates import TEMPLATE_PATHS, pod_template
from guardian.kube.api import CONFIG_MAPS, SECRETS
from guardian.kube.errors import Forbidden
from guardian.model import ids
from guardian.model.checks import Check
from guardian.model.dependencies import Need
from guardian.model.fields import Json, text
from guardian.model.ids import Kind, ObjectId
from guardian.model.snapshot import is_gone
from guardian.model.specs import PodTemplate
from guardian.model.text import some
from guardian.repair.create import Creator
from guardian.repair.inventory import Inventory, Origin
from guardian.repair.withheld import CLAIMS

RESOURCES = {resource.kind: resource for resource in (SECRETS, CONFIG_MAPS, Creator.ACCOUNTS, CLAIMS)}
# The kinds from which a controller makes a Secret, and the paths of that Secret's name. The first that is set counts.
_SECRET_SOURCES: dict[Kind, list[tuple[str, ...]]] = {
    Kind("cert-manager.io", "Certificate"): [("spec", "secretName")],
    Kind("external-secrets.io", "ExternalSecret"): [("spec", "target", "name"), ("metadata", "name")],
    Kind("bitnami.com", "SealedSecret"): [("metadata", "name")],
    ids.SERVICE: [("metadata", "annotations", "service.beta.openshift.io/serving-cert-secret-name")],
}


def add_dependencies(inventory: Inventory) -> None:
    context, templates = inventory.context, dict(pod_templates(inventory))
    note = context.memory.backup
    gone = _gone(inventory, templates)
    backup = context.backup() if gone and note and note.dependencies else None
    copies = {copy.id: copy.body for copy in backup.dependencies} if backup else {}
    sources = _secret_sources(inventory)
    for obj, users in gone.items():
        needed = f"the pods of {some(users)} need it"
        if obj in copies:
            inventory.add(obj, copies[obj], Origin.BACKUP)
        elif obj in sources:
            inventory.leave_out(obj, f"{needed}, and a controller must make it again from {sources[obj]}", needed=False)
        elif obj.type == ids.CLAIM:
            inventory.leave_out(obj, f"{needed}, and no backup holds a claim; create it again with its data")
        else:
            maker = inventory.remedies.for_dependency(obj)
            inventory.leave_out(obj, f"{needed}, and neither the manifest nor a backup has it; {maker}")
    blocking = inventory.left.keys() - sources.keys()
    inventory.stalled.update(user for user, each in templates.items() if blocking & {user, *each.required})
    _name_the_rest(inventory)


def pod_templates(inventory: Inventory) -> Iterator[tuple[ObjectId, PodTemplate]]:
    for obj, body in inventory.manifest.items():
        if obj.type in TEMPLATE_PATHS and (template := pod_template(obj.type, body, obj.namespace)):
            yield obj, template


def _gone(inventory: Inventory, templates: dict[ObjectId, PodTemplate]) -> dict[ObjectId, list[ObjectId]]:
    """Returns each missing dependency with its users: those that are to be created, and those that were seen."""
    memory = inventory.context.memory
    users: dict[ObjectId, list[ObjectId]] = defaultdict(list)
    for user in sorted(templates.keys() & inventory.missing.keys()):
        for obj in templates[user].required:
            users[obj].append(user)
    for seen in memory.dependencies.seen:
        wanted = seen.user in inventory.missing or inventory.is_asked_for(seen.id)
        if seen.need is Need.REFERENCED and seen.user and wanted and seen.id not in users:
            users[seen.id].append(seen.user)
    # Accepting a removal clears what was seen, and the backup still holds the pull secrets.
    for copied in memory.backup.dependencies if memory.backup and inventory.source.record_steps else ():
        for user in (user for user, template in templates.items() if copied.id in template.pull_secrets):
            users.setdefault(copied.id, [user])
    gone = {}
    for obj in sorted(users.keys() - inventory.manifest.keys()):
        with suppress(Forbidden):  # An object that may not be read is not known to be gone.
            if inventory.lacks(RESOURCES[obj.kind], obj):
                gone[obj] = users[obj]
    return gone


def _secret_sources(inventory: Inventory) -> dict[ObjectId, ObjectId]:
    def secret(obj: ObjectId, body: Json) -> ObjectId:
        names = (text(body, *path) for path in _SECRET_SOURCES[obj.type])
        return ObjectId("", SECRETS.kind, obj.namespace, next(filter(None, names), ""))

    serves = inventory.context.discovery.serves
    return {
        secret(obj, body): obj
        for obj, body in inventory.manifest.items()
        if obj.type in _SECRET_SOURCES and serves(text(body, "apiVersion"), obj.kind)
    }


def _name_the_rest(inventory: Inventory) -> None:
    """Names the workloads that operators had made, and any other dependency that has a finding."""
    memory, view = inventory.context.memory, inventory.context.view
    for seen in memory.dependencies.seen:
        lost = seen.user in inventory.missing or is_gone(view.lookup(seen.id))
        if seen.need is Need.OPERATOR_MADE and lost and inventory.is_asked_for(seen.id):
            why = f"the operator of {seen.user} must make it again, so check that it is running"
            inventory.leave_out(seen.id, why, needed=seen.user not in inventory.missing)
    for finding in memory.all_findings:
        obj = finding.object if finding.check is Check.DEPENDENCY_MISSING else None
        if obj and obj not in inventory.missing and inventory.is_asked_for(obj):
            inventory.left.setdefault(obj, "the record has no copy of it that can be used; create it again yourself")
