"""Methods of components that an eager call runs as one dispatch of a compiled function."""

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any, TypeVar, cast, overload

import jax

from coaxlike._checks import collect_checks, is_eager
from coaxlike.core.component import Component
from coaxlike.core.fields import Storage
from coaxlike.core.graph import Graph, run_on_copies, walk

F = TypeVar("F", bound=Callable[..., Any])

# Bounds the memory of a program that gives a static attribute ever new values.
_MOST_PROGRAMS = 64


@overload
def compiled(method: F, /) -> F: ...
@overload
def compiled(*, static: Sequence[str] = ()) -> Callable[[F], F]: ...
def compiled(method: Any = None, /, *, static: Sequence[str] = ()) -> Any:
    """Decorate a method of a :class:`Component`, so that an eager call is one compiled dispatch.

    The body assigns to traced attributes as any method would, on ``self``, on its children and on
    arguments that are components. The new values are written back when the call has succeeded.
    Under a JAX transform the body simply runs.

    Args:
        method: The method. Its other arguments must be components or pytrees of arrays.
        static: The names of arguments that are hashable constants instead, such as a size.

    >>> from coaxlike.core import State
    >>> class Total(Component):
    ...     value = State()
    ...
    ...     @compiled
    ...     def add(self, x):
    ...         self.value += x
    >>> total = Total()
    >>> total.value = 1
    >>> total.add(2)
    >>> int(total.value)
    3
    """
    if method is None:
        return functools.partial(_wrap, static=static, donate=False)
    return _wrap(method, static=static, donate=False)


def donating(method: F) -> F:
    """As :func:`compiled`, for a method that overwrites its component's ``Storage`` in place.

    The old storage is gone once such a call starts, so it must check its input beforehand.
    """
    return _wrap(method, static=(), donate=True)


def _wrap(method: F, static: Sequence[str], donate: bool) -> F:
    signature = inspect.signature(method)
    names = list(signature.parameters)
    static = [static] if isinstance(static, str) else static
    if unknown := set(static) - set(names):
        raise ValueError(f"{method.__qualname__} has no argument named {min(unknown)!r}")
    kinds = [parameter.kind for parameter in signature.parameters.values()]
    if inspect.Parameter.VAR_POSITIONAL in kinds or inspect.Parameter.VAR_KEYWORD in kinds:
        raise TypeError(f"{method.__qualname__} cannot be compiled: it takes *args or **kwargs")
    is_static = [name in static for name in names]
    num_positional = len(names) - kinds.count(inspect.Parameter.KEYWORD_ONLY)

    @functools.wraps(method)
    def body(*args: Any) -> Any:
        keywords = zip(names[num_positional:], args[num_positional:], strict=True)
        return method(*args[:num_positional], **dict(keywords))

    @functools.wraps(method)
    def call(*args: Any, **kwargs: Any) -> Any:
        if not is_eager():
            return method(*args, **kwargs)
        if kwargs or len(args) != len(names) or num_positional != len(names):
            bound = signature.bind(*args, **kwargs)
            bound.apply_defaults()
            args = tuple(bound.arguments.values())
        return _dispatch(body, args, is_static, donate)

    return cast(F, call)


def cached_program(owner: Component, key: Any, make: Callable[[], Any]) -> Any:
    """A compiled function that lives as long as a component or any of its copies does."""
    programs = owner._programs
    if (program := programs.get(key)) is None:
        if len(programs) >= _MOST_PROGRAMS:
            programs.pop(next(iter(programs)), None)
        program = programs[key] = make()
    return program


def _dispatch(body: Any, args: Sequence[Any], is_static: Sequence[bool], donate: bool) -> Any:
    roots: dict[int, Component] = {}
    arrays: list[Any] = []
    sources: list[tuple[str, Any]] = []  # where the body finds each argument
    for arg, static in zip(args, is_static, strict=True):
        if isinstance(arg, Component):
            roots[id(arg)] = arg
            sources.append(("root", list(roots).index(id(arg))))
        elif static:
            sources.append(("static", arg))
        else:
            sources.append(("array", len(arrays)))
            arrays.append(arg)
    graph, nodes = walk(list(roots.values()))

    key = body, graph, tuple(sources)
    program = cached_program(nodes[0], key, lambda: _compile(body, graph, sources, len(roots)))

    sent: list[Any] = []
    donated = {}
    for node, (layout, _) in zip(nodes, graph, strict=True):
        for name, field in layout.fields:
            if donate and isinstance(field, Storage):
                donated[len(sent)] = field._give_up(node._traced, name)
                sent.append(None)
            else:
                sent.append(field._send(node._traced, name))
    result, changes, verdicts = program(donated, sent, arrays)
    if verdicts is not None and not donate:
        verdicts.enforce()
    for (i, name), value in changes.items():
        nodes[i]._traced[name] = value
    return result


def _compile(body: Any, graph: Graph, sources: Sequence[tuple[str, Any]], num_roots: int) -> Any:
    fields = [(i, *field) for i, (layout, _) in enumerate(graph) for field in layout.fields]

    def program(donated: dict[int, Any], sent: list[Any], arrays: list[Any]) -> Any:
        def run(*roots: Component) -> Any:
            pools = {"root": roots, "array": arrays}
            return body(*(x if kind == "static" else pools[kind][x] for kind, x in sources))

        settled = [field._settle(x) for (*_, field), x in zip(fields, sent, strict=True)]
        values = [field._open(donated.get(k, settled[k])) for k, (*_, field) in enumerate(fields)]
        with collect_checks() as verdicts:
            result, changes = run_on_copies(graph, values, num_roots, run, body.__qualname__)
        for k, (i, name, field) in enumerate(fields):
            if (i, name) in changes or k in donated:
                changes[i, name] = field._close(changes.get((i, name), values[k]))
            elif settled[k] is not sent[k]:
                changes[i, name] = settled[k]
        return result, changes, verdicts if verdicts.complaints else None

    program.__name__ = body.__name__
    return jax.jit(program, donate_argnums=0, compiler_options=_compiler_options())


@functools.cache
def _compiler_options() -> dict[str, Any] | None:
    """Asks XLA to run a CPU program's operations mostly in turn, if this version can be asked.

    By default it spreads them over threads, and waking a thread takes longer than most operations
    on a small network do. One large operation still uses every core.
    """
    options = {"xla_cpu_scheduler_type": "CPU_SCHEDULER_TYPE_MEMORY_OPTIMIZED"}
    try:
        jax.jit(lambda: 0, compiler_options=options).lower().compile()
    except jax.errors.JaxRuntimeError:
        return None
    return options
