"""Build the endpoint of a server at a URL, with the credentials that its settings name."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

from rollproof_evidence.errors import UnobservableError
from rollproof_playbooks import codes
from rollproof_playbooks.checks.command_runner import capture_output
from rollproof_playbooks.playbook.credentials import OAuthSettings, TokenSource
from rollproof_playbooks.playbook.servers import RuntimeSettings
from rollproof_runtime.client import Endpoint, OAuthLogin


@dataclass(frozen=True)
class CredentialReader:
    folder: Path
    """Where the commands run."""
    variables: Mapping[str, str]
    with_port: Callable[[tuple[str, ...]], tuple[str, ...]] = tuple

    def build_endpoint(self, url: str, settings: RuntimeSettings, login_folder: Path) -> Endpoint:
        """Read the credentials now. A reload may revoke them, so each connection gets a new endpoint."""
        return Endpoint(
            url=url,
            token=self._read("token", settings.token),
            headers={name: str(self._read(name, source)) for name, source in settings.headers.items()},
            oauth=self._build_login(settings.oauth, login_folder) if settings.oauth else None,
            folder=str(self.folder),
            environment=self.variables,
        )

    def _build_login(self, settings: OAuthSettings, folder: Path) -> OAuthLogin:
        return OAuthLogin(
            folder=folder,
            browser=self.with_port(settings.browser or ()),
            client_id=settings.client_id,
            client_secret=self._read("clientSecret", settings.client_secret),
            private_key=self._read("privateKey", settings.private_key),
            client_metadata_url=settings.client_metadata_url,
            issuer=settings.issuer,
            scopes=settings.scopes,
        )

    def _read(self, key: str, source: TokenSource | None) -> str | None:
        if source is None:
            return None
        if source.command:
            value = capture_output(self.with_port(source.command), self.folder, dict(self.variables))
        else:
            value = self.variables.get(str(source.env), "").strip()
        if not value:
            raise UnobservableError(codes.NO_TOKEN, f"{key}: {source.env or 'the command'} gives no value.")
        return value
