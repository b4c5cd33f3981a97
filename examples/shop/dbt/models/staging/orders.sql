SELECT order_id, customer_id, ordered_at, status, channel, amount::DECIMAL(12, 2) AS amount, qty
FROM {{ source('export', 'orders') }}
QUALIFY row_number() OVER (PARTITION BY order_id ORDER BY updated_at DESC, ordered_at DESC) = 1
