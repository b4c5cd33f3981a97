/* Counts the words of a text, in a hash table for each thread, and lists them by count. */

#include "common.h"

struct entry {
    char *word;
    uint32_t hash, count;
};

struct table {
    struct entry *entries;
    size_t used, room;
};

static const char *text;
static size_t size;

static struct entry *place_of(struct table *table, const char *word, size_t length, uint32_t hash) {
    for (size_t n = hash;; n++) {
        struct entry *entry = &table->entries[n & (table->room - 1)];
        if (!entry->word) return entry;
        if (entry->hash == hash && !strncmp(entry->word, word, length) && !entry->word[length])
            return entry;
    }
}

static void add(struct table *table, const char *word, size_t length, uint32_t hash,
                uint32_t count) {
    if (2 * table->used >= table->room) {
        struct table old = *table;
        table->room = old.room ? 2 * old.room : 1024;
        require(!!(table->entries = calloc(table->room, sizeof(struct entry))), "calloc");
        for (struct entry *entry = old.entries; entry < old.entries + old.room; entry++)
            if (entry->word)
                *place_of(table, entry->word, strlen(entry->word), entry->hash) = *entry;
        free(old.entries);
    }
    struct entry *entry = place_of(table, word, length, hash);
    if (!entry->word) *entry = (struct entry){strndup(word, length), hash, 0}, table->used++;
    entry->count += count;
}

static void *count(void *argument) {
    const struct share *share = argument;
    struct table *table = calloc(1, sizeof *table);
    for (size_t at = share->from, length; (length = next_word(text, size, &at, share->to));
         at += length) {
        uint32_t hash = 2166136261;
        for (size_t n = 0; n < length; n++) hash = (hash ^ text[at + n]) * 16777619;
        add(table, text + at, length, hash, 1);
    }
    return table;
}

static int by_count(const void *one, const void *other) {
    const struct entry *a = one, *b = other;
    if (a->count != b->count) return a->count < b->count ? 1 : -1;
    return a->count ? strcmp(a->word, b->word) : 0;
}

int main(int argc, char **argv) {
    int threads = threads_wanted(argc, argv, "THREADS TEXT");
    struct share shares[MOST_THREADS];
    struct table all = {0};
    text = map_file(argv[2], &size);
    share_out(size, threads, shares, count);
    for (int n = 0; n < threads; n++) {
        struct table *part = shares[n].result;
        for (struct entry *entry = part->entries; entry < part->entries + part->room; entry++)
            if (entry->word) add(&all, entry->word, strlen(entry->word), entry->hash, entry->count);
    }
    qsort(all.entries, all.room, sizeof(struct entry), by_count);
    for (size_t n = 0; n < all.used; n++)
        printf("%u %s\n", all.entries[n].count, all.entries[n].word);
}
