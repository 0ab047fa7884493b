import pytest


@pytest.fixture(scope="session", autouse=True)
def own_cache_directory(tmp_path_factory):
    """The tests neither read nor fill the user's cache."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TENSORKILN_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        yield
