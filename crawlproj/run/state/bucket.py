"""The objects under STATE_URL. Any failure is a `SetupError` that shows no key."""

import hashlib
import os
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit
from urllib.request import url2pathname

from scrapy.settings import BaseSettings

from crawlproj.utils.errors import SetupError
from crawlproj.utils.files import make_folder

_CHUNK = 8 * 1024 * 1024
_S3_SETTINGS = {
    "AWS_ACCESS_KEY_ID": "access_key_id",
    "AWS_SECRET_ACCESS_KEY": "secret_access_key",
    "AWS_SESSION_TOKEN": "session_token",
    "AWS_ENDPOINT_URL": "endpoint",
    "AWS_REGION_NAME": "region",
}
OnProgress = Callable[[int], None]  # It is given the bytes so far.


class Bucket:
    def __init__(self, url: str, settings: BaseSettings) -> None:
        if "@" in url or "?" in url:
            raise SetupError(
                "STATE_URL takes no keys or options. Set AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY "
                "and AWS_ENDPOINT_URL, in the environment or as settings."
            )
        self.url = url
        given = {name: settings[name] or os.environ.get(name) for name in _S3_SETTINGS}
        self._keys = [str(v) for name, v in given.items() if v and re.search("KEY|TOKEN", name)]
        try:
            from obstore import store
        except ImportError:
            raise SetupError('STATE_URL needs obstore: pip install "crawlproj[state]"') from None
        with self._explained():
            if url.startswith("file://"):
                self._store: Any = store.LocalStore(_private_folder(url), automatic_cleanup=True)
            elif url.startswith("s3://"):
                config: Any = {_S3_SETTINGS[name]: value for name, value in given.items() if value}
                self._store = store.S3Store.from_url(
                    url,
                    config=config,
                    client_options={"allow_http": True, "timeout": timedelta(minutes=5)},
                    retry_config={"max_retries": 5, "retry_timeout": timedelta(minutes=1)},
                )
            else:
                raise SetupError(f"STATE_URL takes s3://BUCKET/PREFIX or file:///FOLDER, not {url}")

    def times(self, prefix: str) -> dict[str, float]:
        """The objects under it, each with the time when it was written."""
        with self._explained():
            found = (each for batch in self._store.list(prefix) for each in batch)
            return {each["path"]: each["last_modified"].timestamp() for each in found}

    def read(self, path: str) -> bytes | None:
        with self._explained():
            try:
                return bytes(self._store.get(path).bytes())
            except FileNotFoundError:
                return None

    def create(self, path: str, data: bytes) -> bool:
        """Return False if it exists. The server decides that, in the same step."""
        from obstore.exceptions import AlreadyExistsError

        with self._explained():
            try:
                self._store.put(path, data, mode="create")
            except AlreadyExistsError:
                return self.read(path) == data  # A retry may meet the first try's.
        return True

    def delete(self, paths: list[str]) -> None:
        with self._explained():
            for path in paths:
                self._store.delete(path)

    def upload(self, source: Path, path: str, on_progress: OnProgress) -> str:
        """Return its SHA-256."""
        checksum = hashlib.sha256()

        def chunks() -> Iterator[bytes]:
            with source.open("rb") as file:
                while chunk := file.read(_CHUNK):
                    checksum.update(chunk)
                    yield chunk
                    on_progress(file.tell())

        with self._explained():
            self._store.put(path, chunks(), chunk_size=_CHUNK, max_concurrency=3)
        return checksum.hexdigest()

    def download(self, path: str, size: int, target: Path, on_progress: OnProgress) -> str:
        """Return its SHA-256. Each part is a request, so a slow line meets no timeout."""
        checksum = hashlib.sha256()
        with self._explained(), target.open("wb") as file:
            for start in range(0, size, _CHUNK):
                chunk = self._store.get_range(path, start=start, end=min(start + _CHUNK, size))
                checksum.update(chunk)
                file.write(chunk)
                on_progress(file.tell())
        return checksum.hexdigest()

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except SetupError:
            raise
        except Exception as error:
            # A server's answer may quote a key or a signature, so only its error code is shown.
            said = str(error).partition("\n\nDebug source")[0]
            code = re.search(r"<Code>(\w+)</Code>", said)
            said = " ".join(said.partition("<")[0].split()) + (f" {code[1]}" if code else "")
            for key in self._keys:
                said = said.replace(key, "***")
            raise SetupError(f"Can't use STATE_URL {self.url}: {said}") from None


def _private_folder(url: str) -> Path:
    parts = urlsplit(url)
    folder = Path(url2pathname(parts.path))
    if parts.netloc or not folder.is_dir():
        raise SetupError(f"STATE_URL {url} is no folder. Create it, or mount it.")
    if os.access(folder, os.W_OK):
        make_folder(folder / "snapshots")
    return folder
