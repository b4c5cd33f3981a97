sources:
  - name: export
    config:
      meta:
        external_location: "{name}.csv"
    tables:
      - name: orders
      - name: customers
