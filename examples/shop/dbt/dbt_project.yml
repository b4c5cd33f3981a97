# The report of ../report.sql as a dbt project. Run it in the folder of export.py's files:
#     dbt build --project-dir examples/shop/dbt --profiles-dir examples/shop/dbt
name: shop
profile: shop
flags:
  send_anonymous_usage_stats: false
models:
  shop:
    +materialized: table
