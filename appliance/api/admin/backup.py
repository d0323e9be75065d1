"""Taking the settings, the keys and the list of models away, and bringing them back."""

import time

from litestar import Response, get, post
from msgspec import Struct

from appliance.access.backup import Backup, check_format, make_backup
from appliance.access.restore import restore
from appliance.api.bodies import convert
from appliance.api.call import Call


class Restored(Struct):
    """How many of each the backup held, and what the owner should know."""

    settings: int
    keys: int
    models: int
    notes: list[str]


@get("/backup")
async def download_backup(request: Call) -> Response[Backup]:
    """Save the settings, the keys' hashes and the list of models."""
    parts = request.parts
    disposition = time.strftime('attachment; filename="rockling-%Y-%m-%d.json"')
    backup = make_backup(parts.config.current, parts.access.keys, parts.library)
    return Response(backup, headers={"Content-Disposition": disposition})


@post("/restore", status_code=200, body=Backup)
async def restore_backup(request: Call) -> Restored:
    """Restore a backup, all of it or none, and download the models that are not here."""
    parts, document = request.parts, await request.document()
    check_format(document)
    backup = convert(document, Backup)
    notes = await restore(backup, parts.config, parts.access.keys, parts.library, parts.downloads)
    keys = sum(not key.revoked for key in backup.keys)
    return Restored(len(backup.settings), keys, len(backup.models), notes)


ROUTES = [download_backup, restore_backup]
