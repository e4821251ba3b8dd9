"""The six models that RecBole 1.2.0 computes wrongly, each against an independent answer."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
import yaml
from recbole.data.interaction import Interaction
from recbole.quick_start import load_data_and_model
from stock_script import SEQUENTIAL, stock_run
from support import config, trained
from torch.nn import functional

import recbole_fair
from recbole_fair.runs.experiment import Experiment

HISTORIES = [[3], [5, 9, 2], [1, 2, 3, 4, 5, 6]]
GENDER = {"sensitive_attributes": ["gender"], "metrics": ["NDCG"], "floor_draws": 5}
both_settings = pytest.mark.parametrize("repair_model", [True, False])


def build_model(name, repair_model, **options):
    """Return RecBole's model with random weights of a size at which every input matters."""
    if name in ("SHAN", "BERT4Rec", "CORE"):
        options["MAX_ITEM_LIST_LENGTH"] = 6
    settings = config(name, task="ranking", repair_model=repair_model, **options)
    model = Experiment(settings).model.backbone.net.eval()
    torch.manual_seed(0)
    for parameter in model.parameters():
        torch.nn.init.normal_(parameter, std=0.3)
    return model


def pad_right(histories):
    return torch.tensor([history + [0] * (6 - len(history)) for history in histories])


def build_batch(**columns):
    """Return the batch of `HISTORIES`, each with one target item."""
    lengths = torch.tensor([len(history) for history in HISTORIES])
    ids = {"user_id": torch.tensor([1, 2, 3]), "item_id": torch.tensor([7, 8, 9])}
    return Interaction(
        ids | {"item_id_list": pad_right(HISTORIES), "item_length": lengths} | columns
    )


def is_close(actual, expected):
    return torch.allclose(actual.flatten().float(), expected.flatten().float(), atol=1e-4)


@both_settings
def test_random_covers_the_catalogue_as_independent_lists_do(repair_model):
    model = build_model("Random", repair_model)
    scores = model.full_sort_predict(Interaction({"user_id": torch.arange(100)})).view(100, -1)
    # 100 independent lists of a quarter of the items miss an item with probability 0.75 ** 100.
    assert (len(scores.topk(10).indices.unique()) == model.n_items) == repair_model
    batch = build_batch()
    assert (
        is_close(model.predict(batch), scores[batch["user_id"], batch["item_id"]]) == repair_model
    )


@both_settings
def test_pop_counts_each_training_row_once(repair_model):
    experiment = trained(config("Pop", task="ranking", repair_model=repair_model))
    counts = experiment.model.backbone.net.item_cnt.flatten().tolist()
    expected = np.bincount(experiment.train_split.rows().items, minlength=len(counts))
    assert (counts == expected.tolist()) == repair_model


@both_settings
def test_fism_applies_one_sigmoid(repair_model):
    model = build_model("FISM", repair_model, alpha=0.5)
    batch, logits = build_batch(label=torch.tensor([1.0, 0, 1])), []
    for user, item in zip(batch["user_id"], batch["item_id"], strict=True):
        history = model.history_item_matrix[user][: model.history_lens[user]]
        target = model.item_dst_embedding(item)
        similarity = sum(model.item_src_embedding(other) @ target for other in history)
        bias = model.user_bias[user] + model.item_bias[item]
        logits.append(similarity / len(history) ** 0.5 + bias)
    probabilities = torch.stack(logits).sigmoid()
    loss = functional.binary_cross_entropy(probabilities, batch["label"]) + model.reg_loss()
    assert is_close(model.predict(batch), probabilities) == repair_model
    assert is_close(model.calculate_loss(batch), loss) == repair_model


