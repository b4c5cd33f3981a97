-- The geometry functions of `refold sql`, as macros. Coordinates are in degrees. A latitude beyond
-- 90 either way, a longitude beyond 360, NaN and infinity are no place, and give NULL.
-- The macros whose names start with `refold_` are only the others' parts.

CREATE OR REPLACE TEMP MACRO refold_latitude(lat) AS
CASE WHEN abs(lat::DOUBLE) <= 90 THEN lat::DOUBLE END;

-- The same meridian, at least -180 and less than 180.
CREATE OR REPLACE TEMP MACRO refold_longitude(lon) AS
CASE WHEN abs(lon::DOUBLE) < 180 OR lon::DOUBLE = -180 THEN lon::DOUBLE
     WHEN abs(lon::DOUBLE) <= 360 THEN lon::DOUBLE - 360 * sign(lon::DOUBLE) END;

CREATE OR REPLACE TEMP MACRO refold_haversine(angle) AS pow(sin(radians(angle) / 2), 2);

-- The angle that a distance spans at the centre of the earth.
CREATE OR REPLACE TEMP MACRO refold_angle(metres) AS
CASE WHEN metres::DOUBLE < 0 THEN -1
     WHEN NOT isnan(metres::DOUBLE) THEN least(degrees(metres::DOUBLE / 6371008.8), 180) END;

-- By great circle. The circle itself is inside. A cosine is written as a sine, which is exactly 0
-- at a pole. Half way round the earth takes in all of it, however the sum is rounded.
CREATE OR REPLACE TEMP MACRO within_distance(lat, lon, lat0, lon0, metres) AS
CASE WHEN refold_longitude(lon) + refold_longitude(lon0) IS NULL THEN NULL
     WHEN abs(refold_latitude(lat) - refold_latitude(lat0)) > refold_angle(metres) THEN false
     ELSE refold_haversine(refold_latitude(lat) - refold_latitude(lat0))
          + sin(radians(90 - abs(refold_latitude(lat))))
            * sin(radians(90 - abs(refold_latitude(lat0))))
            * refold_haversine(refold_longitude(lon) - refold_longitude(lon0))
          <= refold_haversine(refold_angle(metres)) + (refold_angle(metres) = 180)::INTEGER
END;

-- Below, `list_transform([value], lambda name: …)[1]` gives a value a name. Fields are written as
-- `e['x1']`, since `e.x1` would mean a column if the query had a table `e`.

-- A polygon's edges in order, each with the degrees that it `runs` to the east. It takes the shorter
-- way round. One of 360 degrees goes all the way if the polygon has a side at both its ends.
CREATE OR REPLACE TEMP MACRO refold_ring(corners) AS
list_transform([corners::DOUBLE[][]], lambda ring:
    list_transform([list_zip(ring, ring[2:] || ring[:1])], lambda pairs:
        list_transform(
            list_transform(pairs, lambda pair: {
                y1: CASE WHEN len(pair[1]) = 2 THEN refold_latitude(pair[1][1]) END,
                x1: refold_longitude(pair[1][2]),
                y2: refold_latitude(pair[2][1]),
                x2: refold_longitude(pair[2][2]),
                lon1: pair[1][2],
                lon2: pair[2][2]
            }),
            lambda e: {y1: e['y1'], x1: e['x1'], y2: e['y2'], x2: e['x2'], runs: CASE
                WHEN abs(e['x2'] - e['x1']) > 180
                    THEN e['x2'] - e['x1'] - 360 * sign(e['x2'] - e['x1'])::DOUBLE
                WHEN abs(e['x2'] - e['x1']) = 180 THEN 180 * sign(e['lon2'] - e['lon1'])::DOUBLE
                WHEN e['x2'] = e['x1'] AND abs(e['lon2'] - e['lon1']) = 360 AND list_has_all(
                    list_transform(pairs, lambda side: CASE
                        WHEN side[1][2] = side[2][2] AND side[1][1] <> side[2][1] THEN side[1][2] END),
                    [e['lon1'], e['lon2']]
                ) THEN e['lon2'] - e['lon1']
                ELSE e['x2'] - e['x1'] END}
        )
    )[1]
)[1];

-- A polygon's boundary on the map, as segments from west to east. NULL unless it has three corners
-- or more, and all are places. An edge across the date line is there once for each side of the map.
-- A ring that goes round the earth encloses the pole on whose side it mostly lies, and the segment
-- along that pole closes it. A pole that is a corner has that segment twice, which encloses nothing.
CREATE OR REPLACE TEMP MACRO refold_segments(corners) AS
list_transform([refold_ring(corners)], lambda ring: CASE
    WHEN len(ring) >= 3 AND len(list_filter(ring, lambda e: e['x1'] + e['y1'] IS NULL)) = 0 THEN
    flatten(list_transform(
        list_transform(ring, lambda e: CASE WHEN e['runs'] >= 0 THEN e ELSE
            {y1: e['y2'], x1: e['x2'], y2: e['y1'], x2: e['x1'], runs: -e['runs']} END),
        lambda e: CASE WHEN e['runs'] = 0 OR e['x1'] < e['x2']
            THEN [{y1: e['y1'], x1: e['x1'], y2: e['y2'], x2: e['x2']}]
            ELSE [{y1: e['y1'], x1: e['x1'], y2: e['y2'], x2: e['x2'] + 360},
                  {y1: e['y1'], x1: e['x1'] - 360, y2: e['y2'], x2: e['x2']}] END
    )) || list_transform([{
        turns: round(list_sum(list_transform(ring, lambda e: e['runs'])) / 360),
        north: list_sum(list_transform(ring, lambda e: e['runs'] * (e['y1'] + e['y2']))),
        poles: list_filter(list_transform(ring, lambda e: e['y1']), lambda y: abs(y) = 90)
    }], lambda whole: list_transform(
        whole['poles'] || whole['poles'] || CASE WHEN whole['turns'] % 2 = 0 THEN []
            WHEN whole['turns'] * whole['north'] >= 0 THEN [90] ELSE [-90] END,
        lambda y: {y1: y, x1: -180::DOUBLE, y2: y, x2: 180::DOUBLE}
    ))[1] END
)[1];

