"""Do our probes find what stock classifiers find? `python benchmarks/probes.py RUN [RUN ...]`.

Each RUN is the output directory of a filter's `run` or `debias`, with hidden users and an attribute
of two groups. scikit-learn's classifiers learn from the known users and are tested on the hidden.
"""

import json
import sys
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.ensemble import ExtraTreesClassifier, HistGradientBoostingClassifier
from sklearn.metrics import roc_auc_score
from sklearn.preprocessing import scale
from sklearn.svm import SVC


def compare_probes(run: Path) -> dict[str, Any]:
    result = json.loads((run / "result.json").read_bytes())
    (attribute,), users = result["groups"], pd.read_parquet(run / "users.parquet")
    users = users.dropna(subset=[attribute])
    vectors, hidden = (
        scale(np.stack(users["vector"]).astype(float)),
        users["attribute_hidden"].to_numpy(),
    )
    labels, aucs = (users[attribute] == users[attribute].iloc[0]).to_numpy(), {}
    classifiers = {
        "boosted trees": HistGradientBoostingClassifier(max_iter=80, early_stopping=False),
        "SVM": SVC(),
        "extra trees": ExtraTreesClassifier(random_state=0),
    }
    for name, model in classifiers.items():
        model.fit(vectors[~hidden], labels[~hidden])
        if name == "SVM":
            scores = model.decision_function(vectors[hidden])
        else:
            scores = model.predict_proba(vectors[hidden])[:, 1]
        aucs[name] = roc_auc_score(labels[hidden], scores)
    ours, (outcome,) = result["test"][f"probe/{attribute}"], result["outcomes"]
    return {
        "run": run.name,
        "width": vectors.shape[1],
        "ours": ours,
        **aucs,
        "ours less the best": ours - max(aucs.values()),
        "removed": outcome["removed"]["value"],
        "accuracy kept": 1 - outcome["accuracy_loss"],
    }


if __name__ == "__main__":
    table = pd.DataFrame([compare_probes(Path(run)) for run in sys.argv[1:]])
    print(table.to_markdown(index=False, floatfmt=".3f"))
    print(table["ours less the best"].agg(["mean", "min", "max"]).round(3).to_string())
