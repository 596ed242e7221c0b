import pytest

from tests.unit.rig import Rig
from tests.unit.scenario import RELEASE, view


@pytest.fixture
def rig():
    """A replica that has seen one healthy release, and has saved that."""
    rig = Rig()
    rig.see(RELEASE, view("deployed"))
    rig.save()
    return rig
