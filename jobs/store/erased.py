"""Salted digests that recognize erased images without naming them."""

import re
import secrets
from collections.abc import Iterable
from hashlib import blake2b

import msgspec
from msgspec import Struct

from jobs.store.errors import StoreError
from jobs.store.storage import StorageBackend

_COPY_NAME = "erased.json"
_MAX_WORDS_PER_NAME = 8


class ErasedImages(Struct, frozen=True, omit_defaults=True):
    """Digests of the IDs, file URLs and content hashes of erased images. False if there are none.

    Part of the store's format.
    """

    salt: bytes | None = None
    ids: frozenset[str] = frozenset()
    urls: frozenset[str] = frozenset()
    content_hashes: frozenset[str] = frozenset()
    filters: frozenset[str] = frozenset()
    """Digests of `--where` expressions, to tell a repeated erasure from a mistyped one."""

    def __bool__(self) -> bool:
        return self.salt is not None

    def __or__(self, update: "ErasedImages") -> "ErasedImages":
        return ErasedImages(
            self.salt or update.salt,
            self.ids | update.ids,
            self.urls | update.urls,
            self.content_hashes | update.content_hashes,
            self.filters | update.filters,
        )

    def contains_id(self, image_id: str) -> bool:
        return self._contains(self.ids, _normalize_id(image_id))

    def contains_url(self, url: str) -> bool:
        return self._contains(self.urls, url)

    def contains_content(self, content_hash: str) -> bool:
        return self._contains(self.content_hashes, content_hash)

    def contains_filter(self, where: str) -> bool:
        return self._contains(self.filters, where)

    def is_mentioned_in(self, message: str) -> bool:
        """Return whether a sequence of words in `message` is an erased ID or URL."""
        words = list(re.finditer(r"\S+", message))
        for index, first_word in enumerate(words):
            for last_word in words[index : index + _MAX_WORDS_PER_NAME]:
                phrase = message[first_word.start() : last_word.end()]
                for name in {phrase, phrase.strip(".,;:'\""), phrase.strip(".,;:'\"()")}:
                    if self.contains_id(name) or self.contains_url(name):
                        return True
        return False

    def make_update(
        self,
        *,
        ids: Iterable[str] = (),
        urls: Iterable[str] = (),
        content_hashes: Iterable[str] = (),
        filters: Iterable[str] = (),
    ) -> "ErasedImages":
        """Return the digests of only the given values, to commit or to merge with `|`."""
        salt = self.salt or secrets.token_bytes(16)
        digests = (
            frozenset(_compute_digest(value, salt) for value in values)
            for values in (map(_normalize_id, ids), urls, content_hashes, filters)
        )
        return ErasedImages(salt, *digests)

    def _contains(self, digests: frozenset[str], value: str) -> bool:
        return self.salt is not None and _compute_digest(value, self.salt) in digests


def write_erased_copy(storage: StorageBackend, erased: ErasedImages) -> None:
    """Copy the digests outside the log, where they can be read cheaply and survive the loss of the log."""
    storage.replace(_COPY_NAME, msgspec.json.encode(erased))


def read_erased_copy(storage: StorageBackend) -> ErasedImages:
    """Return the digests that `write_erased_copy` wrote, which are empty if nothing was ever erased."""
    (data,) = storage.read([_COPY_NAME])
    try:
        return ErasedImages() if data is None else msgspec.json.decode(data, type=ErasedImages)
    except msgspec.DecodeError as error:
        raise StoreError(
            f"{storage.url}/{_COPY_NAME} is damaged. Restore it from a backup, or repeat an erasure."
        ) from error


def _normalize_id(image_id: str) -> str:
    # ISIC publishes one photograph under both names.
    return image_id.removesuffix("_downsampled") if image_id.startswith("ISIC_") else image_id


def _compute_digest(value: str, salt: bytes) -> str:
    return blake2b(value.encode(errors="surrogatepass"), digest_size=16, salt=salt).hexdigest()
