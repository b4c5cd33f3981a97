SELECT ordered_at::DATE AS day, country, count(*) AS orders, sum(amount) AS revenue, max(amount) AS largest
FROM {{ ref('sales') }} WHERE status <> 'returned' GROUP BY ALL ORDER BY ALL
