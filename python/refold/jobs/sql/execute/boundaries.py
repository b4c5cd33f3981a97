"""SQL for whether the boundary of a circle or a polygon may meet a bounding box.

Invariant: where it does not, the shape's macro gives one value for all places in the box. So a box
is first widened by far more than the macros' rounding. Longitudes run from -180 to 180, as the
macros have them, and no box crosses the date line.
"""

from typing import NamedTuple

from refold.jobs.sql.bind import expand
from refold.jobs.sql.bind.geometry import CIRCLE
from refold.jobs.sql.duck.connection import Connection
from refold.jobs.sql.plan.regions import Shape

# In degrees, which is a tenth of a millimetre, and as a share of a haversine.
_MARGIN, _ROUNDING = 1e-9, 1e-12


class Box(NamedTuple):
    """SQL for the sides of a bounding box."""

    south: str
    north: str
    west: str
    east: str


class _BoxAxis(NamedTuple):
    """One dimension of a box: SQL for its middle, and for a little more than half its length."""

    middle: str
    half: str

    @classmethod
    def of(cls, least: str, greatest: str) -> "_BoxAxis":
        return cls(f"(({least} + {greatest}) / 2)", f"(({greatest} - {least}) / 2 + {_MARGIN})")

    def reach(self, distance: str, most: int) -> tuple[str, str]:
        """Its least and greatest distance from a value that is so far from its middle."""
        return f"greatest({distance} - {self.half}, 0)", f"least({distance} + {self.half}, {most})"


def may_meet(shape: Shape, box: Box, connection: Connection) -> str:
    """It may be NULL for what is no shape, whose macro is NULL everywhere."""
    bounds = (f"({expand.sql_of(bound, connection)})" for bound in shape.bounds)
    axes = _BoxAxis.of(box.south, box.north), _BoxAxis.of(box.west, box.east)
    return _circle(*axes, *bounds) if shape.function == CIRCLE else _polygon(*axes, *bounds)


def _circle(lats: _BoxAxis, lons: _BoxAxis, lat0: str, lon0: str, metres: str) -> str:
    """Each term of the haversine formula is bounded over the box on its own."""
    lat0, lon0 = f"refold_latitude({lat0})", f"refold_longitude({lon0})"
    along = lats.reach(f"abs({lats.middle} - {lat0})", 180)
    across = lons.reach(f"180 - abs(180 - abs({lons.middle} - {lon0}))", 180)
    # Meridians are closest where the latitude is greatest.
    latitudes = reversed(lats.reach(f"abs({lats.middle})", 90))
    least, greatest = (
        f"(refold_haversine({north}) + refold_haversine({east})"
        f" * sin(radians(90 - {lat})) * sin(radians(90 - abs({lat0}))))"
        for north, east, lat in zip(along, across, latitudes, strict=True)
    )
    return f"""(refold_haversine(greatest(refold_angle({metres}), 0))
        BETWEEN {least} * (1 - {_ROUNDING}) AND {greatest} * (1 + {_ROUNDING}))"""


def _polygon(lats: _BoxAxis, lons: _BoxAxis, corners: str) -> str:
    """A segment misses a box if a gap parts them along an axis, or across the segment."""
    height, width = "abs(e['y2'] - e['y1'])", "(e['x2'] - e['x1'])"
    return f"""(len(list_filter(refold_segments({corners}), lambda e:
        abs({lons.middle} - (e['x1'] + e['x2']) / 2) <= {lons.half} + {width} / 2
        AND abs({lats.middle} - (e['y1'] + e['y2']) / 2) <= {lats.half} + {height} / 2
        AND abs(refold_side({lats.middle}, {lons.middle}, e))
            <= {width} * {lats.half} + {height} * {lons.half})) > 0)"""
