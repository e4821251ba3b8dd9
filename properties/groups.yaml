# For runs, and for the commands that read your own tables.
# NA and None are not here: they may be North America, or no religion.
unknown_values: [unknown, unk, unspecified, not specified, undisclosed, not disclosed, not given,
                 not stated, not available, prefer not to say, prefer not to answer, declined,
                 missing, undefined, "null", "nan", "n/a", "n.a.", "#n/a", "<na>", '\N', "?", "--", "."]
merge_spellings: true
bin_numbers: true
