"""The entries of a directory on an HTTP server, from its index page.

fsspec's own listing omits a subdirectory whose page fails, and does not unescape or resolve links.
"""

import re
from html.parser import HTMLParser
from urllib.parse import quote, unquote, urljoin, urlsplit

from retinatex._core.text import redact_url
from retinatex.exceptions import InputError
from retinatex.io.formats import ZARR_MARKERS
from retinatex.io.paths import get_filesystem, is_io_error

# A name with such a suffix is taken for a file without a request.
_FILE_SUFFIX = re.compile(r"\.(?!zarr$)[A-Za-z][A-Za-z0-9]{0,4}$|^\.")


class _LinkParser(HTMLParser):
    """Collects the unescaped targets of a page's links."""

    def __init__(self) -> None:
        super().__init__()
        self.links: list[str] = []

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        if tag == "a":
            self.links += [value for name, value in attrs if name == "href" and value]


def read_index_page(root: str, directory: str) -> tuple[list[str], list[str]]:
    """Return the names of the subdirectories and of the files in `directory` ("" or ending in "/") of `root`.

    Raises `InputError` if a subdirectory cannot be listed, because a partial listing would drop a class.
    """
    url = f"{root}/{quote(directory)}"
    try:
        return _list_entries(url)
    except Exception as error:
        if not is_io_error(error) or (not directory and isinstance(error, FileNotFoundError)):
            raise
        reason = "not found" if isinstance(error, FileNotFoundError) else str(error) or type(error).__name__
        message = f"Cannot list {url} ({reason}), so the dataset would be incomplete; try again."
        raise InputError(redact_url(message)) from None


def _list_entries(url: str) -> tuple[list[str], list[str]]:
    filesystem, _ = get_filesystem(url)
    page = filesystem.cat_file(url).decode(errors="replace")
    names = _parse_names(page, url)
    # The index page of an empty directory is blank, or has the directory's name as its title.
    if not names and page.strip() and unquote(url.split("/")[-2]) not in unquote(page):
        raise InputError(
            f"Cannot list {redact_url(url)}: the server's page is not a directory index. "
            "Give a manifest or an archive instead."
        )
    subdirectories = {name[:-1] for name in names if name.endswith("/")}
    files = {name for name in names if not name.endswith("/")} - subdirectories
    if files.isdisjoint(ZARR_MARKERS):
        # Some servers link to a directory without a trailing slash.
        for name in sorted(name for name in files if not _FILE_SUFFIX.search(name)):
            if filesystem.info(url + quote(name)).get("mimetype") == "text/html":
                files.remove(name)
                subdirectories.add(name)
    return sorted(subdirectories), sorted(files)


def _parse_names(page: str, url: str) -> set[str]:
    """Return the names that `page` links to directly below `url`. A directory's name keeps its "/"."""
    parser = _LinkParser()
    parser.feed(page)
    parser.close()
    base = urlsplit(url)
    prefix = unquote(base.path)
    names = set()
    for link in parser.links:
        try:
            target = urlsplit(urljoin(url, link))
        except ValueError:  # a malformed link to another host
            continue
        path = unquote(target.path)
        if target.hostname == base.hostname and path.startswith(prefix):
            name = path.removeprefix(prefix)
            if name.rstrip("/") not in ("", ".", "..") and "/" not in name[:-1]:
                names.add(name)
    return names
