SELECT segment, median(amount) AS p50, quantile_cont(amount, 0.95) AS p95 FROM {{ ref('sales') }} GROUP BY ALL ORDER BY ALL
