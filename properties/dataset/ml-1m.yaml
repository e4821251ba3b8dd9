download_url: https://files.grouplens.org/datasets/movielens/ml-1m.zip
download_md5: c4d9eecfca2ab87c1945afe126590906
sensitive_attributes: [gender]

group_labels:
  age: {1: under 18, 18: 18-24, 25: 25-34, 35: 35-44, 45: 45-49, 50: 50-55, 56: 56 and over}
  occupation: {0: other, 1: educator, 2: artist, 3: clerical, 4: college student,
               5: customer service, 6: health care, 7: executive, 8: farmer, 9: homemaker,
               10: school student, 11: lawyer, 12: programmer, 13: retired, 14: sales,
               15: scientist, 16: self-employed, 17: engineer, 18: tradesperson, 19: unemployed,
               20: writer}

# The two extremes of the MACE paper. Groups that are not listed share what is left equally.
shift_distributions:
  occupation:
    extreme_1:
      given: gender
      by_group:
        F: {8: 0.2, 11: 0.2, 15: 0.2, 18: 0.2, 19: 0.2}
        M: {3: 0.2, 8: 0.2, 9: 0.2, 18: 0.2, 19: 0.2}
    extreme_2: {20: 0.4}

when:
  task=click:
    sensitive_attributes: [occupation]
