WITH firsts AS (SELECT customer_id, date_trunc('month', min(ordered_at)) AS cohort FROM {{ ref('sales') }} GROUP BY ALL)
SELECT cohort, date_diff('month', cohort, ordered_at) AS month, count(DISTINCT customer_id) AS customers
FROM {{ ref('sales') }} JOIN firsts USING (customer_id) GROUP BY ALL ORDER BY ALL
