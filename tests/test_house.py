"""The shape of the package."""

import inspect
from pathlib import Path

import coaxlike as cl


def test_the_source_of_each_public_name_can_be_read():
    modules = [cl, *filter(inspect.ismodule, map(vars(cl).get, cl.__all__))]
    public = {(name, getattr(m, name)) for m in modules for name in m.__all__ if m is not cl.typing}
    definitions = [(k, x) for k, x in public if inspect.isclass(x) or inspect.isfunction(x)]
    assert len(definitions) > 150
    for name, obj in definitions:
        assert f"{'class' if inspect.isclass(obj) else 'def'} {name}" in inspect.getsource(obj)


def test_the_root_has_no_private_file():
    assert [path.name for path in Path(cl.__file__).parent.glob("_*.py")] == ["__init__.py"]
