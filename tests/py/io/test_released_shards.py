"""A job's checkpoint of each released version still loads, whole."""

import numpy as np

import hetu as ht
from released_checkpoints import VERSION_2


def trainer():
    """VERSION_2 was saved after two runs of this, under `ht.context((ht.cpu(0), ht.cpu(1)))`."""
    w = ht.dispatch(ht.Variable("w", value=[[1.0, -2.0], [3.0, 4.0]]), (1, 2))
    x = ht.dataloader_op([ht.Dataloader(np.arange(6.0).reshape(3, 2), 1)])
    loss = ht.reduce_sum_op(ht.square_op(x @ w), [0, 1])
    return ht.Executor([loss, ht.optim.AdamOptimizer(0.1).minimize(loss)], seed=0)


def test_version_2_continues_in_one_process(tmp_path):
    for name, content in VERSION_2.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_bytes(content)
    resumed, unbroken = trainer(), trainer()
    assert resumed.load_checkpoint(tmp_path / "job") == {"step": 2}
    for executor, steps in ((resumed, 2), (unbroken, 4)):
        for _ in range(steps):
            executor.run()
    np.testing.assert_allclose(resumed.state_dict()["w"], unbroken.state_dict()["w"], rtol=1e-6)
