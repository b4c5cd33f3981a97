-- Which airlines leave New York on time?
SELECT name AS airline,
       count(*) AS flights,
       count(*) FILTER (dep_time IS NULL) AS cancelled,
       round(avg(dep_delay), 2) AS mean_delay,
       max(dep_delay) AS worst_delay
FROM read_csv('flights.csv', nullstr = 'NA') JOIN 'airlines.csv' USING (carrier)
GROUP BY ALL
ORDER BY flights DESC
LIMIT 5
