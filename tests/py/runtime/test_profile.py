"""ht.profile()."""

import json

import numpy as np

import hetu as ht
from helpers import here, refused, run


def product(ctx):
    x = ht.Variable("x")
    y, line = ht.matmul_op(x, ht.init.ones((8, 4))), here()
    return ht.Executor([ht.tanh_op(y)], ctx=ctx), {x: np.ones((5, 8), np.float32)}, line


def test_steps_are_counted_and_tied_to_their_lines(ctx):
    executor, feeds, line = product(ctx)
    run(executor, feeds)
    with ht.profile() as profile:
        for _ in range(3):
            run(executor, feeds)
    run(executor, feeds)
    (row,) = (row for row in profile.rows if row.flops)
    assert (row.calls, row.flops) == (3, 3 * 2 * 5 * 8 * 4)
    assert row.bytes >= 3 * 4 * (5 * 8 + 8 * 4 + 5 * 4)
    assert row.seconds > 0
    assert "GFLOP/s" in str(profile)
    assert any(line in row.node for row in profile.rows)
    assert all(row.node in str(profile) for row in profile.rows)


def test_the_trace_has_a_named_lane_for_each_stream_and_keeps_names_as_text(ctx, tmp_path):
    name = 'a "quoted"\\\n</script> é'
    executor = ht.Executor([ht.custom_op(np.sin, ht.init.ones((3,)) * 2, name=name)], ctx=ctx)
    with ht.profile() as profile:
        run(executor)
    profile.save(tmp_path / "trace.json")
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    lanes = {event["tid"]: event["args"]["name"] for event in events if event["ph"] == "M"}
    calls = [event for event in events if event["ph"] == "X"]
    assert {lanes[call["tid"]] for call in calls} == {row.stream for row in profile.rows}
    assert len(calls) == len(profile.rows)
    assert any(name in call["args"]["node"] for call in calls)
    with refused(OSError):
        profile.save(tmp_path / "absent" / "trace.json")


def test_one_profile_records_at_a_time():
    with ht.profile() as outer, refused(ValueError, "another profile"), ht.profile():
        pass
    assert str(outer) == "No step has run."
    with ht.profile() as later:
        assert later.rows == []
