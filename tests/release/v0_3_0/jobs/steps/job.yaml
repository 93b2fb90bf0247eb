# Every step, with each of its parameters both given and left out.
input: {files: in.parquet}
history:
  past: {by: shop, time: ordered}
filter:
  - {column: status, op: "!=", value: test}
splits:
  ratios: {train: 3, eval: 1}
label_columns: [returned, score]
keep: [id]
drop: [status]
other_columns: drop
features:
  fill_mean: {from: price, steps: [{fill: mean}]}
  fill_median: {from: price, steps: [{fill: median}, log1p, scale_to_z_score]}
  fill_min: {from: count, steps: [{fill: min}, sqrt]}
  fill_max: {from: delta, steps: [{fill: {statistic: max}}, abs]}
  fill_mode: {from: colour, steps: [{fill: mode}]}
  fill_value: {from: sizes, steps: [{fill: {value: 2.5}}]}
  is_missing: {from: tags, steps: [is_missing]}
  log: {from: delta, steps: [log]}
  cast_int: {from: delta, steps: [{cast: int}]}
  cast_float: {from: gift, steps: [{cast: float32}]}
  cast_string: {from: count, steps: [{cast: {dtype: string}}]}
  clip: {from: delta, steps: [{clip: {min: -1, max: 2.5}}]}
  clip_quantiles: {from: price, steps: [{clip: {quantiles: [0.1, 0.9]}}]}

  z_time: {from: ordered, steps: [scale_to_z_score]}
  z_each: {from: point, steps: [{scale_to_z_score: {elementwise: true, output_dtype: float32}}]}
  z_key: {from: price, steps: [{scale_to_z_score_per_key: shop}]}
  z_key_each:
    from: point
    steps: [{scale_to_z_score_per_key: {key: gift, elementwise: true, output_dtype: float32}}]
  z_key_file: {from: delta, steps: [{scale_to_z_score_per_key: {key: shop, key_vocabulary_filename: z_keys}}]}
  unit: {from: sizes, steps: [scale_to_0_1]}
  unit_each: {from: point, steps: [{scale_to_0_1: {elementwise: true}}]}
  unit_key_each: {from: point, steps: [{scale_to_0_1_per_key: {key: shop, elementwise: true}}]}
  unit_key_file: {from: count, steps: [{scale_to_0_1_per_key: {key: shop, key_vocabulary_filename: unit_keys}}]}
  range: {from: count, steps: [scale_by_min_max]}
  range_each: {from: point, steps: [{scale_by_min_max: {output_min: -1, output_max: 3, elementwise: true}}]}
  range_key_each: {from: point, steps: [{scale_by_min_max_per_key: {key: shop, elementwise: true}}]}
  range_key_file:
    from: price
    steps: [{scale_by_min_max_per_key: {key: shop, output_min: -2, output_max: 2, key_vocabulary_filename: range_keys}}]
  gaussian: {from: delta, steps: [scale_to_gaussian]}
  gaussian_each: {from: point, steps: [{scale_to_gaussian: {elementwise: true, output_dtype: float32}}]}
  robust: {from: price, steps: [scale_robust]}
  robust_each: {from: point, steps: [{scale_robust: {elementwise: true}}]}

  buckets: {from: price, steps: [{bucketize: 4}]}
  buckets_weighted: {from: delta, steps: [{fill: 0}, {bucketize: {num_buckets: 3, epsilon: 0.001, weights: weight}}]}
  buckets_each: {from: point, steps: [{bucketize: {num_buckets: 3, elementwise: true}}]}
  buckets_key: {from: price, steps: [{bucketize_per_key: {num_buckets: 2, key: shop}}]}
  buckets_key_weighted:
    from: delta
    steps: [{bucketize_per_key: {num_buckets: 3, key: shop, epsilon: 0.001, weights: weight}}]
  given_buckets: {from: count, steps: [{apply_buckets: [2, 5]}, one_hot]}
  interpolated: {from: price, steps: [{apply_buckets_with_interpolation: {bucket_boundaries: [[5, 10, 40]]}}]}

  colour: [compute_and_apply_vocabulary]
  tags: [{compute_and_apply_vocabulary: {top_k: 4, num_oov_buckets: 2, vocab_filename: tag_list}}]
  visits: [{apply_vocabulary: {feature: tags, num_oov_buckets: 1}}]
  vocab_int: {from: count, steps: [{compute_and_apply_vocabulary: {frequency_threshold: 5, default_value: -7}}]}
  vocab_weighted: {from: colour, steps: [{compute_and_apply_vocabulary: {weights: weight, store_frequency: true}}]}
  vocab_labels: {from: colour, steps: [{compute_and_apply_vocabulary: {labels: gift}}]}
  vocab_adjusted:
    from: shop
    steps: [{compute_and_apply_vocabulary: {labels: gift, use_adjusted_mutual_info: true, min_diff_from_avg: 0.5}}]
  vocab_shuffled: {from: shop, steps: [{compute_and_apply_vocabulary: {fingerprint_shuffle: true}}]}
  vocab_records:
    from: colour
    steps: [{compute_and_apply_vocabulary: {file_format: tfrecord_gzip, reserved_tokens: [<pad>, blue]}}]
  vocab_file: {from: colour, steps: [{apply_vocabulary: {file: colours.txt, default_value: 9, file_format: text}}]}
  hashed: {from: colour, steps: [{hash_strings: 5}, {one_hot: {depth: 6}}]}
  hashed_salted: {from: tags, steps: [{hash_strings: {hash_buckets: 4, key: [3, 7]}}, multi_hot]}
  multi_hot: {from: tags, steps: [{apply_vocabulary: {feature: tags}}, {multi_hot: {depth: 5}}]}
  counted: {from: colour, steps: [count_encode]}
  shares: {from: tags, steps: [{count_encode: {normalize: true}}]}

  digits_gone: {from: code, steps: [strip, {regex_replace: "[0-9]"}]}
  first_swapped:
    from: code
    steps: [strip, {regex_replace: {pattern: "-([0-9]+)", rewrite: '-n\1', replace_global: false}}, {split: "-"}]
  ngrams: {from: note, steps: [lower, split, {ngrams: [1, 2]}]}
  pairs: {from: tags, steps: [{ngrams: {ngram_range: [2, 2], separator: +}}]}
  bag: {from: tags, steps: [{bag_of_words: [1, 2]}]}
  bag_joined: {from: tags, steps: [{bag_of_words: {ngram_range: [2, 3], separator: _}}]}
  words: {from: note, steps: [split, word_count]}
  tfidf: {from: note, steps: [split, {compute_and_apply_vocabulary: {num_oov_buckets: 1}}, tfidf]}
  rough_tfidf: {from: tags, steps: [{hash_strings: 6}, {tfidf: {vocab_size: 6, smooth: false}}]}
  distinct: {from: tags, steps: [deduplicate_tensor_per_row]}

  stacked: {from: [price, delta], steps: [{fill: mean}, stack, scale_to_z_score]}
  crossed: {from: [shop, count], steps: [cross]}
  crossed_ids: {from: [colour, gift], steps: [{cross: /}, {compute_and_apply_vocabulary: 5}]}
  ratio: {from: [price, count], steps: [ratio]}
  wait: {from: [shipped, ordered], steps: [difference]}
  pca: {from: point, steps: [{pca: 2}]}

  year: {from: ordered, steps: [{date_part: year}]}
  quarter: {from: ordered, steps: [{date_part: quarter}]}
  month: {from: ordered, steps: [{date_part: {part: month, cyclic: true}}]}
  day: {from: ordered, steps: [{date_part: day}]}
  day_of_week: {from: ordered, steps: [{date_part: day_of_week}]}
  day_of_year: {from: ordered, steps: [{date_part: day_of_year}]}
  hour: {from: ordered, steps: [{date_part: hour}]}
  minute: {from: ordered, steps: [{date_part: minute}]}
  second: {from: ordered, steps: [{date_part: second}]}
  padded_ids: {from: tags, steps: [{compute_and_apply_vocabulary: {num_oov_buckets: 1}}, {pad: 3}]}
  padded: {from: sizes, steps: [{pad: {length: 2, value: -1}}]}
  photo: [{decode_image: {height: 2, width: 1}}]
  grey: {from: photo, steps: [{decode_image: {height: 1, width: 2, channels: 1}}]}

  max_abs: {from: delta, steps: [scale_max_abs]}
  max_abs_each: {from: point, steps: [{scale_max_abs: {elementwise: true}}]}
  with_nan: {from: price, steps: [keep_missing]}
  z_global: {from: price, steps: [{scale_to_z_score_per_key: {key: colour, unseen: global}}]}
  shared: {from: colour, steps: [{compute_and_apply_vocabulary: {shared: words}}]}
  shared_too: {from: shop, steps: [{compute_and_apply_vocabulary: {shared: words}}]}
  last: {from: sizes, steps: [{pad: {length: 2, keep: last}}]}
  usual: {from: price, steps: [{aggregate: shop}]}
  risk: {from: shop, steps: [{target_encode: score}]}
  doubled: {from: delta, steps: [{python: "doubling.py:doubled"}]}

  z_key_tft: {from: price, steps: [{scale_to_z_score_per_key: {key: colour, unseen: tft}}]}
  unit_key_global: {from: price, steps: [{scale_to_0_1_per_key: {key: colour, unseen: global}}]}
  range_key_missing: {from: price, steps: [{scale_by_min_max_per_key: {key: colour, unseen: missing}}]}
  left: {from: sizes, steps: [{pad: {length: 3, side: left, value: -1}}]}
  recent: {from: past.count, steps: [{window: {last: 2}}]}
  total: {from: past.count, steps: [{window: {within: 90d, statistic: sum}}]}
