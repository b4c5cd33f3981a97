SELECT o.*, c.country, c.segment
FROM {{ ref('orders') }} o LEFT JOIN {{ ref('customers') }} c USING (customer_id)
