/* Simulates each of some funds, and tells how often it ends below where it began. A fund is two
   floats from 0 to 1, for its drift and its volatility. */

#include <time.h>

#include "common.h"

#define MONTHS 12

struct fund {
    float drift, volatility;
};

struct task {
    const struct fund *funds;
    double *risks;
    size_t from, to;
    long paths;
};

static double uniform(uint64_t *state) {
    *state = *state * 6364136223846793005 + 1442695040888963407;
    return ((*state >> 11) + 0.5) / (1ULL << 53);
}

static void *simulate(void *argument) {
    struct task *task = argument;
    for (size_t n = task->from; n < task->to; n++) {
        uint64_t state = n;
        task->risks[n] = 0;
        for (long path = 0; path < task->paths; path++) {
            double value = 1;
            for (int month = 0; month < MONTHS; month++) {
                double radius = sqrt(-2 * log(uniform(&state)));
                double shock = radius * cos(2 * M_PI * uniform(&state));
                value *= 1 + task->funds[n].drift / 100 + task->funds[n].volatility / 10 * shock;
            }
            task->risks[n] += (value < 1) / (double)task->paths;
        }
    }
    return NULL;
}

int main(int argc, char **argv) {
    int threads = threads_wanted(argc, argv, "THREADS FUNDS PATHS");
    struct timespec began, ended;
    struct stat status;
    struct task tasks[threads];
    pthread_t ids[threads];
    clock_gettime(CLOCK_MONOTONIC, &began);
    int fd = open(argv[2], O_RDONLY);
    require(fd >= 0 && fstat(fd, &status) == 0, argv[2]);
    size_t count = status.st_size / sizeof(struct fund);
    struct fund *funds = malloc(status.st_size);
    double *risks = malloc(count * sizeof *risks);
    require(read(fd, funds, status.st_size) == status.st_size, argv[2]);
    for (int n = 0; n < threads; n++) {
        tasks[n] = (struct task){funds, risks, count * n / threads, count * (n + 1) / threads,
                                 atol(argv[3])};
        require(pthread_create(&ids[n], NULL, simulate, &tasks[n]) == 0, "pthread_create");
    }
    for (int n = 0; n < threads; n++) pthread_join(ids[n], NULL);
    for (size_t n = 0; n < count; n++) printf("%.6f\n", risks[n]);
    clock_gettime(CLOCK_MONOTONIC, &ended);
    fprintf(stderr, "%.2f s\n",
            ended.tv_sec - began.tv_sec + (ended.tv_nsec - began.tv_nsec) / 1e9);
}
