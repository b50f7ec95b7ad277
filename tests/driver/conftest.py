import pytest


@pytest.fixture
def own_cache(monkeypatch, tmp_path):
    monkeypatch.setenv("PIJIT_CACHE_DIR", str(tmp_path / "cache"))


@pytest.fixture
def default_policy(monkeypatch, own_cache):
    """As users run it: a graph that needs a profile, or more work, is not built at once."""
    from pijit.driver.policy import Policy

    start = Policy.__init__

    def patiently(self, *arguments):
        start(self, *arguments)
        self.is_eager = not self.is_tiered

    monkeypatch.setattr(Policy, "__init__", patiently)


@pytest.fixture
def captures(monkeypatch, own_cache):
    """The names of the functions that have really been captured, and not found in the cache."""
    from pijit.driver import compiler

    names, compile = [], compiler.compile

    def noting(start, *arguments):
        names.append(start.code.co_name)
        return compile(start, *arguments)

    monkeypatch.setattr(compiler, "compile", noting)
    return names
