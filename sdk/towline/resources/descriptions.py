"""Puts the docstring below each field of a model into its schema.

pydantic can do so, but only by parsing the source at each import, which a short local run would notice.
"""

import ast
import functools
import inspect
from itertools import pairwise

from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue
from pydantic_core import core_schema

from towline.resources.fields import Model


@functools.cache
def _docstrings(model: type) -> dict[str, str]:
    found = {}
    for each in reversed(model.__mro__):
        if issubclass(each, Model):
            (definition,) = ast.parse(inspect.getsource(each)).body
            assert isinstance(definition, ast.ClassDef)
            for pair in pairwise(definition.body):
                match pair:
                    case ast.AnnAssign(target=ast.Name(name)), ast.Expr(ast.Constant(str(text))):
                        found[name] = inspect.cleandoc(text)
    return found


class Described(GenerateJsonSchema):
    def model_schema(self, schema: core_schema.ModelSchema) -> JsonSchemaValue:
        generated = super().model_schema(schema)
        model: type = schema["cls"]
        for name, text in _docstrings(model).items():
            generated["properties"][schema["cls"].model_fields[name].alias]["description"] = text
        return generated
