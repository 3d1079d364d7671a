import pytest

from jobs.io.urls import parse_credentials, quote_credentials, redact_secrets, sanitize_location


@pytest.mark.parametrize(
    ("location", "expected"),
    [
        ("s3://KEY:se/cr+et@bucket/a", "s3://bucket/a"),
        ("s3://key:ab@SECRET@bucket/x", "s3://bucket/x"),
        ("s3://key:ab@SE/CRET@bucket/me@home", "s3://bucket/me@home"),
        ("s3://key:123/SECRET@bucket", "s3://bucket"),
        ("s3://bucket/me@home/*.jp?", "s3://bucket/me@home/*.jp?"),
        ("https://me:secret@example.org:8443/a.zip?X-Amz-Signature=secret", "https://example.org:8443/a.zip"),
        ("https://me:se/c#r?e@t@example.org/a.zip", "https://example.org/a.zip"),
        ("https://me@mail.org:se/cret@[::1]:80/a.zip", "https://[::1]:80/a.zip"),
        ("https://example.org:8443/a@2x.png", "https://example.org:8443/a@2x.png"),
        ("https://[::1]:8443/a@2x.png", "https://[::1]:8443/a@2x.png"),
        ("https://token@example.org/a.zip", "https://example.org/a.zip"),
        ("sftp://me:se/cret@host/images", "sftp://host/images"),
        ("isic:query=a:b&collections=1", "isic:query=a:b&collections=1"),
    ],
)
def test_secrets_are_removed_from_location_and_message(location, expected):
    assert sanitize_location(location) == expected
    assert redact_secrets(f"url='{location}' failed") == f"url='{expected}' failed"


def test_redact_secrets_handles_punctuation_after_url():
    assert redact_secrets("s3://k:se/cret@bucket: denied (http://u:a/b@host)") == (
        "s3://bucket: denied (http://host)"
    )


@pytest.mark.parametrize("secret", ["ab/CD", "ab@CD", "a b", "a#b?c"])
@pytest.mark.parametrize("scheme", ["s3", "https"])
def test_credentials_survive_quoting(scheme, secret):
    location = f"{scheme}://key:{secret}@host/x"
    assert parse_credentials(location) == parse_credentials(quote_credentials(location)) == ("key", secret)
    assert not set(quote_credentials(location).partition("key:")[2].removesuffix("@host/x")) & set("/@#? ")
