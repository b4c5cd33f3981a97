-- The table macros of `refold sql`. Run this text in DuckDB to have them there.

-- No text holds the delimiter U+10FFFF, so each line is one field.
CREATE OR REPLACE TEMP MACRO read_lines(files, max_line_size := 2000000) AS TABLE
SELECT coalesce(line, '') AS line
FROM read_csv(files, columns = {'line': 'VARCHAR'}, auto_detect = false, header = false,
              delim = chr(1114111), quote = '', escape = '', strict_mode = false,
              hive_partitioning = false, max_line_size := max_line_size);

-- The common and combined formats of nginx and Apache. Fields after those are allowed.
CREATE OR REPLACE TEMP MACRO read_access_log(files, max_line_size := 2000000) AS TABLE
SELECT nullif(f.ip, '') AS ip,
       nullif(nullif(f.remote_user, ''), '-') AS remote_user,
       try_strptime(f.ts, '%d/%b/%Y:%H:%M:%S %z') AS ts,
       nullif(f.method, '') AS method,
       nullif(f.path, '') AS path,
       nullif(f.protocol, '') AS protocol,
       TRY_CAST(f.status AS INTEGER) AS status,
       CASE f.bytes WHEN '-' THEN 0 ELSE TRY_CAST(f.bytes AS BIGINT) END AS bytes,
       nullif(nullif(f.referer, ''), '-') AS referer,
       nullif(nullif(f.user_agent, ''), '-') AS user_agent,
       line
FROM (
    -- Capturing is slow, so a line that needs no more than splitting is split.
    SELECT line, CASE WHEN regexp_full_match(
        line,
        '[^ "]+ [^ "]+ [^ "\[]+ \[[^ "\]]+ [^ "\]]+\] "[A-Z]+ [^ "\\]+ HTTP/[0-9.]+" '
        || '[0-9]{3} [0-9]+ "[^"\\]*" "[^"\\]*"(?: .*)?'
    ) THEN {
        ip: word[1], remote_user: word[3], ts: word[4][2:] || ' ' || word[5][:-2],
        method: word[6][2:], path: word[7], protocol: word[8][:-2], status: word[9],
        bytes: word[10], referer: quoted[4], user_agent: quoted[6]
    } ELSE regexp_extract(
        line,
        '^([^ ]+) [^ ]+ ([^\[]+) \[([^\]]+)\] '
        || '"(?:([A-Z-]+) ((?:[^"\\]|\\.)+?)(?: (HTTP/[0-9.]+))?|(?:[^"\\]|\\.)*)" '
        || '([0-9]{3}) ([0-9]+|-)(?: "((?:[^"\\]|\\.)*)" "((?:[^"\\]|\\.)*)")?(?: |$)',
        ['ip', 'remote_user', 'ts', 'method', 'path', 'protocol', 'status', 'bytes', 'referer',
         'user_agent']
    ) END AS f
    FROM (
        SELECT line, string_split(line, ' ') AS word, string_split(line, '"') AS quoted
        FROM read_lines(files, max_line_size := max_line_size)
    )
);
