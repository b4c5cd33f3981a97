{{ config(materialized='view') }}

SELECT customer_id, lower(email) AS email, country, segment FROM {{ source('export', 'customers') }}
