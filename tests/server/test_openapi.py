"""The description of the API is whole and true."""

import pytest

from tests.server.servers import Reviewer, sheet


@pytest.fixture
def api(server):
    return server.get("/openapi.json").json()


def operations(api):
    return [(method, path, each) for path, by_method in api["paths"].items() for method, each in by_method.items()]


def undescribed(api, schema, value, path):
    """The fields that a value has and its schema lacks, or the other way round."""
    for part in [schema, *schema.get("anyOf", [])]:
        if "$ref" in part:
            schema = api["components"]["schemas"][part["$ref"].split("/")[-1]]
    if isinstance(value, list) and "items" in schema:
        return [fault for item in value for fault in undescribed(api, schema["items"], item, path)]
    if not isinstance(value, dict) or "properties" not in schema:
        return []
    fields = schema["properties"]
    faults = [f"{path}.{name}" for name in (value.keys() - fields.keys()) | ({*schema.get("required", [])} - {*value})]
    for name in value.keys() & fields.keys():
        faults += undescribed(api, fields[name], value[name], f"{path}.{name}")
    return faults


def test_every_field_has_a_meaning_and_every_private_route_names_the_token(api):
    fields = {
        (name, field): about
        for name, schema in api["components"]["schemas"].items()
        for field, about in schema["properties"].items()
    }
    fields |= {(path, each["name"]): each for _, path, route in operations(api) for each in route.get("parameters", [])}
    assert [key for key, about in fields.items() if not about.get("description")] == []
    assert [path for _, path, route in operations(api) if route["security"] != [{"token": []}]] == ["/health"]
    assert api["components"]["securitySchemes"]["token"]["scheme"] == "bearer"


def test_replies_have_the_fields_that_are_described(server, api):
    content, _ = sheet(20)
    job = server.bring(content)["id"]
    reviewer = Reviewer(server, job)
    replies = {
        ("post", "/v1/jobs/{job}/confirm"): reviewer.act("confirm", labels=["c0"]),
        ("post", "/v1/previews"): server.call("POST", "previews?name=a.csv", content=content),
        ("post", "/v1/predict"): server.call("POST", "predict", json={"texts": ["w1"], "top_k": 1, "threshold": 0.5}),
    }
    for method, path, route in operations(api):
        if method == "get" and "application/json" in route["responses"]["200"].get("content", {}):
            replies[method, path] = server.get(path.format(job=job)).json()
    assert len(replies) > 10
    for (method, path), reply in replies.items():
        schema = api["paths"][path][method]["responses"]["200"]["content"]["application/json"]["schema"]
        assert ("$ref" in schema, undescribed(api, schema, reply, path)) == (True, [])
