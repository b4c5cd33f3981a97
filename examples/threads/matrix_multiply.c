/* Multiplies two square matrices of 32-bit numbers, and prints the product in the same form. */

#include "common.h"

static const uint32_t *left, *right;
static uint32_t *product;
static size_t side;

static void *multiply(void *argument) {
    const struct share *rows = argument;
    for (size_t row = rows->from; row < rows->to; row++)
        for (size_t k = 0; k < side; k++)
            for (size_t column = 0; column < side; column++)
                product[row * side + column] += left[row * side + k] * right[k * side + column];
    return NULL;
}

int main(int argc, char **argv) {
    int threads = threads_wanted(argc, argv, "THREADS LEFT RIGHT");
    struct share shares[MOST_THREADS];
    size_t sizes[2];
    left = map_file(argv[2], &sizes[0]);
    right = map_file(argv[3], &sizes[1]);
    side = sqrt(fmin(sizes[0], sizes[1]) / sizeof *left);
    require(!!(product = calloc(side * side, sizeof *product)), "calloc");
    share_out(side, threads, shares, multiply);
    fwrite(product, sizeof *product, side * side, stdout);
}
