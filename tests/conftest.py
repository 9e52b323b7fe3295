import gc
import os
import shutil
import tempfile
import uuid
from pathlib import Path
from unittest.mock import patch

import pytest
from filelock import FileLock

from tests.support import services
from tests.support.probe import Probe
from tests.support.project import Project
from tests.support.shop import Shop
from tests.support.site import Site

BACKENDS = ["sqlite", "file", "mongodb", "mysql"]
_MEMORY, _ROOM = Path("/dev/shm"), 4 * 1024**3


def pytest_configure():
    """Scratch files go into memory if there is room. A disk's journal takes a tenth of the time."""
    has_room = os.access(_MEMORY, os.W_OK) and shutil.disk_usage(_MEMORY).free > _ROOM
    if has_room and "TMPDIR" not in os.environ:
        os.environ["TMPDIR"] = tempfile.tempdir = str(_MEMORY)
    gc.disable()


def pytest_collection_finish():
    gc.freeze()  # Or each full collection goes through all that the tests have imported.
    gc.enable()


@pytest.fixture(scope="session", autouse=True)
def outer_environment():
    """Gives the environment as it was. The tests go without the system's certificates.

    They need none, and PyMySQL would take 0.1 s to load them for each connection.
    """
    outer = dict(os.environ)
    with patch.dict(os.environ, SSL_CERT_FILE=os.devnull):
        yield outer


@pytest.fixture
def make_site():
    sites = []

    def make(*args, **kwargs):
        sites.append(Site(*args, **kwargs))
        return sites[-1]

    yield make
    for made in sites:
        made.close()


@pytest.fixture
def site(make_site):
    return make_site()


@pytest.fixture
def other_site(make_site):
    """On another host, by name."""
    return make_site("localhost")


@pytest.fixture
def make_project(tmp_path):
    projects = []

    def make(**options):
        projects.append(Project(tmp_path / f"project{len(projects)}", **options))
        return projects[-1]

    yield make
    for made in projects:
        made.close()


@pytest.fixture
def project(make_project):
    return make_project()


@pytest.fixture
def foreign(make_project):
    return make_project(foreign=True)


@pytest.fixture
def probe(foreign, site):
    return Probe(foreign, site)


@pytest.fixture
def shop(project, site):
    return Shop(project, site)


@pytest.fixture(scope="session")
def servers(tmp_path_factory, outer_environment):
    """Gives a running server of a kind. It is started again if an earlier test stopped it."""
    running = {}

    def get(kind):
        if kind not in running:
            try:
                with patch.dict(os.environ, outer_environment, clear=True):  # It may download.
                    server = kind(tmp_path_factory.mktemp(kind.program), durable=False)
            except services.NotInstalled as error:
                (pytest.fail if os.environ.get("CI") else pytest.skip)(str(error))
            if kind is services.Mysql and "PYTEST_XDIST_WORKER" in os.environ:
                _share_set_up(server, tmp_path_factory.getbasetemp().parent / "new-mysql")
            running[kind] = server
        running[kind].thaw()
        running[kind].start()
        return running[kind]

    yield get
    for server in running.values():
        server.stop(kill=True)


def _share_set_up(server, copy):
    """MySQL takes seconds to make its data folder, so one process does it for all."""
    with FileLock(copy.with_suffix(".lock")):
        if copy.exists():
            shutil.copytree(copy, server.folder, dirs_exist_ok=True)
        else:
            server.command()  # Which makes it.
            shutil.copytree(server.folder, copy.with_suffix(".part"))
            copy.with_suffix(".part").rename(copy)


@pytest.fixture
def mongo(servers):
    return servers(services.Mongo)


@pytest.fixture
def mysql(servers):
    return servers(services.Mysql)


@pytest.fixture
def s3(servers):
    return servers(services.S3)


@pytest.fixture
def redis(servers):
    from redis import Redis

    server = servers(services.Redis)
    with Redis.from_url(server.url()) as server.client:
        server.client.flushall()
        yield server


@pytest.fixture
def new_url(request, tmp_path):
    """Gives the URL of a new, empty cache or database on a backend."""

    def make(backend):
        name = f"test_{uuid.uuid4().hex}"
        if backend in ("mongodb", "mysql"):
            return request.getfixturevalue(backend.removesuffix("db")).url(name)
        return "memory://" if backend == "memory" else f"{backend}:///{tmp_path / name}"

    return make


@pytest.fixture(params=BACKENDS)
def cache_url(request, new_url):
    return new_url(request.param)
