"""What still calls the Services of a release that has gone."""

from unittest.mock import Mock

from guardian.checks.backends.read import Backends
from guardian.core import ids
from guardian.core.ids import ObjectId
from guardian.core.lifecycle import Observed, TrackedObject
from guardian.core.memory import Memory
from guardian.core.view import ApiServiceSpec, LiveObject, Unseen
from tests.support.scenario import RELEASE, view


def test_a_service_that_could_not_be_read_leaves_the_callers_unknown():
    service, caller = ObjectId(*ids.SERVICE, "edge", "ngf"), ObjectId(*ids.API_SERVICE, "", "v1.example.io")
    reader, objects = Mock(), Mock()
    listed = [(caller, LiveObject("api", spec=ApiServiceSpec(service, available=False, reason="", since=None)))]
    reader.for_details().read.return_value = listed
    reader.namespaces_to_list.return_value = []
    objects.lookup.return_value = Unseen.UNKNOWN
    memory = Memory(RELEASE, observed=Observed(objects=(TrackedObject(service, "v1", lasting=True, uid=None),)))
    backends = Backends(reader, objects, cached=False)
    backends.read([(view(), memory, {})])
    assert backends.of(RELEASE).callers is None
