import pytest


@pytest.fixture
def mail(provider):
    def mail(to: str) -> str:
        """Send mail."""
        return provider.do(to)

    return mail
