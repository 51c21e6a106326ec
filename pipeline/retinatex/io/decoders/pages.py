"""Selection of one page, frame or band from an image stack."""

from retinatex.exceptions import BadImageError


def select_page(page: int | None, page_count: int, page_kind: str = "pages") -> int:
    """Return the index of the page to read, or raise `BadImageError` if `page` does not select one.

    `page` may be None only for a single page. `page_kind` is the plural noun for the error message.
    """
    last_index = page_count - 1
    if page is None:
        if page_count > 1:
            raise BadImageError(
                f"it is a stack of {page_count} {page_kind}; choose one with `page`, from 0 to {last_index}"
            )
        return 0
    if not 0 <= page <= last_index:
        raise BadImageError(f"it has no page {page}; `page` counts from 0, and the last is {last_index}")
    return page
