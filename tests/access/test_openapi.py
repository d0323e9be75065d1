import inspect
import re

import jsonschema
import pytest
import schemathesis

from appliance.api.app import routes
from tests.support.credentials import logged_in, new_key


@pytest.fixture
def description(home):
    return home.get("/openapi.json")


def check(description, value, part):
    schema = part["content"]["application/json"]["schema"]
    jsonschema.validate(value, schema | {"components": description["components"]})


def test_it_is_valid_openapi(description):
    schemathesis.openapi.from_dict(description).validate()
    names = [op["operationId"] for path in description["paths"].values() for op in path.values()]
    assert len(names) == len(set(names))


def test_every_route_is_there_with_the_body_that_it_decodes(description):
    managing = [
        route for router in routes() for route in router.routes if "/admin/api" in route.path
    ]
    assert len(managing) > 25
    for route in managing:
        for method in route.methods - {"OPTIONS"}:
            handler = next(h for h in route.route_handlers if method in h.http_methods)
            operation = description["paths"][route.path_format][method.lower()]
            if decoded := re.search(
                r"decode\w*\((?:request, )?([A-Z]\w+)", inspect.getsource(handler.fn)
            ):
                declared = str(operation.get("requestBody"))
                assert decoded[1] in declared, f"add body={decoded[1]} to {handler.handler_name}"


def test_real_answers_fit_their_schemas(home, description):
    new_key(home, "app")
    logged_in(home)
    home.text("tiny")
    checked = []
    for path, operations in description["paths"].items():
        answer = operations.get("get", {}).get("responses", {}).get("200", {})
        path = path.replace("/models/{name}", "/models/tiny")
        if "application/json" in answer.get("content", {}) and "{" not in path:
            check(description, home.get(path.removeprefix("/admin/api")), answer)
            checked.append(path)
    assert len(checked) > 12


def test_the_schemas_tell_right_from_wrong(home, description):
    creating = description["paths"]["/admin/api/keys"]["post"]
    check(description, body := {"name": "app", "priority": "low"}, creating["requestBody"])
    for status in ("200", "default"):
        check(
            description, home.admin.post("/keys", json=body).json(), creating["responses"][status]
        )
    for part in (creating["requestBody"], *creating["responses"].values()):
        with pytest.raises(jsonschema.ValidationError):
            check(description, {"name": 1}, part)
