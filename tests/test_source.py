"""The text search for imports, against grimp's parser and on awkward source."""

import subprocess
import sys
from pathlib import Path

import grimp
import pytest

from cascade import source
from cascade.files import source_digest
from cascade.source import PACKAGES, code_digest, imported_modules, project_digest


def test_every_modules_imports_are_those_that_grimp_finds():
    graph = grimp.build_graph(*PACKAGES, exclude_type_checking_imports=True, cache_dir=None)
    for module in graph.modules - set(PACKAGES):
        graph.add_import(importer=module, imported=module.rpartition(".")[0])
    for module in graph.modules:
        assert set(imported_modules(module)) == graph.find_upstream_modules(module) | {module}, module


def test_a_misspelt_module_is_an_error():
    with pytest.raises(ModuleNotFoundError, match=r"cascade\.simulaton"):
        code_digest("cascade.simulaton")


def test_the_paths_of_a_released_snakefile_stand_for_all_of_the_source():
    assert source_digest("analysis/ttca", "cascade/serving/routing") == project_digest()


def evaluated(expression, files):
    """The expression's value as text, in a project that has these files."""
    for name, text in (files | {"source.py": Path(source.__file__).read_text(), "__init__.py": ""}).items():
        Path("cascade", name).parent.mkdir(parents=True, exist_ok=True)
        Path("cascade", name).write_text(text)
    code = f"from cascade.source import *; print({expression})"
    return subprocess.check_output([sys.executable, "-SBc", code], text=True)


def test_every_form_of_import_is_found():
    main = """
import os, cascade.a as alias
from cascade import (
    b,  # (a comment)
    c as other,
)
from . import d
from ..e import name
if TYPE_CHECKING:
    import cascade.unused

    from cascade import unused
def late():
    from cascade.f import name
"""
    files = dict.fromkeys(
        ["a.py", "b.py", "c.py", "p/__init__.py", "p/d.py", "e.py", "f.py", "unused.py"], ""
    )
    found = evaluated("*imported_modules('cascade.p.main')", files | {"p/main.py": main})
    assert found.replace("cascade.", "").split() == ["cascade", "a", "b", "c", "e", "f", "p", "p.d", "p.main"]


def test_a_digest_follows_imports_and_templates_and_nothing_else():
    files = {"a.py": "from cascade import b", "b.py": 'load("b.html.jinja")', "b.html.jinja": "", "c.py": ""}
    before = evaluated("code_digest('cascade.a')", files)
    changed = [
        name
        for name in files
        if evaluated("code_digest('cascade.a')", files | {name: f"{files[name]} "}) != before
    ]
    assert changed == ["a.py", "b.py", "b.html.jinja"]
