PIVOT (SELECT country, channel, amount FROM {{ ref('sales') }}) ON channel USING sum(amount) ORDER BY country
