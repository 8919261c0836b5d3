// The time and rate of each kernel in a step, beside the best that the device shows.
#include "bench.h"
#include "common/format.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { PROFILED_STEPS = 5 }; // each launch counts with its best time

// One launch, or the sum of several.
typedef struct launch {
    char kernel[32];
    char description[200];
    int32_t stage;
    int32_t count;
    double seconds;
    double flops;
    double bytes;
} launch;

typedef struct profile {
    nn_context *nn;
    launch *launches;
    int count;
    int next;
} profile;

static void record(void *user, const nn_kernel_time *time)
{
    profile *self = user;
    if (self->next < self->count) {
        launch *known = &self->launches[self->next++];
        known->seconds = fmin(known->seconds, time->seconds);
        return;
    }
    launch *grown = realloc(self->launches, (size_t)(self->count + 1) * sizeof *grown);
    if (!grown) {
        nn_fail(self->nn, NN_ERROR_MEMORY, "out of memory");
        return;
    }
    self->launches = grown;
    launch *added = &grown[self->count];
    *added = (launch){.stage = time->stage,
                      .count = 1,
                      .seconds = time->seconds,
                      .flops = time->flops,
                      .bytes = time->bytes};
    snprintf(added->kernel, sizeof added->kernel, "%s", time->kernel);
    snprintf(added->description, sizeof added->description, "%s", time->description);
    self->next = ++self->count;
}

// Adds up the launches that have the same kernel and description. Returns how many are left.
static int merge_alike(launch *launches, int count)
{
    int kept = 0;
    for (int i = 0; i < count; i++) {
        launch *same = launches;
        while (same < launches + kept && (strcmp(same->kernel, launches[i].kernel) != 0 ||
                                          strcmp(same->description, launches[i].description) != 0))
            same++;
        if (same == launches + kept) {
            launches[kept++] = launches[i];
            continue;
        }
        same->count += launches[i].count;
        same->seconds += launches[i].seconds;
        same->flops += launches[i].flops;
        same->bytes += launches[i].bytes;
    }
    return kept;
}

typedef struct ceiling {
    double flops;
    double bandwidth;
} ceiling;

// So that the rates of a software device do not round to zero.
static int decimals(double rate)
{
    return rate > 0 && rate < 1e9 ? 3 : 1;
}

static void print_launch(const bench_settings *settings, const char *workload, const launch *each,
                         double total_seconds, ceiling best)
{
    double seconds = fmax(each->seconds, 1e-9);
    double flops = each->flops / seconds;
    double bandwidth = each->bytes / seconds;
    double share = best.flops > 0 ? fmax(flops / best.flops, bandwidth / best.bandwidth) : 0;
    if (!settings->json) {
        printf("%5d %9.1f %5.1f%% %8.*f %7.*f %6.0f%%  %s %s\n", each->count, seconds * 1e6,
               100 * seconds / total_seconds, decimals(flops), flops / 1e9, decimals(bandwidth),
               bandwidth / 1e9, 100 * share, each->kernel, each->description);
        return;
    }
    json_t *line = json_pack("{s:o, s:o, s:o, s:i}", "profile", json_of_text(workload), "kernel",
                             json_of_text(each->kernel), "description",
                             json_of_text(each->description), "launches", each->count);
    set_number(line, "ms", seconds * 1e3);
    set_number(line, "gflops", flops / 1e9);
    set_number(line, "gbytes_per_second", bandwidth / 1e9);
    set_number(line, "of_ceiling", share);
    print_json_line(line, JSON_COMPACT);
}

static void print_launches(const bench_settings *settings, const char *workload, profile *self)
{
    static ceiling best;
    if (best.flops == 0)
        measure_ceiling(self->nn, settings, &best.flops, &best.bandwidth);
    double total = 1e-9;
    for (int i = 0; i < self->count; i++)
        total += self->launches[i].seconds;
    if (!settings->json)
        printf("\n%d launches in %d stages, %.4g ms. Ceiling: %.*f GFLOP/s, %.*f GB/s from memory\n"
               "count        us  share  GFLOP/s    GB/s ceiling  kernel\n",
               self->count, self->launches[self->count - 1].stage + 1, total * 1e3,
               decimals(best.flops), best.flops / 1e9, decimals(best.bandwidth),
               best.bandwidth / 1e9);
    int count = merge_alike(self->launches, self->count);
    for (int i = 0; i < count; i++)
        print_launch(settings, workload, &self->launches[i], total, best);
    if (settings->json)
        return;
    printf("By kernel:\n");
    for (int i = 0; i < count; i++)
        self->launches[i].description[0] = '\0';
    count = merge_alike(self->launches, count);
    for (int i = 0; i < count; i++)
        print_launch(settings, workload, &self->launches[i], total, best);
    printf("\n");
}

void print_profile(const bench_settings *settings, const task *timed, const char *workload)
{
    profile self = {.nn = timed->nn};
    nn_profile(timed->nn, record, &self);
    for (int step = 0; step < PROFILED_STEPS; step++) {
        self.next = 0;
        mean_ms(timed, 1);
    }
    nn_profile(timed->nn, NULL, NULL);
    if (!nn_failed(timed->nn) && self.count > 0)
        print_launches(settings, workload, &self);
    free(self.launches);
}
