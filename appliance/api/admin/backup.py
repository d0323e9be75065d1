"""Taking the settings, the keys and the list of models away, and bringing them back."""

import time

from litestar import Response, get, post
from msgspec import Struct

from appliance.access.backup import Backup, check_format, make_backup, not_a_backup
from appliance.access.restore import PendingModel, restore
from appliance.api.bodies import convert
from appliance.api.errors import wants_panel_wording
from appliance.api.http_request import HttpRequest
from appliance.api.panel.wording import reword
from appliance.core.errors import InvalidRequestError


class Restored(Struct):
    """How many of each the backup held, and what the owner should know."""

    settings: int
    keys: int
    models: int
    notes: list[str]
    # Those of `models` that cannot answer yet. Their notes are among `notes` too.
    pending: list[PendingModel]


@get("/backup")
async def download_backup(request: HttpRequest) -> Response[Backup]:
    """Save the settings, the keys' hashes and the list of models."""
    services = request.services
    disposition = time.strftime('attachment; filename="rockling-%Y-%m-%d.json"')
    backup = make_backup(
        services.config.current, services.access.keys, services.library, services.downloads
    )
    return Response(backup, headers={"Content-Disposition": disposition})


@post("/restore", status_code=200, body=Backup)
async def restore_backup(request: HttpRequest) -> Restored:
    """Restore a backup, all of it or none, and download the models that are not here."""
    services, keys = request.services, request.services.access.keys
    try:
        backup = await _read(request)
        notes, pending = await restore(
            backup, services.config, keys, services.library, services.downloads, services.renderer
        )
    except InvalidRequestError as error:
        message = f"Nothing was restored. {error.message}"
        raise InvalidRequestError(message, param=error.param) from None
    await services.access.logins.end_lapsed()
    working = sum(not key.revoked for key in backup.keys)
    if wants_panel_wording(request):
        notes = list(map(reword, notes))
        for model in pending:
            model.note = reword(model.note)
    notes += [model.note for model in pending]
    return Restored(len(backup.settings), working, len(backup.models), notes, pending)


async def _read(http: HttpRequest) -> Backup:
    try:
        document = await http.document()
    except InvalidRequestError as error:
        # The remedy that follows the cause is for programmers, and the owner has picked a file.
        cause = error.message.partition(". ")[0].removesuffix(".")
        raise not_a_backup(cause) from None
    check_format(document)
    return convert(document, Backup)
