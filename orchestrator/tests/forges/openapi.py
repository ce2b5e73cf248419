"""Holds requests and replies to an OpenAPI 3.0 description, more strictly than it asks: no field may be unknown."""

import json

import jsonschema_rs

BLANKS = {"uri": "https://example.com/", "date-time": "2020-01-01T00:00:00Z", "email": "nobody@example.com"}


class Violation(Exception):
    pass


class Description:
    def __init__(self, path):
        with open(path, "rb") as file:
            self.document = json.load(file)
        self.compiled = {}

    def resolve(self, node):
        while "$ref" in node:
            target = self.document
            for name in node["$ref"].split("/")[1:]:
                target = target[name]
            node = target
        return node

    def plain(self, schema):
        """`schema` as JSON Schema, with no reference and no `nullable`."""
        schema = dict(self.resolve(schema))
        for key in ("items", "additionalProperties", "not"):
            if isinstance(schema.get(key), dict):
                schema[key] = self.plain(schema[key])
        for key in ("allOf", "anyOf", "oneOf"):
            if key in schema:
                schema[key] = [self.plain(part) for part in schema[key]]
        if "properties" in schema:
            schema["properties"] = {name: self.plain(part) for name, part in schema["properties"].items()}
        return {"anyOf": [{"type": "null"}, schema]} if schema.pop("nullable", False) else schema

    def check(self, what, schema, value):
        if id(schema) not in self.compiled:
            self.compiled[id(schema)] = jsonschema_rs.Draft4Validator(self.plain(schema), validate_formats=True)
        for error in self.compiled[id(schema)].iter_errors(value):
            raise Violation(f"{what} at {error.instance_path}: {error.message[:300]}")

    def complete(self, schema, value):
        """`value`, with a blank for each required field that it lacks."""
        schema = self.resolve(schema)
        if isinstance(value, list) and "items" in schema:
            return [self.complete(schema["items"], item) for item in value]
        if not isinstance(value, dict):
            return value
        if "properties" not in schema:
            choices = [self.resolve(choice) for choice in schema.get("oneOf", schema.get("anyOf", []))]
            return self.complete_as_one_of([choice for choice in choices if "properties" in choice], value)
        fields = schema["properties"]
        if unknown := value.keys() - fields.keys():
            raise Violation(f"{sorted(unknown)} is not in {schema.get('title', 'the schema')}")
        # GitHub's description requires a few fields that it does not describe.
        lacking = [name for name in schema.get("required", []) if name not in value]
        whole = {name: self.blank(fields[name]) if name in fields else None for name in lacking}
        return whole | {name: self.complete(fields[name], field) for name, field in value.items()}

    def complete_as_one_of(self, choices, value):
        """`value`, completed as the first of `choices` that has all of its fields."""
        fitting = [choice for choice in choices if value.keys() <= choice["properties"].keys()]
        return next((self.complete(choice, value) for choice in fitting or choices), value)

    def blank(self, schema):
        schema = self.resolve(schema)
        if schema.get("nullable"):
            return None
        if "enum" in schema:
            return schema["enum"][0]
        simple = {"string": BLANKS.get(schema.get("format"), ""), "integer": 0, "boolean": False, "array": []}
        return simple[schema["type"]] if schema.get("type") in simple else self.complete(schema, {})

    def request(self, method, template, values, body):
        """Checks a request whose path and query hold `values`, and returns them typed."""
        operation = self.document["paths"][template][method.lower()]
        parameters = {one["name"]: one for one in map(self.resolve, operation.get("parameters", []))}
        typed = {}
        for name, text in values.items():
            if name not in parameters:
                raise Violation(f"no parameter is called {name}")
            schema = parameters[name]["schema"]
            typed[name] = int(text) if self.resolve(schema).get("type") == "integer" and text.isdigit() else text
            self.check(name, schema, typed[name])
        expected = operation.get("requestBody")
        if body is not None and not expected:
            raise Violation("it takes no body")
        if body is not None or (expected and expected.get("required")):
            schema = expected["content"]["application/json"]["schema"]
            self.check("the request", schema, body)
            self.complete(schema, body)
        return typed

    def reply(self, method, template, status, body):
        """Completes and checks a reply. An error that the operation does not list must be a basic one."""
        listed = self.document["paths"][template][method.lower()]["responses"].get(str(status))
        if listed is None and status < 400:
            raise Violation(f"it never answers {status}")
        schema = self.resolve(listed or {}).get("content", {}).get("application/json", {}).get("schema")
        if schema is None and status < 400:
            if body is not None:
                raise Violation(f"its {status} has no body")
            return None
        schema = schema or self.document["components"]["schemas"]["basic-error"]
        body = self.complete(schema, body)
        self.check(f"the {status} reply", schema, body)
        return body
