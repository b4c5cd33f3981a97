/* Counts each level of red, green and blue in a file of pixels. */

#include "common.h"

static const unsigned char *pixels;
static long totals[3][256];
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

static void *count(void *argument) {
    const struct share *share = argument;
    long counts[3][256] = {0};
    for (size_t n = share->from; n < share->to; n++)
        for (int colour = 0; colour < 3; colour++) counts[colour][pixels[3 * n + colour]]++;
    pthread_mutex_lock(&lock);
    for (int colour = 0; colour < 3; colour++)
        for (int level = 0; level < 256; level++) totals[colour][level] += counts[colour][level];
    pthread_mutex_unlock(&lock);
    return NULL;
}

int main(int argc, char **argv) {
    int threads = threads_wanted(argc, argv, "THREADS PIXELS");
    struct share shares[MOST_THREADS];
    size_t size;
    pixels = map_file(argv[2], &size);
    share_out(size / 3, threads, shares, count);
    for (int level = 0; level < 256; level++)
        printf("%d %ld %ld %ld\n", level, totals[0][level], totals[1][level], totals[2][level]);
}
