"""The smallest objects that the API server accepts. A string in one may be a template."""

from sandbox.client import Json, path

PASSWORD = "{{ .Values.password }}"
KEEP = {"helm.sh/resource-policy": "keep"}
RBAC = "rbac.authorization.k8s.io"
_CLUSTER_KINDS = {"Namespace", "PersistentVolume", "CustomResourceDefinition", "ClusterRole", "ClusterRoleBinding"}


def collection(obj: Json, namespace: str) -> str:
    """Returns the URL path at which the object is created."""
    plural = obj["kind"].lower().replace("policy", "policie") + "s"
    within = "" if obj["kind"] in _CLUSTER_KINDS else obj["metadata"].get("namespace", namespace)
    return path(plural, within, api_version=obj["apiVersion"])


def resource(api_version: str, kind: str, name: str, **fields: object) -> Json:
    return {"apiVersion": api_version, "kind": kind, "metadata": {"name": name}, **fields}


def with_metadata(obj: Json, **metadata: object) -> Json:
    return obj | {"metadata": obj["metadata"] | metadata}


def with_spec(obj: Json, **spec: object) -> Json:
    return obj | {"spec": obj["spec"] | spec}


def kept(obj: Json, keep: bool = True) -> Json:
    return with_metadata(obj, annotations=KEEP) if keep else obj


def hook(obj: Json, event: str, policy: str = "") -> Json:
    deletion = {"helm.sh/hook-delete-policy": policy} if policy else {}
    return with_metadata(obj, annotations={"helm.sh/hook": event, **deletion})


def config_map(name: str, value: str = "one") -> Json:
    return resource("v1", "ConfigMap", name, data={"setting": value})


def secret(name: str, value: str = PASSWORD) -> Json:
    return resource("v1", "Secret", name, stringData={"password": value})


def service(name: str, port: object = 80) -> Json:
    return resource("v1", "Service", name, spec={"ports": [{"name": "web", "port": port}]})


def pod_spec(**container: object) -> Json:
    return {"containers": [{"name": "main", "image": "app.invalid/app:1", **container}]}


def pod(name: str, **container: object) -> Json:
    return resource("v1", "Pod", name, spec=pod_spec(**container))


def deployment(name: str, labels: Json | None = None, **container: object) -> Json:
    template = {"metadata": {"labels": {"app": name, **(labels or {})}}, "spec": pod_spec(**container)}
    spec = {"replicas": 0, "selector": {"matchLabels": {"app": name}}, "template": template}
    return resource("apps/v1", "Deployment", name, spec=spec)


def stateful_set(name: str, replicas: int, size: str = "1Gi", **retention: str) -> Json:
    template = claim("data", size)
    return with_spec(
        deployment(name) | {"kind": "StatefulSet"},
        replicas=replicas,
        serviceName=name,
        podManagementPolicy="Parallel",
        volumeClaimTemplates=[{"metadata": template["metadata"], "spec": template["spec"]}],
        **({"persistentVolumeClaimRetentionPolicy": retention} if retention else {}),
    )


def job(name: str, **container: object) -> Json:
    template = {"spec": pod_spec(**container) | {"restartPolicy": "Never"}}
    return resource("batch/v1", "Job", name, spec={"template": template})


def cron_job(name: str, schedule: str = "0 3 * * *") -> Json:
    spec = {"schedule": schedule, "suspend": True, "jobTemplate": {"spec": job(name)["spec"]}}
    return resource("batch/v1", "CronJob", name, spec=spec)


def binding(kind: str, name: str, role: str, group: str) -> Json:
    subjects = [{"apiGroup": RBAC, "kind": "Group", "name": group}]
    reference = {"apiGroup": RBAC, "kind": "ClusterRole", "name": role}
    return resource(f"{RBAC}/v1", kind, name, roleRef=reference, subjects=subjects)


def namespace(name: str) -> Json:
    return resource("v1", "Namespace", name)


def claim(name: str, size: str = "1Gi") -> Json:
    spec = {"accessModes": ["ReadWriteOnce"], "storageClassName": "", "resources": {"requests": {"storage": size}}}
    return resource("v1", "PersistentVolumeClaim", name, spec=spec)


def volume(within: str, claim_name: str) -> Json:
    """A volume that only this claim can bind."""
    name = f"{within}-{claim_name}-disk"
    spec = {
        "accessModes": ["ReadWriteOnce"],
        "capacity": {"storage": "1Gi"},
        "claimRef": {"namespace": within, "name": claim_name},
        "csi": {"driver": "disks.invalid", "volumeHandle": name},
        "persistentVolumeReclaimPolicy": "Delete",
    }
    return resource("v1", "PersistentVolume", name, spec=spec)


def definition(group: str, kind: str, served: tuple[str, ...] = ("v1", "v2")) -> Json:
    """A CRD with the versions v1 and v2, whose `size` is at most 9."""
    fields = {"size": {"type": "integer", "maximum": 9}, "note": {"type": "string"}}
    schema = {"openAPIV3Schema": {"type": "object", "properties": {"spec": {"type": "object", "properties": fields}}}}
    versions = [{"name": v, "served": v in served, "storage": v == "v2", "schema": schema} for v in ("v1", "v2")]
    plural = f"{kind.lower()}s"
    spec = {"group": group, "scope": "Namespaced", "names": {"kind": kind, "plural": plural}, "versions": versions}
    return resource("apiextensions.k8s.io/v1", "CustomResourceDefinition", f"{plural}.{group}", spec=spec)


def custom(group: str, kind: str, size: int = 1, version: str = "v2") -> Json:
    return resource(f"{group}/{version}", kind, kind.lower(), spec={"size": size, "note": PASSWORD})
