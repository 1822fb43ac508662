"""What XLA makes of a run for an H100. It takes the compiler that benchmarks/README.md names."""

import importlib.util
import re

import pytest

from benchmarks.harness.kernels import Compiled, compile_for_h100
from benchmarks.ours import agents, dqn_compiled
from coaxlike.experience_replay import PrioritizedReplayBuffer

CAPACITY = 50_000


def step(agent, t):
    def learn(agent):
        batch = agent.buffer.sample(32)
        metrics, td_error = agent.learner.update(batch, return_td_error=True)
        agent.buffer.update(batch.idx, td_error)
        return metrics

    S = agent.env.observation
    A, logP = agent.pi.act(S)
    batch, valid = agent.tracer.step(S, A, logP, outcome := agent.env.step(A))
    agent.buffer.add(batch, where=valid)
    return agent, (outcome, agent.when(t >= 100, learn))


@pytest.mark.slow
@pytest.mark.skipif(not importlib.util.find_spec("jax_cuda13_plugin"), reason="no CUDA compiler")
@pytest.mark.parametrize("has_options", [True, False], ids=["as it is", "without its options"])
def test_a_run_copies_no_replay_and_never_waits_for_the_host(has_options, tmp_path):
    agent = dqn_compiled.make(seed=0, capacity=1)
    agent.buffer = PrioritizedReplayBuffer(CAPACITY, random_seed=0).allocate(agent.env)
    jitted, args, _, options = agents.dispatched_on_a_gpu(step, agent)
    options = {**(options if has_options else {}), "xla_dump_to": str(tmp_path)}
    operations = compile_for_h100(jitted, *args, options=options).operations()

    largest_copy = max(x.elements for x in operations if x.in_loop and x.kind == "copy")
    # The host runs what is listed at the margin. All that a CUDA graph holds is indented.
    [listing] = tmp_path.glob("*thunk_sequence_after_thunk_passes.txt")
    on_host = set(re.findall(r"^\d+: k(\w+)", listing.read_text(), re.MULTILINE))
    if has_options:
        assert largest_copy < 1_000 and on_host == {"CommandBuffer"}
    else:
        assert largest_copy >= CAPACITY and "While" in on_host


PROGRAM = """
%short (x: f32[2]) -> f32[2] {
  ROOT %a = f32[2]{0} copy(%x)
}
%long (x: f32[2]) -> f32[2] {
  %x = f32[2]{0} parameter(0)
  %a = (f32[3,5]{1,0}, s32[]) fusion(%x), kind=kLoop, calls=%short
  ROOT %b = f32[2]{0} custom-call(%a)
}
%round (x: f32[2]) -> f32[2] {
  ROOT %a = f32[2]{0} conditional(%p, %x, %x), true_computation=%short, false_computation=%long
}
%steps (x: f32[2]) -> f32[2] {
  ROOT %a = f32[2]{0} while(%x), condition=%short, body=%round, c={"known_trip_count":{"n":"10"}}
}
ENTRY %main (x: f32[2]) -> f32[2] {
  %a = f32[] copy(%x)
  ROOT %b = f32[2]{0} while(%a), condition=%short, body=%steps
}
"""


def test_the_count_takes_static_loops_in_full_and_a_branch_by_its_longer_arm():
    program = Compiled(PROGRAM)
    found = [(x.kind, x.elements, x.times) for x in program.operations()]
    assert found == [("copy", 1, 1), ("copy", 2, 1), ("fusion", 15, 10), ("custom-call", 2, 10)]
    assert program.in_loops() == 21
