WITH starts AS (
  SELECT customer_id, ordered_at,
         coalesce(ordered_at - lag(ordered_at) OVER visits > INTERVAL 3 DAY, true) AS is_first
  FROM {{ ref('sales') }} WINDOW visits AS (PARTITION BY customer_id ORDER BY ordered_at)
), sprees AS (
  SELECT customer_id, sum(is_first::INT) OVER (PARTITION BY customer_id ORDER BY ordered_at) AS spree FROM starts
)
SELECT orders, count(*) AS sprees
FROM (SELECT count(*) AS orders FROM sprees GROUP BY customer_id, spree) GROUP BY ALL ORDER BY ALL
