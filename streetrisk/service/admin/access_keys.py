"""Creation, listing and revocation of access keys."""

import hashlib
import secrets
from datetime import UTC, datetime
from typing import Literal

from pydantic import BaseModel

from streetrisk.errors import NotFoundError
from streetrisk.logs import KEY_PREFIX
from streetrisk.service.context import Context
from streetrisk.service.validation import sanitise_file_name
from streetrisk.store.queries import access_keys as key_queries

KeyRole = Literal["read", "write"]


class KeyInfo(BaseModel):
    id: str
    name: str
    role: KeyRole
    created_at: datetime
    revoked_at: datetime | None = None


class NewKey(KeyInfo):
    key: str


def create_key(context: Context, name: str, role: KeyRole) -> NewKey:
    """Create a key. Only its digest is stored, so the secret cannot be read again."""
    info = KeyInfo(id=secrets.token_hex(4), name=sanitise_file_name(name), role=role, created_at=datetime.now(UTC))
    key = f"{KEY_PREFIX}{info.id}_{secrets.token_hex(20)}"
    with context.database.transaction() as connection:
        key_queries.insert_key(connection, info.model_dump() | {"digest": hash_key(key)})
    return NewKey(**dict(info), key=key)


def list_keys(context: Context) -> list[KeyInfo]:
    """Return all keys, including revoked ones, oldest first."""
    with context.database.connect_autocommit() as connection:
        return [KeyInfo(**row) for row in key_queries.list_keys(connection)]


def load_valid_keys(context: Context) -> dict[str, KeyInfo]:
    """Return the keys that are not revoked, by digest."""
    with context.database.connect_autocommit() as connection:
        return {row["digest"]: KeyInfo(**row) for row in key_queries.list_keys(connection) if not row["revoked_at"]}


def revoke_key(context: Context, identifier: str) -> KeyInfo:
    """Revoke the one valid key whose id, name or secret is `identifier`."""
    valid_keys = load_valid_keys(context)
    matches = [
        info
        for digest, info in valid_keys.items()
        if identifier in (info.id, info.name) or hash_key(identifier) == digest
    ]
    if len(matches) != 1:
        # `identifier` may be a secret, so the message does not repeat it.
        choices = ", ".join(f"{info.id} ({info.name})" for info in valid_keys.values()) or "none"
        raise NotFoundError(f"The identifier matches {len(matches)} valid keys, not 1. Valid key ids: {choices}.")
    revoked_at = datetime.now(UTC)
    with context.database.transaction() as connection:
        key_queries.revoke_key(connection, matches[0].id, revoked_at)
    return matches[0].model_copy(update={"revoked_at": revoked_at})


def hash_key(key: str) -> str:
    """Return the SHA-256 digest of `key`. A key has 160 random bits, so a slow or salted hash would add nothing."""
    return hashlib.sha256(key.encode(errors="replace")).hexdigest()
