import pytest

import harness


@pytest.fixture(params=["tcp", "launcher"])
def transport(request, monkeypatch):
    """Runs the test on each. Demanding links keeps a job that falls back from passing for one."""
    monkeypatch.setitem(harness.SETTINGS, "MODEX_TRANSPORT", request.param)
    return request.param
