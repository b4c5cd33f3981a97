-- The table functions of `refold sql`, as macros. Run this text in DuckDB to have them there.
-- DuckDB reads only UTF-8 this way, and ends a line at a lone CR too.

-- No text holds the delimiter U+10FFFF, so each line is one field.
CREATE OR REPLACE TEMP MACRO read_lines(files, max_line_size := 2000000) AS TABLE
SELECT coalesce(line, '') AS line
FROM read_csv(files, columns = {'line': 'VARCHAR'}, auto_detect = false, header = false,
              delim = chr(1114111), quote = '', escape = '', strict_mode = false,
              hive_partitioning = false, max_line_size := max_line_size);

-- The common and combined formats of nginx and Apache. Fields after those are allowed, and before
-- them a virtual host or a list of forwarded addresses. An address that stands before the client's
-- is a host only under `virtual_hosts`.
CREATE OR REPLACE TEMP MACRO read_access_log(files, max_line_size := 2000000, virtual_hosts := false) AS TABLE
SELECT nullif(split_part(if(has_host OR f.first = '-' AND has_two, f.second, f.first), ',', 1), '') AS ip,
       nullif(nullif(if(has_two, f.user_after_two, f.user_after_dash || f.user_after_ident), ''), '-') AS remote_user,
       coalesce(try_strptime(f.ts, ['%d/%b/%Y:%H:%M:%S %z', '%d/%b/%Y:%H:%M:%S.%f %z']),
                TRY_CAST(regexp_replace(f.ts, ' ([+-]\d+:?\d*)$', '\1') AS TIMESTAMPTZ),
                try_strptime(f.ts, ['%d/%b/%Y:%H:%M:%S', '%d/%b/%Y:%H:%M:%S.%f'])::TIMESTAMPTZ) AS ts,
       nullif(f.method, '') AS method,
       nullif(f.path, '') AS path,
       nullif(f.protocol, '') AS protocol,
       TRY_CAST(f.status AS INTEGER) AS status,
       CASE f.bytes WHEN '-' THEN 0 ELSE TRY_CAST(f.bytes AS BIGINT) END AS bytes,
       nullif(nullif(f.referer, ''), '-') AS referer,
       nullif(nullif(f.user_agent, ''), '-') AS user_agent,
       line,
       if(has_host, f.first, NULL) AS host
FROM (
    SELECT line, f, f.second <> '' AS has_two,
           has_two AND f.first <> '-' AND NOT contains(f.first, ',') AND (virtual_hosts OR NOT
               regexp_full_match(f.first, '[0-9.]+|[0-9A-Fa-f.]*:[0-9A-Fa-f.]*:[0-9A-Fa-f:.]*')
           ) AS has_host
    FROM (
        -- Capturing is slow, so a line that needs no more than splitting is split.
        SELECT *, CASE WHEN regexp_full_match(
            line,
            '[^ ",\[]+ - [^ "\[]+ \[[^ "\[\]]+ [^ "\[\]]+\] "[A-Z]+ [^ "\\]+ HTTP/[0-9.]+" '
            || '[0-9]{3} [0-9]+ "[^"\\]*" "[^"\\]*"(?: .*)?'
        ) THEN {
            first: word[1], user_after_dash: word[3], second: '', user_after_two: '',
            user_after_ident: '', ts: word[4][2:] || ' ' || word[5][:-2],
            method: word[6][2:], path: word[7], protocol: word[8][:-2], status: word[9],
            bytes: word[10], referer: quoted[4], user_agent: quoted[6]
        } ELSE regexp_extract(
            line,
            '^([^ ,]+(?:, ?[^ ,]+)*) (?:- ([^\[]+)|([^ ,]+(?:, ?[^ ,]+)*) - ([^\[]+)|[^ ,]+ ([^ \[]+)) '
            || '\[([^\[\]]+)\] "(?:([A-Z-]+) ((?:[^"\\]|\\.)+?)(?: (HTTP/[0-9.]+))?|(?:[^"\\]|\\.)*)" '
            || '([0-9]{3}) ([0-9]+|-)(?: "((?:[^"\\]|\\.)*)" "((?:[^"\\]|\\.)*)")?(?: |$)',
            ['first', 'user_after_dash', 'second', 'user_after_two', 'user_after_ident', 'ts',
             'method', 'path', 'protocol', 'status', 'bytes', 'referer', 'user_agent']
        ) END AS f
        FROM (
            SELECT *, string_split(line, ' ') AS word, string_split(line, '"') AS quoted
            FROM read_lines(files, max_line_size := max_line_size)
        )
    )
);
