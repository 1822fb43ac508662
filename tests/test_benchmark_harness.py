"""The benchmark harness's arithmetic and refusals, and the bare baseline's fairness."""

import sys
from dataclasses import replace

import gymnasium
import jax
import numpy as np
import pytest
from scipy import stats

from benchmarks.harness import installing, measuring, summary, table
from benchmarks.harness.compiling import CompileClock, Span
from benchmarks.harness.spec import RATE, Entry, Row
from benchmarks.peers import dqn_compiled_bare
from benchmarks.rows import cpu, gpu, variants

ROW = Row("row", "Row", RATE, (Entry("ours", "a"), Entry("theirs", "b", must=2, aim=4)))


def samples(*values, **work):
    rest = {"compile_seconds": None, "peak_megabytes": 1.0, "work": work}
    return [{"value": value, **rest} for value in values]


@pytest.mark.parametrize(
    ("unit", "ours", "theirs"),
    [(RATE, (30, 10, 60), (10, 5, 10)), ("µs", (10, 5, 10), (30, 10, 60))],
)
def test_a_ratio_says_how_many_times_better_the_first_is(unit, ours, theirs):
    both = {"ours": samples(*ours), "theirs": samples(*theirs)}
    result = summary.summarize(replace(ROW, unit=unit), both)
    assert list(table.cells(result))[1][3:6] == ["3x (2 to 6)", "2x: met", "4x: not met"]


def test_upper_limits_can_be_missed():
    row = Row("row", "Row", "s", (Entry("small", "a"), Entry("large", "a", most=1.5)), limit=0.3)
    for small, large, are_met in [(0.2, 0.4, [True, False]), (0.4, 0.5, [False, True])]:
        result = summary.summarize(row, {"small": samples(small), "large": samples(large)})
        assert [entry["must"]["met"] for entry in result["entries"]] == are_met


@pytest.mark.parametrize("work", [{"batch_size": 32}, {}])
def test_other_work_needs_a_reason(work):
    both = {"ours": samples(1, batch_size=64), "theirs": samples(1, **work)}
    with pytest.raises(measuring.BenchmarkError, match=r"batch_size is .* for theirs and 64"):
        measuring.check_work(ROW, both)
    excused = replace(ROW.entries[1], differs={"batch_size": "it has no other"})
    measuring.check_work(replace(ROW, entries=(ROW.entries[0], excused)), both)


def test_a_failed_program_shows_its_error():
    with pytest.raises(measuring.BenchmarkError, match=r"No module named benchmarks\.peers\.a"):
        measuring.Runner({None: sys.executable}, repeats=1, seconds=0).measure(ROW)


def test_a_smoke_run_covers_every_peerless_program():
    # Those two groups also use programs of the GPU's rows, which have their own smoke run.
    timed = [row for row in cpu.ROWS if row.group not in ("kernels", "devices")]
    peerless = {e.program for row in timed for e in row.entries if e.peer is None}
    assert {e.program for row in cpu.ROWS for e in variants.tiny(row).entries} == peerless


def test_a_gpu_row_runs_small_on_a_cpu_with_every_program():
    for row in gpu.ROWS:
        small = variants.tiny(row)
        assert (row.platform, small.platform) == ("cuda", "cpu")
        assert {(e.program, e.peer) for e in small.entries} == {
            (e.program, e.peer) for e in row.entries
        }


@pytest.mark.skipif(jax.default_backend() != "cpu", reason="there is a GPU")
def test_with_no_gpu_its_rows_do_not_fall_back_to_the_cpu():
    with pytest.raises(RuntimeError, match=r"(?s)cannot use an NVIDIA GPU.*--small.*backend"):
        installing.gpu_of(sys.executable)


def test_nested_compiles_count_once():
    clock = CompileClock()
    clock.spans = [Span(*times, "tracing", "f") for times in [(2, 3), (1, 5), (7, 8)]]
    assert (clock.seconds(), clock.seconds(since=4)) == (5, 2)


def test_a_start_is_split_at_the_function_that_took_xla_longest():
    clock = CompileClock()
    spans = (1, 3, "XLA", "init"), (4, 6, "tracing", "run"), (5, 6, "tracing", "run")
    clock.spans = [Span(*x) for x in (*spans, (6, 7, "lowering", "run"), (7, 12, "XLA", "run"))]
    expected = {"constructors": 4, "tracing": 2, "lowering": 1, "XLA": 5, "running": 3}
    assert clock.stages(0, 15) == expected


def test_the_bare_cartpole_is_gymnasiums():
    env, step = gymnasium.make("CartPole-v1"), jax.jit(dqn_compiled_bare.cartpole)
    (s, _), done = env.reset(seed=0), False
    for a in np.random.default_rng(0).integers(2, size=200):
        ours, fallen = step(s, a)
        s, _, done, _, _ = env.step(a)
        np.testing.assert_allclose(ours, s, atol=1e-5)
        assert fallen == done
        s = env.reset()[0] if done else s


def test_the_bare_sampler_is_uniform_without_replacement():
    keys = jax.random.split(jax.random.key(0), 2_000)
    uniforms = np.random.default_rng(0).random((2_000, 2), np.float32)
    _, pairs = jax.vmap(dqn_compiled_bare.distinct, (0, 0, None))(keys, uniforms, 4)
    counts = np.bincount(np.asarray(pairs) @ [4, 1], minlength=16).reshape(4, 4)
    assert counts.trace() == 0
    assert stats.chisquare(counts[~np.eye(4, dtype=bool)]).pvalue > 1e-4


def test_the_table_has_a_place_for_every_row():
    assert {row.group for row in [*cpu.ROWS, *gpu.ROWS]} == set(table.GROUPS)


def test_a_paired_program_imports_the_other_checkout(tmp_path):
    (tmp_path / "coaxlike").mkdir()
    (tmp_path / "coaxlike" / "__init__.py").write_text("raise ImportError('the other one')")
    row = variants.paired(variants.choose(cpu.ROWS, ["per"])[0], [tmp_path], [], alone=True)
    runner = measuring.Runner({None: sys.executable}, repeats=1, seconds=0)
    with pytest.raises(measuring.BenchmarkError, match="the other one"):
        runner.measure(replace(row, entries=row.entries[1:]))
