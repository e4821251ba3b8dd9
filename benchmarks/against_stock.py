"""Our runs on ml-1m as ratios to stock RecBole: `python benchmarks/against_stock.py DATA_PATH`."""

import json
import sys
import tempfile
from pathlib import Path

import pandas as pd
from timing import COMMAND, Timed, script, timed

# Stock RecBole's shapes (see stock.py), one epoch at its batch size. Our departures stay on, and
# cost time.
AS_STOCK = ["--train_batch_size=2048", "--epochs=1", "--learner=adam"]
SHAPES = {
    "DMF": "--user_embedding_size=64 --item_embedding_size=64 --user_hidden_size_list=[64,64] "
    "--item_hidden_size_list=[64,64] --metrics=[AUC]",
    "LightGCN": "--task=ranking --ranking_loss=bpr --embedding_size=64 --n_layers=2 "
    "--metrics=[NDCG]",
    "DIN": "--embedding_size=32 --mlp_hidden_size=[80,40] --attention_hidden_size=[80,40] "
    "--MAX_ITEM_LIST_LENGTH=50 --metrics=[AUC]",
}
SPLIT = "--eval_args={split: {LS: valid_and_test}, order: TO}"


def main(data_path: str, scratch: Path) -> None:
    def run_model(name: str, *options: str) -> tuple[Timed, float, dict[str, float]]:
        """The whole command, its mean epoch, and its stages."""
        common = "--dataset=ml-1m", f"--data_path={data_path}", f"--output_dir={scratch / name}"
        whole = timed(COMMAND, "run", *common, *options)
        epoch = pd.read_csv(scratch / name / "history.csv")["seconds"].mean()
        return whole, epoch, json.loads((scratch / name / "result.json").read_text())["seconds"]

    stock = {}
    for model, shape in SHAPES.items():
        theirs = script("stock.py", model, data_path, "ml-1m")
        stock[model] = json.loads(theirs.output)
        whole, epoch, stages = run_model(
            model, f"--model={model}", SPLIT, *AS_STOCK, *shape.split()
        )
        # Our DIN arranges its histories as the model is built, and stock's as the data is loaded.
        loading = stages["data"] + stages["setup"] * (model == "DIN")
        for part, seconds in {"epoch": epoch, "loading": loading}.items():
            ratio = stock[model][part] / seconds
            print(
                f"{model} {part}: {seconds:.1f} s, stock {stock[model][part]:.1f} s: {ratio:.1f}x"
            )
        print(f"{model} memory: {whole.gigabytes:.2f} GB, stock {theirs.gigabytes:.2f} GB")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as directory:
        main(sys.argv[1], Path(directory))
