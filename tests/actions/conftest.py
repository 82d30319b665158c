import pytest


@pytest.fixture(autouse=True)
def own_home(home):
    """Also for a test that opens no workspace itself."""
