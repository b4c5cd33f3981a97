/* Fits a line to a file of points, each two signed bytes. */

#include "common.h"

struct sums {
    long x, y, xx, yy, xy;
};

static const struct {
    signed char x, y;
} *points;
static struct sums parts[MOST_THREADS];

static void *add_up(void *argument) {
    const struct share *share = argument;
    struct sums sums = {0};
    for (size_t n = share->from; n < share->to; n++) {
        long x = points[n].x, y = points[n].y;
        sums.x += x, sums.y += y, sums.xx += x * x, sums.yy += y * y, sums.xy += x * y;
    }
    parts[share->number] = sums;
    return NULL;
}

int main(int argc, char **argv) {
    int threads = threads_wanted(argc, argv, "THREADS POINTS");
    struct share shares[MOST_THREADS];
    size_t size;
    points = map_file(argv[2], &size);
    share_out(size / 2, threads, shares, add_up);
    double count = size / 2, x = 0, y = 0, xx = 0, yy = 0, xy = 0;
    for (struct sums *part = parts; part < parts + threads; part++)
        x += part->x, y += part->y, xx += part->xx, yy += part->yy, xy += part->xy;
    double covariance = count * xy - x * y, slope = covariance / (count * xx - x * x);
    printf("slope %.17g\nintercept %.17g\n", slope, (y - slope * x) / count);
    printf("r2 %.17g\n", slope * covariance / (count * yy - y * y));
}
