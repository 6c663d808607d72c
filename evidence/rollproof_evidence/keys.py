"""The signing key, and the public keys that this user trusts."""

import os
from functools import cached_property
from pathlib import Path

from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.types import PublicKeyTypes
from securesystemslib.signer import CryptoSigner, SSlibKey

from rollproof_evidence import durable, home
from rollproof_evidence.errors import RollproofError
from rollproof_evidence.home import expand_path

KEY_VARIABLE = "ROLLPROOF_KEY"
HOW_TO_TRUST = "Get the public key from its owner, then run `rollproof evidence.trust --key FILE`."
_MAX_KEY_BYTES = 1 << 16


def signing_key_path() -> Path:
    configured = os.environ.get(KEY_VARIABLE)
    return expand_path(configured) if configured else home.config_dir() / "keys" / "signing.pem"


def load_signer() -> CryptoSigner:
    """Load the key that ROLLPROOF_KEY names, or else the default key, which is created on first use."""
    path = signing_key_path()
    try:
        if os.environ.get(KEY_VARIABLE):
            pem = path.read_bytes()
        else:
            pem = durable.read_or_create(path, lambda: CryptoSigner.generate_ecdsa().private_bytes)
        return CryptoSigner(serialization.load_pem_private_key(pem, password=None))
    except (OSError, TypeError, ValueError, UnsupportedAlgorithm) as error:  # An encrypted key raises TypeError.
        raise RollproofError("BAD_KEY", f"{path}: expected an unencrypted private key in PEM form: {error}") from error


class _CachingKey(SSlibKey):
    """A key that parses its PEM once. SSlibKey parses it for every signature, which doubles the time of a check."""

    @cached_property
    def _loaded(self) -> PublicKeyTypes:
        return super()._crypto_key()

    def _crypto_key(self) -> PublicKeyTypes:
        return self._loaded


def read_public_key(path: Path) -> SSlibKey:
    try:
        with path.open("rb") as file:
            return parse_public_key(file.read(_MAX_KEY_BYTES), str(path))
    except OSError as error:
        raise RollproofError("BAD_KEY", f"{path}: {error.strerror}.") from error


def parse_public_key(pem: bytes, name: str) -> SSlibKey:
    """Parse a public key in PEM form. `name` says where the key came from, for the error message."""
    try:
        key = SSlibKey.from_crypto(serialization.load_pem_public_key(pem))
    except (ValueError, UnsupportedAlgorithm) as error:
        raise RollproofError("BAD_KEY", f"{name}: expected a public key in PEM form.") from error
    return _CachingKey(key.keyid, key.keytype, key.scheme, key.keyval)


def public_pem(key: CryptoSigner) -> bytes:
    """Return the public half of a signing key, in PEM form."""
    public = serialization.load_pem_private_key(key.private_bytes, password=None).public_key()
    return public.public_bytes(serialization.Encoding.PEM, serialization.PublicFormat.SubjectPublicKeyInfo)


def trust_key(path: Path) -> str:
    """Add the public key in a file to this user's trusted keys, and return the key's id."""
    key_id = read_public_key(path).keyid
    target = _trusted_key_path(key_id)
    target.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    durable.write(target, path.read_bytes())
    return key_id


def is_trusted(key: SSlibKey) -> bool:
    """Return whether the key is this user's own, or a key that they chose to trust."""
    return find_trusted_key(key.keyid) == key or (signing_key_path().exists() and load_signer().public_key == key)


def list_trusted_ids() -> list[str]:
    """Return the ids of this user's own key, if there is one yet, and of the keys that they trust."""
    own = [load_signer().public_key.keyid] if signing_key_path().exists() else []
    return [*own, *sorted(path.stem for path in _trusted_key_path("*").parent.glob("*.pub"))]


def find_trusted_key(key_id: str) -> SSlibKey | None:
    """Return the trusted key with this id, or None. The id may come from an unverified file."""
    if not key_id.isalnum() or len(key_id) > 64:
        return None
    path = _trusted_key_path(key_id)
    return read_public_key(path) if path.exists() else None


def _trusted_key_path(key_id: str) -> Path:
    return home.config_dir() / "keys" / "trusted" / f"{key_id}.pub"
