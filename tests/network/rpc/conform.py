"""Holds real calls against an OpenRPC document. Usage: conform.py DOCUMENT CALLS"""

import json
import sys
from pathlib import Path
from typing import Any

from jsonschema import Draft7Validator  # type: ignore[import-untyped,unused-ignore]


def closed(schema: dict[str, Any]) -> dict[str, Any]:
    """The document lets replies gain fields later, but today's must all be in it."""
    return {"additionalProperties": False, **schema} if "properties" in schema else schema


def main() -> None:
    document = json.loads(Path(sys.argv[1]).read_text(), object_hook=closed)
    calls = json.loads(Path(sys.argv[2]).read_text())
    components = document["components"]
    problems: list[str] = []

    def check(where: str, schema: dict[str, Any], value: object) -> None:
        Draft7Validator.check_schema(schema)
        for error in Draft7Validator({"allOf": [schema], "components": components}).iter_errors(value):
            problems.append(f"{where} at {list(error.absolute_path)}: {error.message[:400]}")

    def resolve(param: dict[str, Any]) -> Any:
        return components["contentDescriptors"][param["$ref"].split("/")[-1]] if "$ref" in param else param

    methods = {method["name"]: method for method in document["methods"]}
    for name in {call["method"] for call in calls} - methods.keys():
        problems.append(f"{name} is not in the document")
    for name, method in methods.items():
        params = {param["name"]: param for param in map(resolve, method["params"])}
        schema = {
            "properties": {key: param["schema"] for key, param in params.items()},
            "required": [key for key, param in params.items() if param.get("required")],
        }
        made = [call for call in calls if call["method"] == name]
        if not made or params.keys() - {key for call in made for key in call["params"]}:
            problems.append(f"{name} was not called with each of {list(params)}")
        for call in made:
            check(f"{name}'s parameters", closed(schema), call["params"])
            check(f"{name}'s result", method["result"]["schema"], call["result"])
            if "block" in call:
                check(f"{name}'s notification", components["schemas"]["Block"], call["block"])
    if problems:
        sys.exit("\n".join(problems))


if __name__ == "__main__":
    main()
