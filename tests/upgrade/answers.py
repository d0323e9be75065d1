"""What a daemon tells of its home, without what depends on the machine or the moment."""

# These follow from the engine that is chosen, and from what has run since the start.
_TRANSIENT = ("engine", "context", "context_limit", "memory", "notes", "state", "speeds")


def answers(daemon):
    listing, tags = (
        daemon.http.get(path, headers=daemon.admin.headers).raise_for_status().json()
        for path in ("/v1/models", "/api/tags")
    )
    backup = daemon.get("/backup")
    return {
        "models": {name: _model(daemon, name) for name in daemon.listed()},
        "listing": listing["data"],
        # Apps fetch a model's details again when its digest changes.
        "digests": {it["name"]: it["digest"] for it in tags["models"] if it["size"]},
        "backup": {name: backup[name] for name in backup if name not in ("made", "made_by")},
        **{name: daemon.get(f"/{name}") for name in ("config", "keys", "logins", "downloads")},
    }


def _model(daemon, name):
    model = daemon.get(f"/models/{name}")
    model["settings"] = {
        setting: model["settings"][setting] for setting in model["changed_settings"]
    }
    return {field: value for field, value in model.items() if field not in _TRANSIENT}
