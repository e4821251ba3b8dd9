download_url: https://zenodo.org/records/6090214/files/lastfm-dataset-360K.tar.gz
download_md5: 635e6ed3fc873aa4ba33aba0ebce02b1
sensitive_attributes: [gender]
attribute_bins:
  age: [25, 35]                  # the FairGo paper has three classes, but gives no edges
eval_args: {split: {RS: [7, 1, 2]}, order: RO}

when:
  task=click:
    threshold: {rating: 2.5}
    eval_args: {group_by: none}
