"""The `streetrisk keys` commands."""

import sys
from typing import Annotated, Literal

import typer

from streetrisk.cli.console import JsonOption, open_context, print_json, print_result, print_table


def create_key(
    name: Annotated[str, typer.Argument(help="The person or program that will use the key.")] = "unnamed",
    role: Annotated[Literal["read", "write"], typer.Option(help="A write key can also import and delete.")] = "read",
    as_json: JsonOption = False,
) -> None:
    """Create a key and print it. Once a key exists, the service requires keys on loopback too."""
    from streetrisk.service.admin import access_keys

    with open_context() as context:
        new_key = access_keys.create_key(context, name, role)
    if as_json:
        print_json(new_key)
    else:
        print(f"Created a {role} key with id {new_key.id}. Save it now: it cannot be shown again.", file=sys.stderr)
        print(new_key.key)


def list_keys(as_json: JsonOption = False) -> None:
    """List the keys, without their secrets."""
    from streetrisk.service.admin import access_keys

    with open_context() as context:
        keys = access_keys.list_keys(context)
    if as_json:
        print_json(keys)
    else:
        rows = [
            (key.id, key.name, key.role, key.created_at.date(), key.revoked_at.date() if key.revoked_at else "")
            for key in keys
        ]
        print_table(("id", "name", "role", "created", "revoked"), rows)


def revoke_key(
    key: Annotated[str, typer.Argument(help="The key's id, name or secret.")], as_json: JsonOption = False
) -> None:
    """Revoke a key. Running services reject it within a second."""
    from streetrisk.service.admin import access_keys

    with open_context() as context:
        revoked_key = access_keys.revoke_key(context, key)
    print_result(revoked_key, f"Revoked the key {revoked_key.id} ({revoked_key.name}).", as_json=as_json)
