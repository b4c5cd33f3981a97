/* One thread reads blocks of a file into a bounded queue. The others take them out, and stretch
   each block into a key by hashing it over and over. */

#include "common.h"

#define BLOCK (64 << 10)
#define ROOM 16

struct block {
    size_t number, size;
    unsigned char *bytes;
};

static struct block queue[ROOM];
static size_t added, taken;
static int is_closed, passes;
static uint64_t *keys;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t not_empty = PTHREAD_COND_INITIALIZER, not_full = PTHREAD_COND_INITIALIZER;

static void put(struct block block) {
    pthread_mutex_lock(&lock);
    while (added - taken == ROOM) pthread_cond_wait(&not_full, &lock);
    queue[added++ % ROOM] = block;
    pthread_cond_signal(&not_empty);
    pthread_mutex_unlock(&lock);
}

static int take(struct block *block) {
    pthread_mutex_lock(&lock);
    while (added == taken && !is_closed) pthread_cond_wait(&not_empty, &lock);
    int has_one = added != taken;
    if (has_one) *block = queue[taken++ % ROOM];
    pthread_cond_signal(&not_full);
    pthread_mutex_unlock(&lock);
    return has_one;
}

static void *consume(void *unused) {
    for (struct block block; take(&block); free(block.bytes)) {
        uint64_t key = 0;
        for (int pass = 0; pass < passes; pass++)
            for (size_t n = 0; n < block.size; n++)
                key = (key ^ key >> 29 ^ block.bytes[n]) * 1099511628211;
        keys[block.number] = key;
    }
    return unused;
}

int main(int argc, char **argv) {
    int threads = threads_wanted(argc, argv, "THREADS FILE PASSES");
    pthread_t ids[MOST_THREADS];
    struct stat status;
    FILE *file = fopen(argv[2], "rb");
    require(file && fstat(fileno(file), &status) == 0, argv[2]);
    size_t count = (status.st_size + BLOCK - 1) / BLOCK;
    keys = calloc(count, sizeof *keys);
    passes = atoi(argv[3]);
    for (int n = 0; n < threads; n++)
        require(pthread_create(&ids[n], NULL, consume, NULL) == 0, "pthread_create");
    for (size_t number = 0; number < count; number++) {
        unsigned char *bytes = malloc(BLOCK);
        put((struct block){number, fread(bytes, 1, BLOCK, file), bytes});
    }
    pthread_mutex_lock(&lock);
    is_closed = 1;
    pthread_cond_broadcast(&not_empty);
    pthread_mutex_unlock(&lock);
    for (int n = 0; n < threads; n++) pthread_join(ids[n], NULL);
    for (size_t n = 0; n < count; n++) printf("%016llx\n", (unsigned long long)keys[n]);
}
