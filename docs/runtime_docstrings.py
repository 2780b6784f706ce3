"""A Griffe extension for the docstrings whose "{options}" is expanded at import."""

import inspect

import griffe


class RuntimeDocstrings(griffe.Extension):
    def on_instance(self, *, obj, **_):
        if obj.docstring:
            text = obj.docstring.value
            if obj.is_function and "\n{options}" in text:
                text = inspect.getdoc(griffe.dynamic_import(obj.path))
            # Griffe would parse the type "array-like" as a subtraction.
            obj.docstring.value = text.replace(" : array-like", " : array_like")
