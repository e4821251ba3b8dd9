metrics: [AUC, LogLoss, CGF_DP, CGF_EO, Delta_DP, Delta_EO, GroupAccuracy,
          Probe, Neighbourhood_Probe, List_Probe]
watched_metrics: []
bootstrap_resamples: 200
small_group_size: 30
tail_ratio: 0.1
shift_mode: relabel
shift_draws: 50
shift_distributions: {}
probe_users: 20000

when:
  task=rating:
    metrics: [RMSE, MAE, Delta_DP, Statistical_Parity, Equal_Opportunity, Yao_Huang,
              Differential_Fairness, GroupAccuracy, Probe, Neighbourhood_Probe, List_Probe]
  task=ranking:
    metrics: [NDCG, Recall, DP, EO, GroupAccuracy, Probe, Neighbourhood_Probe, List_Probe]
