"""The keys that say how to authenticate to a server. docs/authentication.md is their reference."""

import re
from typing import Annotated, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, model_validator

from rollproof_playbooks.playbook.addresses import validate_http_url
from rollproof_playbooks.playbook.field_types import Argv
from rollproof_runtime.documents import Document, Text, Texts, build_error_at


class TokenSource(Document):
    env: Text | None = None
    command: Argv | None = None

    @model_validator(mode="after")
    def _require_one_source(self) -> Self:
        if bool(self.env) == bool(self.command):
            raise build_error_at((), "expected either env or command")
        return self


def validate_header_name(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9_-]+", name):
        raise ValueError("expected the name of an HTTP header, such as X-API-Key")
    return name


def _validate_document_url(url: str) -> str:
    if urlsplit(url).scheme != "https" or urlsplit(url).path in ("", "/"):
        raise ValueError("expected an https URL with a path")
    return url


Headers = dict[Annotated[Text, AfterValidator(validate_header_name)], TokenSource]


class OAuthSettings(Document):
    browser: Argv | None = None
    client_id: Text | None = None
    client_secret: TokenSource | None = None
    private_key: TokenSource | None = None
    client_metadata_url: Annotated[Text, AfterValidator(_validate_document_url)] | None = None
    issuer: Annotated[Text, AfterValidator(validate_http_url)] | None = None
    scopes: Texts = ()

    @model_validator(mode="after")
    def _check_client(self) -> Self:
        if (self.client_secret or self.private_key) and not self.client_id:
            raise build_error_at((), "a client's secret or key needs clientId")
        if self.client_secret and self.private_key:
            raise build_error_at(("privateKey",), "expected either clientSecret or privateKey")
        return self
