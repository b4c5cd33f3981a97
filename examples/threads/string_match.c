/* Finds the words of a text that scramble to the same bytes as some keys do. */

#include "common.h"

#define KEYS 4
#define LONGEST 64

static const char *const keys[KEYS] = {"a", "be", "fold", "again"};
static char scrambled_keys[KEYS][LONGEST];
static const char *text;
static size_t size;

static void scramble(const char *word, size_t length, char *scrambled) {
    for (size_t n = 0; n < length; n++) scrambled[n] = word[n] + 5;
    scrambled[length] = 0;
}

static void *search(void *argument) {
    const struct share *share = argument;
    long *found = calloc(KEYS + 1, sizeof *found);
    char word[LONGEST];
    for (size_t at = share->from, length; (length = next_word(text, size, &at, share->to));
         at += length) {
        scramble(text + at, length < LONGEST ? length : 0, word);
        for (int key = 0; key < KEYS; key++) found[key] += strcmp(word, scrambled_keys[key]) == 0;
        found[KEYS]++;
    }
    return found;
}

int main(int argc, char **argv) {
    int threads = threads_wanted(argc, argv, "THREADS TEXT");
    struct share shares[MOST_THREADS];
    for (int key = 0; key < KEYS; key++)
        scramble(keys[key], strlen(keys[key]), scrambled_keys[key]);
    text = map_file(argv[2], &size);
    share_out(size, threads, shares, search);
    for (int key = 0; key <= KEYS; key++) {
        long total = 0;
        for (int n = 0; n < threads; n++) total += ((long *)shares[n].result)[key];
        printf("%s %ld\n", key < KEYS ? keys[key] : "(all words)", total);
    }
}
