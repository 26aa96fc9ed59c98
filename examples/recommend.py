"""Trains a click model on Parquet files with string ids, and keeps cpp/recommend.cpp up to date through deltas."""

from pathlib import Path

import numpy as np
import pyarrow as pa
from pyarrow import parquet

import hetu as ht
import training
from hetu import metrics, nn

WIDTH = 16


class Recommender(nn.Module):
    """Neither table has a vocabulary: an id gets a row when training has met it twice."""

    def __init__(self) -> None:
        start, missing = ht.init.random_normal((WIDTH,), stddev=0.1), -1  # A null hashes to -1.
        self.users = nn.DynamicEmbedding(WIDTH, padding_idx=missing, min_count=2, max_age=100_000, initializer=start)
        self.items = nn.DynamicEmbedding(WIDTH, padding_idx=missing, min_count=2, max_rows=10**6, initializer=start)
        self.head = nn.Sequential(nn.Linear(3 * WIDTH, 32), nn.ReLU(), nn.Linear(32, 1))

    def forward(self, user: ht.Op, item: ht.Op) -> ht.Op:
        user, item = self.users(ht.hash_strings_op(user)), self.items(ht.hash_strings_op(item))
        return self.head(ht.concatenate_op([user, item, user * item], 1))[:, 0]


def make_up_clicks(folder: Path, rng: np.random.Generator) -> None:
    """Eight days, on which a user mostly clicks on the items of one genre."""
    folder.mkdir(parents=True, exist_ok=True)
    for day in range(8):
        users, items = rng.integers(2_000, size=20_000), rng.integers(500, size=20_000)
        clicked = rng.random(20_000) < np.where(users % 4 == items % 4, 0.9, 0.1)
        columns = {"user": [f"user{n}" for n in users], "item": [f"item{n}" for n in items], "clicked": clicked}
        parquet.write_table(pa.table(columns), folder / f"day_{day}.parquet")


def main() -> None:
    parser = training.basic_parser(__doc__)
    parser.add_argument("--data", help="files with the columns user, item and clicked; by default, made up")
    parser.add_argument("--epochs", type=training.positive, default=3, help="how long to train")
    parser.add_argument("--output", type=Path, default=Path("runs/recommend"), help="for what it writes")
    args = parser.parse_args()
    if args.data is None:
        args.data = args.output / "clicks"
        make_up_clicks(args.data, np.random.default_rng(args.seed))

    batch = ht.parquet_op({"train": ht.data.ParquetLoader(args.data, ["user", "item", "clicked"], 256, shuffle=True)})
    model, labels = Recommender(), ht.cast_op(batch["clicked"], "float32")
    logits = model(batch["user"], batch["item"])
    loss, probability = ht.binarycrossentropywithlogits_op(logits, labels).mean(), ht.sigmoid_op(logits)
    update = ht.optim.AdamOptimizer(0.01).minimize(loss)
    executor = ht.Executor({"train": [probability, labels, update]}, ctx=training.device(args), seed=args.seed)

    epoch = executor.get_batch_num("train") or 1
    with ht.Checkpoints(executor, args.output / "checkpoints", every=100, deltas=10, background=True) as checkpoints:
        done, _ = checkpoints.resume()
        executor.export(args.output / "model.hetu", [batch["user"], batch["item"]], probability, tables="int8")
        auc = metrics.StreamingAUC()
        for step in range(done + 1, args.epochs * epoch + 1):
            scores, clicks, _ = executor.run("train", convert_to_numpy_ret_vals=True)
            auc.update(clicks, scores)
            if step % epoch == 0:
                training.report(
                    f"Epoch {step // epoch}: AUC {auc.result():.3f}, {model.users.num_rows(executor):,} users"
                )
                auc.reset()
            if checkpoints.after_step(step):
                return
        checkpoints.save(max(done, args.epochs * epoch))


if __name__ == "__main__":
    training.run(main)
