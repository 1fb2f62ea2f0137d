import pytest

import harness


@pytest.fixture(params=["tcp", "launcher"])
def transport(request, monkeypatch):
    """Runs the test on each. Demanding links keeps a job that falls back from passing for one."""
    monkeypatch.setitem(harness.SETTINGS, "MODEX_TRANSPORT", request.param)
    return request.param


@pytest.fixture(autouse=True)
def others_leaks_are_no_failure(monkeypatch, request):
    suppressions = request.path.parent.with_name("lsan-suppressions")
    monkeypatch.setenv("LSAN_OPTIONS", f"suppressions={suppressions}:print_suppressions=0")
