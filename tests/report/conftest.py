import pytest
from report.browsing import CHROMIUM, chromium


@pytest.fixture(scope="module")  # while Playwright runs, no other test can start an event loop
def browser():
    if not CHROMIUM:
        pytest.skip("needs Chromium on PATH, such as Debian's package chromium")
    with chromium() as browser:
        yield browser
