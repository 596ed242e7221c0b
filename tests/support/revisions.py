"""Histories of a release with a database, and what DataCutOff finds in them."""

import base64
import json
from dataclasses import replace

from guardian.checks.cutoff.check import COMPARISON
from guardian.core.harm import Harms
from guardian.core.ids import ObjectId, group_of
from guardian.core.times import format_time
from guardian.helm.change import Change, Revision
from tests.support.dependencies import claim, database
from tests.support.scenario import T0


def db(name="db", replicas=1, **spec):
    return database("disk", replicas, name, **spec)


def b64(value):
    return base64.b64encode(value.encode()).decode()


def reading(name="db", key="password", variable="DB_PASSWORD"):
    return {"env": [{"name": variable, "valueFrom": {"secretKeyRef": {"name": name, "key": key}}}]}


def locate(declared):
    return ObjectId(group_of(declared.api_version), declared.kind, "edge", declared.name)


def identify(body):
    return ObjectId(group_of(body["apiVersion"]), body["kind"], "edge", body["metadata"]["name"])


def rev(*objects, values=None, rollback_to=None, status="deployed", **record):
    info = {"description": f"Rollback to {rollback_to}" if rollback_to else "Upgrade complete", "status": status}
    return {"manifest": "\n---\n".join(map(json.dumps, objects)), "config": values, "info": info, **record}


def made(name, in_revision=1, phase="Bound", **spec):
    """Returns a live claim."""
    metadata = {"name": name, "creationTimestamp": format_time(T0 + 100 * in_revision + 1)}
    return claim(name, **spec) | {"metadata": metadata, "status": {"phase": phase}}


def harms(records, *live, pruned=0, known=(), failures=()):
    """Compares as the read stage does. The newest manifest is live, and so are these objects."""
    *earlier, after = (Revision(each | {"version": n}, locate, T0 + 100 * n) for n, each in enumerate(records, 1))
    failed = {each.number: each.values for each in earlier if each.record["info"]["status"] == "failed"}
    history = [each for each in earlier[pruned:] if each.number not in failed]
    change = Change(after, history, failures=failures, failed_values=failed)
    read = {*COMPARISON.reads(change), *(obj for harm in known for obj in (harm.object, *harm.related))}
    cluster = {**after.manifest.objects, **{identify(body): body for body in live}}
    seen = {obj: body for obj, body in cluster.items() if obj in read or obj._replace(name="") in read}
    return COMPARISON.harms(replace(change, live=seen), Harms(known))


def told(results):
    return [(harm.object.name, harm.before, harm.revision) for harm in results]


DATA = made("data-db-0")
ALL_KEYS = {"envFrom": [{"secretRef": {"name": "db"}}]}
