"""Opens and closes incidents in on-call services, such as PagerDuty, through Apprise."""

import hashlib
import json
from importlib import import_module

from guardian.model.ids import Cluster
from guardian.model.notice import Notice, Status
from guardian.notify.alerts import alert_labels
from guardian.notify.messages import message, message_type
from guardian.notify.services import Service, call, notify

# For each of Apprise's on-call plugins, the attribute that holds the key of an incident.
_KEY_ATTRIBUTES = {
    **dict.fromkeys(("pagerduty", "firehydrant", "goalert", "ilert", "incidentio", "opsimate", "squadcast"), "dedup"),
    **dict.fromkeys(("opsgenie", "jira"), "alias"),
    "pagertree": "thirdparty",
    "signl4": "external_id",
    "splunk": "entity_id",
}


def keeps_incidents(service: Service) -> bool:
    return _plugin(service) in _KEY_ATTRIBUTES


def update_incident(service: Service, notice: Notice, cluster: Cluster) -> None:
    """Opens the incident of a firing alert, or closes that of a resolved or withdrawn one."""
    key, attribute = _incident_key(notice, cluster), _KEY_ATTRIBUTES[_plugin(service)]
    setattr(service, attribute, key)
    if attribute == "alias" and notice.status is not Status.FIRING:
        _close_by_alias(service, key)
        return
    service.action = "new" if attribute == "alias" else "map"  # With `map`, a message of the type `success` closes.
    service.overflow_mode, service.request_rate_per_sec = "truncate", 0  # A page is one request, and does not wait.
    notify(service, *message([notice], cluster, service.body_maxlen), message_type([notice]))


def _plugin(service: Service) -> str:
    return str(type(service).__module__).rpartition(".")[2]


def _incident_key(notice: Notice, cluster: Cluster) -> str:
    """Returns a key that is the same from an alert's start to its end, and that no other cluster uses."""
    labels = json.dumps(alert_labels(notice), sort_keys=True)
    cluster_id = notice.origin.get("cluster_id", cluster.id)
    return f"helm-guardian-{cluster_id}-{hashlib.sha256(labels.encode()).hexdigest()[:32]}"


def _close_by_alias(service: Service, alias: str) -> None:
    """Apprise closes these alerts only by an id that it keeps in the process, which a restart would lose."""
    plugin = import_module(type(service).__module__)
    alerts = getattr(plugin, f"{_plugin(service).upper()}_API_LOOKUP")[service.region_name]
    request = plugin.requests.post, f"{alerts}/{alias}/close", {"source": "helm-guardian"}, {"identifierType": "alias"}
    call(service, lambda: service._fetch(*request)[0])
