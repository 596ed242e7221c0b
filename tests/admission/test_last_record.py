"""A record that only a standby's webhook gets to see."""

from sandbox.client import path
from sandbox.waiting import wait_until
from tests.support.incidents import repair, settings


def test_a_standby_backs_up_the_revision_that_is_uninstalled_while_the_leader_is_dead(
    any_helm, guard, client, laptop, namespace
):
    any_helm.install("ngf")
    leader = guard(served=False, backup=[{"namespace": namespace}])
    leader.settle()
    guard(backup=[{"namespace": namespace}])
    leader.kill()

    any_helm.upgrade("ngf", values=settings(colour="green"))
    any_helm.uninstall("ngf")

    wait_until(lambda: "revision 2 from its backup" in laptop.run("repair", "ngf", "--dry-run").stdout)
    assert "Revision 2 is restored" in repair(laptop).stdout
    assert client.get(path("configmaps", namespace, "ngf-settings"))["data"] == {"colour": "green"}
