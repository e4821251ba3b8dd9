extends: stock/common.yaml
task: ranking
repeatable: true
eval_args: {split: {LS: valid_and_test}, order: TO}

when:
  base_model=DIEN|RecBoleDIN, task=ranking:
    # Each candidate needs its own pass over the history.
    eval_args: {mode: uni100}
  base_model=GRU4RecKG:
    additional_feat_suffix: [ent]
    alias_of_entity_id: [ent_id]
    preload_weight: {ent_id: ent_emb}
  base_model=KSR:
    additional_feat_suffix: [ent, rel]
    alias_of_entity_id: [ent_id]
    alias_of_relation_id: [rel_id]
    preload_weight: {ent_id: ent_emb, rel_id: rel_emb}
