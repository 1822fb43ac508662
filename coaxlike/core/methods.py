"""Methods of components that an eager call runs as one dispatch of a compiled function."""

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any, TypeVar, cast, overload

from coaxlike._base.checks import Failure, check_fits_jax, collect_checks, is_eager
from coaxlike._base.public import made_by, stored
from coaxlike._base.signals import Uninterrupted
from coaxlike.core.component import Component, Locked
from coaxlike.core.graph import Changes, Graph, run_on_copies, slots_of, walk, write_back
from coaxlike.core.programs import Constants, cached_program
from coaxlike.core.results import Results, fetched
from coaxlike.core.tuning import whole_call

F = TypeVar("F", bound=Callable[..., Any])
P = TypeVar("P", bound="Program")


@overload
def compiled(method: F, /) -> F: ...
@overload
def compiled(*, static: Sequence[str] = ()) -> Callable[[F], F]: ...
def compiled(method: Any = None, /, *, static: Sequence[str] = ()) -> Any:
    """Decorate a method of a :class:`Component`, so that an eager call is one compiled dispatch.

    The body assigns to traced attributes as any method would, on ``self``, on its children and on
    arguments that are components. The new values are written back when the call has succeeded.
    Under a JAX transform the body simply runs.

    The method's arguments must be components or pytrees of arrays, except for those that ``static``
    names. Those are hashable constants, such as a size.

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
    decorator = functools.partial(compiled, static=static)
    if method is None:
        return decorator
    return made_by(_wrap(method, static, donate=False), decorator, method)


def donating(method: F) -> F:
    """Apply :func:`compiled` to a method that overwrites its component's replay in place.

    The old storage is gone once such a call starts, so it must check its input beforehand.
    """
    return _wrap(method, (), donate=True)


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


@stored  # Dumps hold the bytecode of users' compiled methods, so these arguments must stay.
def _dispatch(body: Any, args: Sequence[Any], is_static: Sequence[bool], donate: bool) -> Any:
    program, nodes, arrays = prepared(body, args, is_static, Program)
    if not program.storage:
        return program(nodes, arrays, ())
    with Locked([nodes[i] for i in program.owners]):
        return program(nodes, arrays, program.storage if donate else ())


def prepared(
    body: Callable[..., Any], args: Sequence[Any], is_static: Sequence[bool], kind: type[P]
) -> tuple[P, list[Component], list[Any]]:
    """Return the program for a call, the components that it reaches, and its array arguments."""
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

    def make(constants: Constants) -> P:
        return kind(body, graph, sources, len(roots), constants)

    return cached_program(nodes[0], (body, graph, tuple(sources)), make), nodes, arrays


class Program:
    """A method as a compiled function of the traced fields of a graph."""

    def __init__(
        self,
        body: Callable[..., Any],
        graph: Graph,
        sources: Sequence[tuple[str, Any]],
        num_roots: int,
        constants: Constants,
    ) -> None:
        self._slots = slots = slots_of(graph)
        self._constants = constants
        self.storage = [k for k, (*_, field) in enumerate(slots) if field._is_in_place]
        self.owners = {slots[k][0] for k in self.storage}

        def program(donated: dict[int, Any], sent: list[Any], arrays: list[Any]) -> Any:
            def run(*roots: Component) -> Any:
                pools = {"root": roots, "array": arrays}
                return body(*(x if kind == "static" else pools[kind][x] for kind, x in sources))

            values = [field._open(donated.get(k, sent[k])) for k, (*_, field) in enumerate(slots)]
            with collect_checks(Failure.RAISED) as check_results, constants.recording():
                result, changes = run_on_copies(graph, values, num_roots, run, body.__qualname__)
            for k, (i, name, field) in enumerate(slots):
                if (i, name) in changes or k in donated:
                    changes[i, name] = field._close(changes.get((i, name), values[k]))
            return (result, check_results if check_results.checks else None), changes

        program.__name__ = body.__name__
        self._run = self._compile(program)

    def _compile(self, program: Callable[..., Any]) -> Callable[..., Any]:
        return whole_call(program)

    def __call__(self, nodes: list[Component], arrays: list[Any], donate: Sequence[int]) -> Any:
        sent = [field._send(nodes[i], name) for i, name, field in self._slots]
        if not donate:
            outputs, changes = self._run({}, sent, arrays)
            result = self._checked(nodes, arrays, outputs, changes)
            write_back(nodes, changes)
            return result
        check_fits_jax(arrays)
        donated = {}
        for k in donate:
            i, name, field = self._slots[k]
            donated[k], sent[k] = field._give_up(nodes[i], name), None
        with Uninterrupted():
            outputs, changes = self._run(donated, sent, arrays)
            write_back(nodes, changes)
        return outputs[0]

    def _checked(
        self, nodes: list[Component], arrays: list[Any], outputs: Any, changes: Changes
    ) -> Any:
        """Raise if one of a call's checks has failed, and otherwise return its result."""
        check_fits_jax(arrays)  # while the program runs
        if nodes[0]._runs_user_steps:
            self._constants.refuse_stale(nodes, changes)
        result, check_results = outputs
        if check_results is not None:
            check_results.enforce()
        return Results(fetched(result.for_host), result.rest) if type(result) is Results else result
