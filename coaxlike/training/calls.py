"""Makes several calls on an agent's parts one dispatch."""

from collections.abc import Callable, Sequence
from typing import Any, Concatenate, TypeVar

import jax

from coaxlike._base.checks import is_eager
from coaxlike._base.signals import Uninterrupted
from coaxlike._base.statics import Body
from coaxlike._rows.storage import keep_spare, take_spare
from coaxlike.core.agent import Agent, AgentT, check_agent
from coaxlike.core.component import Component, locked
from coaxlike.core.graph import write_back
from coaxlike.core.methods import Program, prepared
from coaxlike.core.results import Results
from coaxlike.core.tuning import whole_call
from coaxlike.typing import PyTree

T = TypeVar("T")


def call(agent: AgentT, function: Callable[Concatenate[AgentT, ...], T], *args: PyTree) -> T:
    """Call ``function(agent, *args)`` as one compiled dispatch. Under a transform, simply call it.

    In a Python loop that can't be compiled, put all that follows ``env.step`` in one such
    function: a dispatch costs more than tracing or storing a step does. The function has the limits
    of :meth:`Agent.repeat <coaxlike.Agent.repeat>`, and its small results come as NumPy arrays.
    If a check fails, nothing has changed. For that, an allocated replay buffer that the function
    writes to is held twice, and each copy is written in place in turn.

    The changes land in the agent's own objects. ``args`` are pytrees of arrays and numbers, such
    as the step number, and are traced.

    >>> from coaxlike import Agent
    >>> def add(agent, x):
    ...     agent.total += x
    ...     return agent.total
    >>> agent = Agent(total=1)
    >>> int(call(agent, add, 2)), int(agent.total)
    (3, 3)
    """
    check_agent(agent)
    if not is_eager():
        return function(agent, *args)
    arguments = agent, Body(function), args
    program, nodes, arrays = prepared(_call, arguments, (False, True, False), _AllOrNothing)
    with locked(nodes):
        return program(nodes, arrays, ()).for_host[0]


def _call(agent: Agent, body: Body, args: tuple[PyTree, ...]) -> Results:
    # With something to fetch, the call returns only when it has read its arguments.
    return Results((body.function(agent, *args), True))


class _AllOrNothing(Program):
    """Runs on a spare copy of the replay. If the checks pass, the old copy gets the same writes.

    The two copies then swap roles, so no call but the first has to copy the replay.
    """

    _written: list[int] | None = None  # the positions of the replay that has a spare copy

    def _compile(self, program: Callable[..., Any]) -> Callable[..., Any]:
        self._once = once = jax.jit(lambda *args: program({}, *args))  # traced once for all uses

        def run(donated: dict[int, Any], sent: list[Any], arrays: list[Any]) -> Any:
            return once([donated.get(k, x) for k, x in enumerate(sent)], arrays)

        def only_writes(donated: dict[int, Any], sent: list[Any], arrays: list[Any]) -> Any:
            changes = run(donated, sent, arrays)[1]  # XLA drops what the writes do not need
            return {k: changes.get(self._slots[k][:2]) for k in donated}

        self._repeat_writes = whole_call(only_writes)
        return whole_call(run)

    def __call__(self, nodes: list[Component], arrays: list[Any], donate: Sequence[int]) -> Any:
        sent = [field._send(nodes[i], name) for i, name, field in self._slots]
        if self._written is None:
            traced = self._once.trace(sent, arrays)
            # A side effect, such as the step of a Python environment, must not be repeated.
            changed = () if traced.jaxpr.effects else traced.out_info[1]
            self._written = [k for k in self.storage if self._slots[k][:2] in changed]
        places = {k: (nodes[self._slots[k][0]], self._slots[k][1]) for k in self._written}
        sent = [None if k in places else x for k, x in enumerate(sent)]
        spares = {k: take_spare(*place) for k, place in places.items()}
        outputs, changes = self._run(spares, sent, arrays)
        result = self._checked(nodes, arrays, outputs, changes)
        with Uninterrupted():
            stored = {k: place for k, place in places.items() if self._slots[k][:2] in changes}
            old = {k: self._slots[k][2]._give_up(*place) for k, place in stored.items()}
            write_back(nodes, changes)
            if old and len(old) == len(places):
                # Waiting keeps the caller from reusing an array that the writes have yet to read.
                for k, new in jax.block_until_ready(self._repeat_writes(old, sent, arrays)).items():
                    keep_spare(*places[k], new)
        return result
