shop:
  target: refold
  outputs:
    refold:
      type: refold
      path: shop.duckdb
      threads: 2
    duckdb:
      type: duckdb
      path: plain.duckdb
      threads: 2