CREATE OR REPLACE TEMP MACRO refold_box(boundary) AS
list_transform([boundary], lambda segments: {
    south: list_min(list_transform(segments, lambda e: least(e['y1'], e['y2']))),
    north: list_max(list_transform(segments, lambda e: greatest(e['y1'], e['y2']))),
    west: list_min(list_transform(segments, lambda e: e['x1'])),
    east: list_max(list_transform(segments, lambda e: e['x2']))
})[1];

-- Which of 64 bands, from the west of a box to its east, has this longitude.
CREATE OR REPLACE TEMP MACRO refold_band(x, box) AS
floor((x - box['west']) * (64 / (box['east'] - box['west'] + 1e-6)))::INTEGER + 1;

-- The segments in each band of a polygon. DuckDB works this out once for a constant, and a point
-- then meets only the few segments of its band.
CREATE OR REPLACE TEMP MACRO refold_bands(corners) AS
list_transform([refold_segments(corners)], lambda boundary:
    list_transform([refold_box(boundary)], lambda box: {
        west: box['west'],
        east: box['east'],
        bands: list_transform(range(1, 65), lambda band: list_filter(boundary, lambda e:
            band BETWEEN refold_band(e['x1'], box) AND refold_band(e['x2'], box)))
    })[1]
)[1];

-- Positive if the point lies north of the segment's line, and 0 if it lies on it.
CREATE OR REPLACE TEMP MACRO refold_side(y, x, e) AS
(e['x2'] - e['x1']) * (y - e['y1']) - (e['y2'] - e['y1']) * (x - e['x1']);

-- `point` is `[(y, x, the segments of its band)]`. It is inside if an odd number of them lie due north
-- of it. One on which it lies counts as NaN, so the boundary is inside too. No band gives NULL.
CREATE OR REPLACE TEMP MACRO refold_is_enclosed(point) AS
list_transform(point, lambda p: coalesce(list_sum(list_transform(
    list_filter(p[3], lambda e: p[2] BETWEEN e['x1'] AND e['x2'] AND refold_side(p[1], p[2], e) <= 0),
    lambda e: CASE WHEN refold_side(p[1], p[2], e) < 0 THEN (p[2] < e['x2'])::INTEGER
                   WHEN p[1] BETWEEN least(e['y1'], e['y2']) AND greatest(e['y1'], e['y2'])
                   THEN 'NaN'::DOUBLE END
)), 0 * len(p[3])) % 2 <> 0)[1];

CREATE OR REPLACE TEMP MACRO within_polygon(lat, lon, corners) AS
CASE WHEN refold_latitude(lat) + refold_longitude(lon) IS NULL THEN NULL
     WHEN list_transform(
         [(refold_latitude(lat), refold_longitude(lon), refold_box(refold_segments(corners)))],
         lambda p: p[1] < p[3]['south'] OR p[1] > p[3]['north']
                   OR p[2] < p[3]['west'] OR p[2] > p[3]['east']
     )[1] THEN false
     ELSE refold_is_enclosed(list_transform(
         list_zip([refold_latitude(lat)], [refold_longitude(lon)], [refold_bands(corners)]),
         lambda p: (p[1], p[2], p[3]['bands'][refold_band(p[2], p[3])])
     )) END;

-- The place of a point along a Hilbert curve over 2^24 by 2^24 cells of the map. The two lowest bits
-- of `path` hold the curve's orientation. For each of those and each quadrant, the list has the next
-- two bits of the key and the next orientation.
CREATE OR REPLACE TEMP MACRO hilbert_key(lat, lon) AS
list_transform([{
    x: least(floor((refold_longitude(lon) + 180) / 360 * 16777216), 16777215)::BIGINT,
    y: least(floor((refold_latitude(lat) + 90) / 180 * 16777216), 16777215)::BIGINT,
    is_place: refold_latitude(lat) + refold_longitude(lon) IS NOT NULL
}], lambda cell: CASE WHEN cell['is_place'] THEN list_reduce(
    range(23, -1, -1),
    lambda path, level: (path >> 2 << 4) + [3, 4, 13, 8, 9, 5, 12, 2, 10, 15, 6, 1, 0, 14, 7, 11][
        4 * (path & 3) + 2 * (cell['x'] >> level & 1) + (cell['y'] >> level & 1) + 1
    ],
    0::BIGINT
) >> 2 END)[1];
