input:
  types: {shop: string}
features:
  price:
    - scale_to_z_score_per_key: {key: shop}
