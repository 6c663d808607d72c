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

KEY_VARIABLE = "ROLLPROOF_KEY"
HOW_TO_TRUST = "Get the public key from its owner, and pass it to evidence.trust."
_MAX_KEY_BYTES = 1 << 16


def signing_key_path() -> Path:
    named = os.environ.get(KEY_VARIABLE)
    return Path(named).expanduser() if named else home.config_dir() / "keys" / "signing.pem"


def signer() -> CryptoSigner:
    """The key that ROLLPROOF_KEY names, or our own, which is made on first use."""
    path = signing_key_path()
    try:
        if os.environ.get(KEY_VARIABLE):
            pem = path.read_bytes()
        else:
            pem = durable.read_or_create(path, lambda: CryptoSigner.generate_ecdsa().private_bytes)
        return CryptoSigner(serialization.load_pem_private_key(pem, password=None))
    except (OSError, TypeError, ValueError, UnsupportedAlgorithm) as error:
        raise RollproofError("BAD_KEY", f"{path}: expected an unencrypted private key in PEM form: {error}") from error


class _CachingKey(SSlibKey):
    """The library parses the PEM anew for each signature, which takes as long as checking it."""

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
    try:
        key = SSlibKey.from_crypto(serialization.load_pem_public_key(pem))
    except (ValueError, UnsupportedAlgorithm) as error:
        raise RollproofError("BAD_KEY", f"{name}: expected a public key in PEM form.") from error
    return _CachingKey(key.keyid, key.keytype, key.scheme, key.keyval)


def public_pem(key: CryptoSigner) -> bytes:
    public = serialization.load_pem_private_key(key.private_bytes, password=None).public_key()
    return public.public_bytes(serialization.Encoding.PEM, serialization.PublicFormat.SubjectPublicKeyInfo)


def trust(path: Path) -> str:
    """Trust the public key in a file from now on. Returns its id."""
    key_id = read_public_key(path).keyid
    target = _trusted_key_path(key_id)
    target.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    durable.write(target, path.read_bytes())
    return key_id


def is_trusted(key: SSlibKey) -> bool:
    """Whether the key is this user's own, or one that they chose to trust."""
    return find_trusted_key(key.keyid) == key or (signing_key_path().exists() and signer().public_key == key)


def find_trusted_key(key_id: str) -> SSlibKey | None:
    is_there = key_id.isalnum() and len(key_id) <= 64 and _trusted_key_path(key_id).exists()
    return read_public_key(_trusted_key_path(key_id)) if is_there else None


def _trusted_key_path(key_id: str) -> Path:
    return home.config_dir() / "keys" / "trusted" / f"{key_id}.pub"
