"""Writes the reference: a page for each public module, and one for each name in its ``__all__``."""

import inspect
from pathlib import Path

from sphinx.util import logging
from sphinx.util.inspect import stringify_signature

import coaxlike
from coaxlike._base.public import path_of


def public_modules():
    parts = [getattr(coaxlike, name) for name in coaxlike.__all__]
    return [coaxlike, *filter(inspect.ismodule, parts)]


def home_of(module, name):
    """The public module that documents a name: its own, unless it is only re-exported here."""
    obj = getattr(module, name)
    path = path_of(obj) if inspect.isclass(obj) else None
    home = path[0] if path else getattr(obj, "__module__", "")
    is_public = any(home == other.__name__ for other in public_modules())
    return home if is_public else module.__name__


def heading(text, rule="="):
    return f"{text}\n{rule * len(text)}\n\n"


def indented(lines):
    return "".join(f"   {line}\n" for line in lines) + "\n"


def name_page(module, name):
    obj, path = getattr(module, name), f"{module.__name__}.{name}"
    if inspect.isfunction(obj):
        return f"{heading(name)}.. autofunction:: {path}\n"
    if not inspect.isclass(obj):
        return f"{heading(name)}.. autodata:: {path}\n"
    foreign = [base.__name__ for base in obj.__mro__ if not base.__module__.startswith("coaxlike")]
    options = [":members:", f":inherited-members: {', '.join(foreign)}"]
    if any("__call__" in vars(base) for base in obj.__mro__):
        options.append(":special-members: __call__")
    return f"{heading(name)}.. autoclass:: {path}\n{indented(options)}"


def summary(module, names):
    paths = [f"{home_of(module, name)}.{name}" for name in names]
    listed = [f"~{path.removeprefix(f'{module.__name__}.')}" for path in paths]
    return f".. autosummary::\n{indented([':nosignatures:', '', *listed])}"


def by_room(names):
    """A section for each folder of `ops`, under that folder's own description."""
    rooms = {
        room: []
        for room in ("values", "policies", "planning", "sampling", "arrays", "trees", "spaces")
    }
    for name in names:
        source = inspect.getsourcefile(inspect.unwrap(getattr(coaxlike.ops, name)))
        rooms[Path(source).parent.name].append(name)
    return "".join(
        f"{heading(room.title(), '-')}{getattr(coaxlike.ops, room).__doc__}\n\n"
        + summary(coaxlike.ops, own)
        for room, own in rooms.items()
    )


def pages():
    for module in public_modules():
        names = [name for name in module.__all__ if not inspect.ismodule(getattr(module, name))]
        own = [name for name in names if home_of(module, name) == module.__name__]
        for name in own:
            yield f"{module.__name__}.{name}", name_page(module, name)
        tables = by_room(names) if module is coaxlike.ops else summary(module, names)
        toctree = [":hidden:", "", *(f"{module.__name__}.{name}" for name in own)]
        yield (
            module.__name__,
            f"{heading(module.__name__)}.. automodule:: {module.__name__}\n\n"
            f"{tables}.. toctree::\n{indented(toctree)}",
        )
    modules = [module.__name__ for module in public_modules()]
    yield (
        "index",
        f"{heading('Reference')}.. autosummary::\n{indented(modules)}"
        f".. toctree::\n{indented([':hidden:', '', *modules])}",
    )


def write(app):
    folder = Path(app.srcdir, "reference")
    folder.mkdir(exist_ok=True)
    wanted = {folder / f"{name}.rst": text for name, text in pages()}
    for stale in set(folder.iterdir()) - set(wanted):
        stale.unlink()
    for path, text in wanted.items():
        if not path.exists() or path.read_text() != text:
            path.write_text(text)


def constructor(app, what, name, obj, options, signature, returns):
    """Sphinx would show the arguments of a component's ``__new__``, which takes anything."""
    if what != "class" or not issubclass(obj, coaxlike.core.Component):
        return None
    if obj.__init__ is object.__init__:
        return "()", None
    _, *parameters = inspect.signature(obj.__init__).parameters.values()
    bare = inspect.Signature([p.replace(annotation=p.empty) for p in parameters])
    return stringify_signature(bare), None


def refuse_types(app, what, name, obj, options, lines):
    """Napoleon takes the words before a colon for a type, and so would garble a sentence."""
    if any(line.startswith((":rtype:", ":type:")) for line in lines):
        logging.getLogger(__name__).warning("reword a line with a colon in the docs of %s", name)


def setup(app):
    app.connect("autodoc-process-docstring", refuse_types, priority=900)
    app.connect("autodoc-process-signature", constructor)
    app.connect("config-inited", lambda app, _: write(app))
    return {"parallel_read_safe": True}
