input:
  types: {shop: string}
features:
  price:
    - bucketize_per_key: {key: shop, num_buckets: 10}
