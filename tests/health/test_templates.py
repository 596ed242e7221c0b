"""What a pod template requires."""

import pytest

from guardian.core import ids
from guardian.core.ids import Kind, ObjectId, defines
from guardian.health.specs import pod_template

MOUNT = {"volumeMounts": [{"name": "v"}]}


def required(pod, container=MOUNT):
    template = pod_template(ids.POD, {"spec": {"containers": [container], **pod}}, "edge")
    return [f"{obj.kind} {obj.name}" for obj in template.required]


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ({"secret": {"secretName": "a"}}, ["Secret a"]),
        ({"secret": {"secretName": "a", "optional": True}}, []),
        ({"configMap": {"name": "a"}}, ["ConfigMap a"]),
        ({"configMap": {"name": "kube-root-ca.crt"}}, []),
        ({"persistentVolumeClaim": {"claimName": "a"}}, ["PersistentVolumeClaim a"]),
        (
            {"projected": {"sources": [{"secret": {"name": "a"}}, {"configMap": {"name": "b"}}]}},
            ["Secret a", "ConfigMap b"],
        ),
        ({"projected": {"sources": [{"secret": {"name": "a", "optional": True}}]}}, []),
        ({"csi": {"driver": "d", "nodePublishSecretRef": {"name": "a"}}}, ["Secret a"]),
        ({"csi": {"driver": "d"}}, []),
        ({"azureFile": {"secretName": "a"}}, ["Secret a"]),
        ({"rbd": {"secretRef": {"name": "a"}}}, ["Secret a"]),
        ({"secret": "of the wrong type"}, []),
    ],
)
def test_a_mounted_volume(source, expected):
    assert required({"volumes": [{"name": "v", **source}]}) == expected


def test_a_volume_that_nothing_mounts_is_required_only_if_it_is_a_claim():
    volumes = [{"name": "v", "secret": {"secretName": "a"}}, {"name": "w", "persistentVolumeClaim": {"claimName": "b"}}]
    assert required({"volumes": volumes}, {}) == ["PersistentVolumeClaim b"]


def test_init_containers_and_the_old_name_of_the_account_count():
    init = {"env": [{"valueFrom": {"configMapKeyRef": {"name": "a"}}}], "envFrom": [{"configMapRef": {"name": "b"}}]}
    assert required({"initContainers": [init], "serviceAccount": "c"}) == [
        "ServiceAccount c",
        "ConfigMap a",
        "ConfigMap b",
    ]
    assert required({"serviceAccountName": "default"}) == []


@pytest.mark.parametrize(
    ("kind", "status", "in_use"),
    [
        (ids.DEPLOYMENT, {"replicas": 1, "updatedReplicas": 1, "readyReplicas": 1}, True),
        (ids.DEPLOYMENT, {"replicas": 2, "updatedReplicas": 1, "readyReplicas": 1}, False),
        (ids.DEPLOYMENT, {"replicas": 1, "updatedReplicas": 1, "readyReplicas": 1, "observedGeneration": 1}, False),
        (ids.STATEFUL_SET, {"replicas": 3, "readyReplicas": 3}, False),
        (ids.DAEMON_SET, {"currentNumberScheduled": 2, "updatedNumberScheduled": 2, "numberReady": 1}, True),
        (ids.DAEMON_SET, {"currentNumberScheduled": 2, "updatedNumberScheduled": 1, "numberReady": 1}, False),
        (ids.REPLICA_SET, {"replicas": 1, "readyReplicas": 1}, False),
    ],
)
def test_only_ready_pods_of_todays_template_prove_its_references(kind, status, in_use):
    spec = {"template": {"spec": {"containers": [{}]}}}
    obj = {"metadata": {"generation": 2}, "spec": spec, "status": {"observedGeneration": 2} | status}
    assert pod_template(kind, obj, "edge").in_use is in_use


@pytest.mark.parametrize(
    ("crd", "kind", "expected"),
    [
        ("gateways.x.io", "Gateway", True),
        ("policies.x.io", "Policy", True),
        ("gatewayclasses.x.io", "Gateway", False),
        ("gateways.y.io", "Gateway", False),
    ],
)
def test_a_crd_is_told_by_its_name(crd, kind, expected):
    assert defines(ObjectId(*ids.CRD, "", crd), Kind("x.io", kind)) is expected


def test_a_claim_template_replaces_the_volume_of_the_same_name():
    """Elastic's operator writes such a placeholder into each StatefulSet."""
    volumes = [{"name": "v", "persistentVolumeClaim": {"claimName": "claim-name-placeholder"}}]
    spec = {
        "template": {"spec": {"containers": [MOUNT], "volumes": volumes}},
        "volumeClaimTemplates": [{"metadata": {"name": "v"}}],
    }
    assert pod_template(ids.STATEFUL_SET, {"metadata": {"name": "es"}, "spec": spec}, "edge").required == ()
