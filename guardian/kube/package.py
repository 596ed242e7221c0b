"""The parts of the `kubernetes` package that the guardian uses. Import this late, so that `--help` stays quick.

The package is never given a key, because it would write it to a file that a killed process leaves behind. Its errors
are never shown, because they can quote a whole user entry.
"""

from pathlib import Path
from typing import Any

import urllib3
from kubernetes.client import Configuration
from kubernetes.client.rest import RESTClientObject
from kubernetes.config import ConfigException
from kubernetes.config.exec_provider import ExecProvider
from kubernetes.config.incluster_config import InClusterConfigLoader
from kubernetes.config.kube_config import ConfigNode

from guardian.core.errors import GuardianError
from guardian.core.fields import Json


def pool(**settings: Any) -> urllib3.PoolManager:
    """Returns the pool for these attributes of a `Configuration`."""
    # It would read the proxy variables by Python's rules, and without a host it would bypass the proxy.
    configuration = Configuration(host="https://unused.invalid", proxy="", no_proxy="")
    for name, value in settings.items():
        setattr(configuration, name, value)
    return RESTClientObject(configuration).pool_manager


def in_cluster_host(account: Path) -> str:
    """Returns the API server's URL in a pod, whose ServiceAccount is mounted at `account`."""
    configuration = Configuration()
    try:
        InClusterConfigLoader(str(account / "token"), str(account / "ca.crt")).load_and_set(configuration)
    except ConfigException as error:  # This loader's texts are fixed.
        raise GuardianError(f"cannot read the pod's credentials at {account}: {error}") from None
    return configuration.host


def plugin_command(config: Json) -> tuple[list[str], dict[str, str]]:
    """Returns the arguments and the environment of an `exec` entry."""
    provider = ExecProvider(ConfigNode("exec", config), cwd=None)
    return provider.args, provider.env
