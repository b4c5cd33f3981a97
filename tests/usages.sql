-- One script a line, for `usages.py`, which fills in what stands in angle brackets.
<sums of 't.csv'>
<sums of read_parquet('t.parquet')>
<sums of 't.jsonl'>
FROM 't.csv'
FROM t.csv LIMIT 3 OFFSET 2
SELECT n, n, n + 1, NULL, [n], {'a': day} FROM 't.csv' WHERE n < 4
SELECT k AS a, max(n) AS a, NULL, max(day) - INTERVAL 1 DAY, to_days(k::INT) FROM 't.csv' GROUP BY k ORDER BY 1
SELECT max(n)::HUGEINT << 80, max(n)::UHUGEINT, 'a'::ENUM('a', 'b'), '1'::JSON, '1'::BIT FROM 't.csv'
SELECT union_value(x := max(n)), [to_days(1)], max(n)::VARIANT FROM 't.csv'
SELECT MAP {1: max(n)}, max(day)::TIMESTAMPTZ::VARCHAR, 'x'::BLOB, max(day)::TIMESTAMP_NS FROM 't.csv'
SELECT count(*) FROM 't.csv' WHERE n < 0 GROUP BY k
SELECT n, rank() OVER (PARTITION BY k ORDER BY n DESC) FROM 't.csv' ORDER BY 2, 1 LIMIT 5
WITH t AS (FROM 't.csv') SELECT (SELECT max(n) FROM t), count(*) FROM t
WITH RECURSIVE r(i) AS (SELECT min(n) FROM 't.csv' UNION ALL SELECT i + 1 FROM r WHERE i < 3) FROM r
PIVOT (SELECT k, n, n % 2 AS odd FROM 't.csv') ON k USING sum(n) ORDER BY odd
DESCRIBE 't.csv'
SELECT column_name, min, max FROM (SUMMARIZE 't.csv')
SELECT count(*) FROM 't.csv' WHERE n IN (<many numbers>)
SELECT current_database(), current_catalog, current_schema(), count(*) FROM 't.csv'
SELECT count(*) FROM 't.csv' WHERE day < current_date AND day < now()
SELECT max(word COLLATE nocase) FROM 't.csv'
SELECT filename, count(*) FROM read_csv('t*.csv') GROUP BY ALL
<joined with 'k.csv'>
CREATE TABLE x AS FROM 't.csv'; <sums of x>
CREATE TABLE x AS FROM 't.csv'; UPDATE x SET n = 0 WHERE k = 1; <sums of x>
CREATE TABLE x AS FROM 't.csv'; CREATE TABLE y AS FROM x WHERE k > 0; <sums of y>
CREATE TABLE x AS FROM 't.csv'; SELECT max(price::VARCHAR), max(rowid) FROM x
CREATE TABLE x AS FROM 't.csv'; SELECT min(price::VARCHAR) FROM x WHERE n = 10
CREATE TABLE x AS <sums of 't.csv'>; CREATE TABLE y AS SELECT max(total) FROM x; FROM y
CREATE TABLE x(a, b) AS <sums of 't.csv'>; SELECT sum(b) FROM x
CREATE TEMP TABLE x AS <sums of 't.csv'>; CREATE TABLE x AS SELECT 1; SELECT sum(total) FROM x
CREATE TABLE x AS SELECT 7 AS total; CREATE TABLE IF NOT EXISTS x AS <sums of 't.csv'>; SELECT sum(total) FROM x
CREATE TABLE x AS <sums of 't.csv'>; ALTER TABLE x RENAME TO y; SELECT sum(total) FROM y
CREATE TABLE x AS <sums of 't.csv'>; DESCRIBE x
CREATE TABLE x AS SELECT max(n) AS a, min(n) AS a, NULL AS b FROM 't.csv'; FROM x
CREATE TABLE x AS SELECT count(*), now() > '2000-01-01' FROM 't.csv'; FROM x
CREATE TABLE x AS PIVOT (SELECT k, n FROM 't.csv') ON k USING sum(n); FROM x
CREATE TABLE x(a INT, b DECIMAL(20, 1), c TEXT, d DATE); INSERT INTO x SELECT k, sum(n), count(*), NULL FROM 't.csv' GROUP BY k ORDER BY k
CREATE TABLE x(k INT PRIMARY KEY, n INT); INSERT INTO x VALUES (1, 1); INSERT INTO x SELECT k, max(n) FROM 't.csv' GROUP BY k ORDER BY k ON CONFLICT DO NOTHING
CREATE TABLE x(k INT, label TEXT); COPY x FROM 'k.csv'
CREATE TABLE x AS SELECT 1 AS k, '' AS s; UPDATE x SET s = label FROM 'k.csv' f WHERE f.k = x.k
CREATE VIEW v AS FROM 'k.csv'; CREATE TABLE x AS FROM range(9) t(k); DELETE FROM x USING v WHERE v.k = x.k
CREATE VIEW v(a, b) AS SELECT k, n FROM 't.csv'; SELECT a, sum(b) FROM v GROUP BY a ORDER BY a
CREATE SCHEMA s; CREATE VIEW s.v AS FROM 't.csv'; CREATE VIEW s.w AS FROM v WHERE k > 0; CREATE TABLE v AS SELECT 1 AS k, 1 AS n; <sums of s.w>
CREATE SCHEMA s; CREATE VIEW s.v AS FROM 't.csv'; CREATE VIEW v AS FROM s.v LIMIT 4; USE s; <sums of v>
CREATE TABLE labels AS SELECT 1 AS k, 'x' AS label; CREATE VIEW v AS FROM labels; WITH labels AS (SELECT 2 AS k) <joined with v>
CREATE MACRO twice(x) AS 2 * x; CREATE MACRO four(x) AS twice(twice(x)); SELECT sum(four(n)) FROM 't.csv'
CREATE MACRO plus(x, y := 2) AS x + y; SELECT sum(plus(n)) FROM 't.csv'
CREATE MACRO abs(x) AS 1; SELECT sum(abs(n)) FROM 't.csv'
CREATE MACRO rows_of(key) AS TABLE FROM 't.csv' WHERE k = key; <sums of rows_of(1)>
CREATE TYPE mood AS ENUM ('w1', 'w0'); SELECT max(word::mood) FROM 't.csv' WHERE n < 2
CREATE SEQUENCE s; SELECT max(nextval('s')) FROM 't.csv'
SET VARIABLE path = 't.csv'; SET VARIABLE least = 5; SELECT count(*) FROM read_csv(getvariable('path')) WHERE n > getvariable('least')
SET VARIABLE most = (SELECT max(n) FROM 't.csv'); SELECT getvariable('most')
SET integer_division = true; SELECT sum(n / 2) FROM 't.csv'
SET TimeZone = 'Asia/Tokyo'; SELECT max(epoch(day::TIMESTAMPTZ)) FROM 't.csv'
SET default_order = 'desc'; <sums of 't.csv'>
SET preserve_identifier_case = false; SELECT sum(n) AS Total FROM 't.csv'
COPY (<sums of 't.csv'>) TO 'out.csv'; FROM 'out.csv'
<sums of 't.csv'>; CREATE TABLE x(i INT)
BEGIN; CREATE TABLE x AS <sums of 't.csv'>; SELECT sum(total) FROM x; ROLLBACK; <sums of 't.csv'>
CREATE TABLE x AS FROM range(500001) t(k); CREATE TABLE y AS PIVOT (SELECT k, n FROM 't.csv' JOIN x USING (k)) ON k USING sum(n)

-- These fail.
FROM 'absent.csv'
SELECT absent FROM 't.csv'
SELECT sum(n) FROM 't.csv' JOIN absent USING (k)
SELECT absent(n) FROM 't.csv'
SELECT sum(word::INT) FROM 't.csv'
SELECT sum(n * 9223372036854775807) FROM 't.csv'
SELECT max(if(n = 70, error('seventy'), n)) FROM 't.csv'
FROM read_csv('t.csv', nonsense := 1)
SELECT FROM WHERE 't.csv'
SELECT max(n) FROM 't.csv' WHERE k = ?
CREATE VIEW v AS SELECT absent FROM 't.csv'
CREATE TABLE x AS <sums of 't.csv'>; CREATE TABLE x AS <sums of 't.csv'>
CREATE TABLE x(k INT PRIMARY KEY); INSERT INTO x SELECT k FROM 't.csv'
SET enable_external_access = false; <sums of 't.csv'>
SET disabled_filesystems = 'LocalFileSystem'; <sums of 't.csv'>
