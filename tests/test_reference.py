"""The generated reference pages match the code, and every public name is documented."""

import inspect
import re

import pytest

import retinatex
from docs.reference import DOCS_DIRECTORY, PAGES

PUBLIC_FUNCTIONS = [
    member
    for module in (retinatex, retinatex.filters, retinatex.descriptors)
    for member in (getattr(module, name) for name in module.__all__)
    if inspect.isfunction(member)
]


@pytest.mark.parametrize("page_name", PAGES)
def test_a_reference_page_is_up_to_date(page_name):
    assert (DOCS_DIRECTORY / page_name).read_text("utf-8") == PAGES[page_name](), "run `make reference`"


@pytest.mark.parametrize("function", PUBLIC_FUNCTIONS, ids=lambda function: function.__name__)
def test_every_parameter_of_a_public_function_is_annotated_and_documented(function):
    entries = re.findall(r"^([\w, ]+) : ", inspect.getdoc(function), re.MULTILINE)
    documented = {name for entry in entries for name in entry.split(", ")}
    for parameter in inspect.signature(function).parameters.values():
        assert parameter.kind is not parameter.VAR_KEYWORD
        assert parameter.annotation is not parameter.empty
        assert parameter.name in documented
