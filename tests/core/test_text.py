import pytest

from retinatex._core.text import redact_url


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("at https://me:p@ss@host/a.zip?token=1 now", "at https://host/a.zip now"),
        ("s3://KEY:se/cret@bucket/a", "s3://bucket/a"),
        ("zip://a::https://me:secret@host/a.zip", "zip://a::https://host/a.zip"),
        ("http://host:8000/a@2x.png", "http://host:8000/a@2x.png"),
        ("http://[::1]:80/a@2x.png", "http://[::1]:80/a@2x.png"),
    ],
)
def test_redact_url_removes_only_the_credentials_and_the_query(text, expected):
    assert redact_url(text) == expected
