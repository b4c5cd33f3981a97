/* Prices European calls, each averaged over a range of volatilities. A line of the input has the
   spot price, the strike, the rate, the volatility and the years to expiry. */

#include "common.h"

struct option {
    double spot, strike, rate, volatility, years;
};

static struct option *options;
static double *prices;
static int steps;

static double normal(double x) { return erfc(-x / M_SQRT2) / 2; }

static double price(struct option o) {
    double spread = o.volatility * sqrt(o.years);
    double d = (log(o.spot / o.strike) + o.rate * o.years) / spread + spread / 2;
    return o.spot * normal(d) - o.strike * exp(-o.rate * o.years) * normal(d - spread);
}

static void *price_all(void *argument) {
    const struct share *share = argument;
    for (size_t n = share->from; n < share->to; n++) {
        struct option option = options[n];
        prices[n] = 0;
        for (int step = 0; step < steps; step++) {
            option.volatility = options[n].volatility * (0.9 + 0.2 * step / steps);
            prices[n] += price(option) / steps;
        }
    }
    return NULL;
}

int main(int argc, char **argv) {
    int threads = threads_wanted(argc, argv, "THREADS OPTIONS STEPS");
    struct share shares[MOST_THREADS];
    FILE *file = fopen(argv[2], "r");
    require(!!file, argv[2]);
    steps = atoi(argv[3]);
    size_t count = 0, room = 0;
    struct option o;
    while (fscanf(file, "%lf %lf %lf %lf %lf", &o.spot, &o.strike, &o.rate, &o.volatility,
                  &o.years) == 5) {
        if (count == room) options = realloc(options, (room = 2 * room + 64) * sizeof o);
        options[count++] = o;
    }
    fclose(file);
    prices = malloc(count * sizeof *prices);
    share_out(count, threads, shares, price_all);
    for (size_t n = 0; n < count; n++) printf("%.9f\n", prices[n]);
}
