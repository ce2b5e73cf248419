"""Holds requests and replies to GitLab's Swagger 2.0 description.

It calls most fields of a reply strings, whatever they are, so only their names are checked.
"""

import re

import yaml
from openapi import Violation

TYPES = {"string": str, "integer": int, "number": (int, float), "boolean": bool, "array": list, "object": dict}
# Some versions of the description leave these out. The stand-in follows GitLab's manual there.
UNDESCRIBED = re.compile(r"/issues\b|/notes$|/discussions$")


class Names:
    def __init__(self, path):
        with open(path, "rb") as file:
            self.document = yaml.load(file, yaml.CBaseLoader)

    def operation(self, method, template):
        operation = self.document["paths"].get(template, {}).get(method.lower())
        if not operation and not UNDESCRIBED.search(template):
            raise Violation("the description has no such operation")
        return operation

    def resolve(self, schema):
        schema = schema.get("items", schema)
        return self.document["definitions"][schema["$ref"].split("/")[-1]] if "$ref" in schema else schema

    def request(self, method, template, values, body):
        if not (operation := self.operation(method, template)):
            return
        parameters = {one["name"]: one for one in operation.get("parameters", []) if one["in"] != "body"}
        schema = next((self.resolve(one["schema"]) for one in operation["parameters"] if one["in"] == "body"), {})
        fields = schema.get("properties", {})
        if wrong := (values.keys() - parameters.keys()) | (body.keys() - fields.keys()):
            raise Violation(f"it takes no {sorted(wrong)}")
        if lacking := set(schema.get("required", [])) - body.keys() - values.keys():
            raise Violation(f"it needs {sorted(lacking)}")
        for name, value in body.items():
            if not isinstance(value, TYPES[fields[name]["type"]]):
                raise Violation(f"{name} is no {fields[name]['type']}")
        for name, value in (values | body).items():
            if value not in (parameters | fields)[name].get("enum", [value]):
                raise Violation(f"{name} is never {value}")

    def reply(self, method, template, status, body):
        if operation := self.operation(method, template):
            if str(status) not in operation["responses"]:
                raise Violation(f"it never answers {status}")
            self.check_names(operation["responses"][str(status)].get("schema", {}), body)

    def check_names(self, schema, value):
        fields = self.resolve(schema).get("properties")
        for item in value if isinstance(value, list) else [value]:
            if fields and isinstance(item, dict):
                if unknown := item.keys() - fields.keys():
                    raise Violation(f"no reply has {sorted(unknown)}")
                for name, field in item.items():
                    self.check_names(fields[name], field)
