/* Clusters a file of points, each four floats. The threads meet at a barrier after every step. */

#include "common.h"

#define DIMENSIONS 4
#define CLUSTERS 32

struct tally {
    double sums[CLUSTERS][DIMENSIONS];
    long counts[CLUSTERS];
};

static const float (*points)[DIMENSIONS];
static double centres[CLUSTERS][DIMENSIONS];
static struct tally *tallies;
static pthread_barrier_t barrier;
static int threads, rounds;

static int nearest(const float *point) {
    int best = 0;
    double least = INFINITY;
    for (int cluster = 0; cluster < CLUSTERS; cluster++) {
        double distance = 0;
        for (int d = 0; d < DIMENSIONS; d++) distance += pow(point[d] - centres[cluster][d], 2);
        if (distance < least) least = distance, best = cluster;
    }
    return best;
}

static void move_centres(void) {
    for (int cluster = 0; cluster < CLUSTERS; cluster++)
        for (int d = 0; d < DIMENSIONS; d++) {
            double sum = 0, count = 0;
            for (int n = 0; n < threads; n++)
                sum += tallies[n].sums[cluster][d], count += tallies[n].counts[cluster];
            if (count) centres[cluster][d] = sum / count;
        }
}

static void *cluster(void *argument) {
    const struct share *share = argument;
    struct tally *tally = &tallies[share->number];
    for (int round = 0; round < rounds; round++) {
        memset(tally, 0, sizeof *tally);
        for (size_t n = share->from; n < share->to; n++) {
            int best = nearest(points[n]);
            for (int d = 0; d < DIMENSIONS; d++) tally->sums[best][d] += points[n][d];
            tally->counts[best]++;
        }
        if (pthread_barrier_wait(&barrier) == PTHREAD_BARRIER_SERIAL_THREAD) move_centres();
        pthread_barrier_wait(&barrier);
    }
    return NULL;
}

int main(int argc, char **argv) {
    threads = threads_wanted(argc, argv, "THREADS POINTS ROUNDS");
    struct share shares[MOST_THREADS];
    size_t size;
    points = map_file(argv[2], &size);
    rounds = atoi(argv[3]);
    tallies = malloc(threads * sizeof *tallies);
    size_t count = size / sizeof *points;
    for (int n = 0; n < CLUSTERS * DIMENSIONS && count; n++)
        centres[n / DIMENSIONS][n % DIMENSIONS] = points[n / DIMENSIONS % count][n % DIMENSIONS];
    pthread_barrier_init(&barrier, NULL, threads);
    share_out(count, threads, shares, cluster);
    for (int n = 0; n < CLUSTERS; n++)
        printf("%.12f %.12f %.12f %.12f\n", centres[n][0], centres[n][1], centres[n][2],
               centres[n][3]);
}
