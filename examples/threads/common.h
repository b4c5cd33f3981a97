/* What the example programs share. They are plain C, and know nothing of refold. */

#include <fcntl.h>
#include <math.h>
#include <pthread.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#define MOST_THREADS 256

static inline void require(int holds, const char *what) {
    if (!holds) {
        perror(what);
        exit(1);
    }
}

/* The first argument, once there are as many as `usage` has words. */
static inline int threads_wanted(int argc, char **argv, const char *usage) {
    int words = 2;
    for (const char *at = usage; *at; at++) words += *at == ' ';
    int threads = argc == words ? atoi(argv[1]) : 0;
    if (threads < 1 || threads > MOST_THREADS) {
        fprintf(stderr, "usage: %s %s\n", argv[0], usage);
        exit(2);
    }
    return threads;
}

static inline const void *map_file(const char *path, size_t *size) {
    struct stat status;
    int fd = open(path, O_RDONLY);
    require(fd >= 0 && fstat(fd, &status) == 0, path);
    void *data = mmap(NULL, *size = status.st_size, PROT_READ, MAP_PRIVATE, fd, 0);
    require(data != MAP_FAILED, path);
    close(fd);
    return data;
}

/* One thread's part of some items. */
struct share {
    size_t from, to;
    int number;
    void *result;
};

/* Runs `work` on each share, side by side. */
static inline void share_out(size_t items, int threads, struct share *shares, void *work(void *)) {
    pthread_t ids[MOST_THREADS];
    for (int n = 0; n < threads; n++) {
        shares[n] = (struct share){items * n / threads, items * (n + 1) / threads, n, NULL};
        require(pthread_create(&ids[n], NULL, work, &shares[n]) == 0, "pthread_create");
    }
    for (int n = 0; n < threads; n++) pthread_join(ids[n], &shares[n].result);
}

static inline int is_letter(char c) { return (unsigned char)((c | 32) - 'a') < 26; }

/* Moves `at` to the next word that starts before `to`, and gives its length, or 0. */
static inline size_t next_word(const char *text, size_t size, size_t *at, size_t to) {
    while (*at < to && (!is_letter(text[*at]) || (*at && is_letter(text[*at - 1])))) ++*at;
    size_t end = *at;
    while (*at < to && end < size && is_letter(text[end])) end++;
    return end - *at;
}
