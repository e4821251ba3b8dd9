"""BPR on ml-1m, under us and under RecBole: `python benchmarks/stock_models.py DATA_PATH`.

Both train for the same few epochs. With more, our share of the time only falls.
"""

import os
import sys
import tempfile
import timeit
from functools import partial
from pathlib import Path

from timing import COMMAND, script, timed

import recbole_fair

EPOCHS = 3


def stock_run(data_path: str) -> None:
    from recbole.quick_start import run_recbole

    sys.argv = sys.argv[:1]
    given = {"data_path": data_path, "epochs": EPOCHS, "show_progress": False}
    run_recbole("BPR", "ml-1m", config_dict=given)


def rankings(checkpoint: str) -> None:
    """Of a full ranking of each phase: RecBole's seconds, ours, and the two NDCGs.

    On validation rows both give the same five figures. On test rows we add each group's, and DP@k.
    """
    from recbole.quick_start import load_data_and_model
    from recbole.trainer import Trainer

    sys.argv = sys.argv[:1]
    config, model, _, _, *loaders = load_data_and_model(checkpoint)
    stock = Trainer(config, model)
    run = recbole_fair.load(checkpoint, metrics=config["metrics"], sensitive_attributes="gender")
    ours = run.experiment
    for loader, split in zip(loaders, (ours.valid_split, ours.test_split), strict=True):
        both = partial(stock.evaluate, loader, False), partial(ours.trainer.evaluate, split)
        theirs, own = (min(timeit.repeat(rank, number=1, repeat=3)) for rank in both)
        ndcgs = " and ".join(f"{rank()['ndcg@10']:.4f}" for rank in both)
        print(
            f"A full ranking, {split.phase}: {own:.3f} s, RecBole's {theirs:.3f} s: "
            f"{theirs / own:.1f} times as fast. NDCG@10 {ndcgs}"
        )


def main(data_path: str) -> None:
    theirs = script(Path(__file__).name, "stock_run", data_path)
    given = "--model=BPR", "--dataset=ml-1m", f"--data_path={data_path}", f"--epochs={EPOCHS}"
    ours = timed(COMMAND, "run", *given)
    print(f"A whole run: {ours} with verdicts; run_recbole {theirs}")
    print(f"  {ours.seconds / theirs.seconds:.2f} of its time")
    (checkpoint,) = Path("saved").glob("*.pth")
    print(script(Path(__file__).name, "rankings", checkpoint).output, end="")
    verdicts = timed(COMMAND, "evaluate", checkpoint, "--sensitive_attributes=gender")
    print(f"`evaluate` of the checkpoint: {verdicts}")


if __name__ == "__main__":
    if len(sys.argv) > 2:
        {"stock_run": stock_run, "rankings": rankings}[sys.argv[1]](sys.argv[2])
    else:
        data = str(Path(sys.argv[1]).absolute())
        with tempfile.TemporaryDirectory() as folder:
            # RecBole writes into the working directory.
            os.chdir(folder)
            main(data)