@both_settings
@pytest.mark.parametrize("name", ["SHAN", "CORE"])
def test_predict_agrees_with_the_full_ranking(name, repair_model):
    model = build_model(name, repair_model)
    batch = build_batch()
    if name == "SHAN":
        padded = [[0] * (6 - len(history)) + history for history in HISTORIES]
        batch[model.INVERSE_ITEM_SEQ] = torch.tensor(padded)
    ranked = model.full_sort_predict(batch)[torch.arange(3), batch["item_id"]]
    assert is_close(model.predict(batch), ranked) == repair_model


def compute_cloze_logits(model, sequence, position):
    output = model.forward(pad_right([sequence]))[0, position]
    return model.item_embedding.weight[: model.n_items] @ output + model.output_bias


@both_settings
def test_bert4rec_reads_all_of_a_short_history(repair_model):
    model = build_model("BERT4Rec", repair_model)
    sequences = [[*history, model.mask_token][-6:] for history in HISTORIES]
    expected = torch.stack([compute_cloze_logits(model, s, len(s) - 1) for s in sequences])
    batch = build_batch()
    assert is_close(model.full_sort_predict(batch), expected) == repair_model
    assert is_close(model.predict(batch), expected[[0, 1, 2], [7, 8, 9]]) == repair_model


@both_settings
@pytest.mark.parametrize("loss_type", ["CE", "BPR"])
def test_bert4rec_learns_from_the_first_position(loss_type, repair_model):
    model = build_model("BERT4Rec", repair_model, loss_type=loss_type)
    mask = model.mask_token
    sequences = [[mask], [mask, 9, mask]]
    batch = {
        model.MASK_ITEM_SEQ: pad_right(sequences),
        model.MASK_INDEX: torch.tensor([[0, 0], [0, 2]]),
        model.POS_ITEMS: torch.tensor([[0, 3], [5, 2]]),
        model.NEG_ITEMS: torch.tensor([[0, 11], [11, 11]]),
    }
    losses = []
    for row, position, item in [(0, 0, 3), (1, 0, 5), (1, 2, 2)]:
        logits = compute_cloze_logits(model, sequences[row], position)
        by_type = {"CE": logits.softmax(0)[item], "BPR": (logits[item] - logits[11]).sigmoid()}
        losses.append(-by_type[loss_type].log())
    assert is_close(model.calculate_loss(Interaction(batch)), sum(losses) / 3) == repair_model


@both_settings
def test_a_checkpoint_is_scored_as_the_script_that_saved_it_did(repair_model, featured):
    options = SEQUENTIAL | {"epochs": 1} | ({} if repair_model else {"repair_model": False})
    path, expected = stock_run("SHAN", featured, **options)
    if not repair_model:
        # RecBole on its own does not record the option.
        contents = torch.load(path, weights_only=False)
        del contents["config"].final_config_dict["repair_model"]
        torch.save(contents, path, pickle_protocol=4)
    result = recbole_fair.evaluate(path, **GENDER)
    assert result["test"]["ndcg@10"] == pytest.approx(expected["ndcg@10"], abs=2e-6)
    assert any("RecBole 1.2.0's SHAN" in text for text in result["findings"]) != repair_model
    assert (load_data_and_model(path)[1].known_defect is None) == repair_model


def test_a_run_stored_before_the_repairs_keeps_its_results():
    options = {"task": "ranking", "output_dir": "run", "show_progress": False}
    stored = recbole_fair.run("Random", "tiny", repair_model=False, **options, **GENDER)
    settings = yaml.safe_load(Path("run/config.yaml").read_text())
    del settings["repair_model"]
    Path("run/config.yaml").write_text(yaml.safe_dump(settings | {"format_version": 7}))
    assert recbole_fair.evaluate("run")["test"] == stored["test"]


def test_a_sequential_model_can_be_the_first_import_of_recbole():
    script = (
        "import recbole_fair;"
        "from recbole.model.sequential_recommender import BERT4Rec, CORE, SHAN;"
        "assert all(hasattr(model.__init__, '__wrapped__') for model in (BERT4Rec, CORE, SHAN))"
    )
    process = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert process.returncode == 0, process.stderr
