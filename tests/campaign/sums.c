/* Prints the Adler-32 of each file in `text`, from a thread for each. It starts from CODE and from
   the number in `data`. */

#include <glob.h>

#include "../../examples/threads/common.h"

static const unsigned char *files[MOST_THREADS];
static size_t sizes[MOST_THREADS];
static int data;

static void *sum(void *argument) {
    int number = ((struct share *)argument)->number;
    uintptr_t low = 10 * CODE + data, high = 0;
    for (size_t n = 0; n < sizes[number]; n++) {
        low = (low + files[number][n]) % 65521;
        high = (high + low) % 65521;
    }
    return (void *)(high << 16 | low);
}

int main(void) {
    struct share shares[MOST_THREADS];
    struct stat status;
    glob_t found;
    require(fscanf(fopen("data", "r"), "%d", &data) == 1 && !glob("text/*", 0, 0, &found), "input");
    for (size_t n = 0; n < found.gl_pathc; n++)
        if (!stat(found.gl_pathv[n], &status) && status.st_size)
            files[n] = map_file(found.gl_pathv[n], &sizes[n]);
    share_out(found.gl_pathc, found.gl_pathc, shares, sum);
    for (size_t n = 0; n < found.gl_pathc; n++) printf("%lu\n", (uintptr_t)shares[n].result);
}
