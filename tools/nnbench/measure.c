// Timing a task, and printing the result.
#include "bench.h"
#include "common/format.h"
#include "common/options.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { WARM_UP_STEPS = 3, TRIAL_STEPS = 2, ROUNDS = 7, MOST_TASKS = 2 };

static const char *const precision_names[] = {"fp32", "bf16", "f16", "tf32"};

double now_ms(void)
{
    return 1e3 * seconds_now();
}

nn_context *open_context(const bench_settings *settings, const char *backend)
{
    nn_context_options options;
    nn_context_options_init(&options, sizeof options);
    options.backend = backend;
    options.log = tool_log;
    options.precision = (nn_precision)settings->precision;
    return nn_context_create(&options);
}

int close_context(nn_context *nn, const char *workload)
{
    const char *message = nn_error_message(nn);
    int status = 0;
    if (nn_failed(nn) && strncmp(message, workload, strlen(workload)) == 0)
        status = tool_error("%s", message);
    else if (nn_failed(nn))
        status = tool_error("%s: %s", workload, message);
    nn_context_destroy(nn);
    return status;
}

double mean_ms(const task *timed, int64_t count)
{
    double start = now_ms();
    for (int64_t i = 0; i < count && !nn_failed(timed->nn); i++)
        timed->run(timed->user);
    nn_synchronize(timed->nn);
    return (now_ms() - start) / (double)count;
}

static int by_value(const void *a, const void *b)
{
    double first = *(const double *)a;
    double second = *(const double *)b;
    return (first > second) - (first < second);
}

void median_ms(const task *tasks, int count, double seconds, double *results)
{
    int64_t repetitions[MOST_TASKS];
    double rounds[MOST_TASKS][ROUNDS];
    for (int i = 0; i < count; i++) {
        mean_ms(&tasks[i], WARM_UP_STEPS);
        double trial = fmax(mean_ms(&tasks[i], TRIAL_STEPS), 1e-6);
        repetitions[i] = (int64_t)fmax(1, seconds * 1e3 / ROUNDS / trial);
    }
    for (int round = 0; round < ROUNDS; round++)
        for (int i = 0; i < count; i++)
            rounds[i][round] = mean_ms(&tasks[i], repetitions[i]);
    for (int i = 0; i < count; i++) {
        qsort(rounds[i], ROUNDS, sizeof(double), by_value);
        results[i] = rounds[i][ROUNDS / 2];
    }
}

// getrusage would count the memory of the program that started this one.
long long peak_resident_bytes(void)
{
    static const char key[] = "VmHWM:";
    long long bytes = 0;
    char line[256];
    FILE *status = fopen("/proc/self/status", "r");
    while (status && fgets(line, sizeof line, status))
        if (strncmp(line, key, strlen(key)) == 0)
            bytes = 1024 * strtoll(line + strlen(key), NULL, 10);
    if (status)
        fclose(status);
    return bytes;
}

static void print_json(nn_context *nn, const result *found, const char *precision_name,
                       int64_t peak_bytes)
{
    json_t *line = json_pack("{s:o, s:o, s:s}", "workload", json_of_text(found->workload), "device",
                             json_of_text(nn_context_device_id(nn)), "precision", precision_name);
    set_number(line, "ms", found->ms);
    set_number(line, "first_step_ms", found->first_step_ms);
    set_number(line, "peak_bytes", (double)peak_bytes);
    set_number(line, "resident_bytes", (double)peak_resident_bytes());
    for (const extra_figure *extra = found->extras; extra->name; extra++)
        set_number(line, extra->name, extra->value);
    print_json_line(line, JSON_COMPACT);
}

static void print_row(nn_context *nn, const result *found, const char *precision_name,
                      int64_t peak_bytes)
{
    static bool has_heading;
    if (!has_heading)
        printf("%s, %s\n%-22s %-9s %11s %14s %12s\n", nn_context_device_id(nn),
               nn_context_device_name(nn), "workload", "precision", "ms", "first step ms",
               "peak memory");
    has_heading = true;
    printf("%-22s %-9s %11.5g %14.5g %12s", found->workload, precision_name, found->ms,
           found->first_step_ms, format_bytes(peak_bytes).text);
    for (const extra_figure *extra = found->extras; extra->name; extra++)
        printf("  %s %.*g", extra->name, extra->value < 1e4 ? 4 : 7, extra->value);
    printf("\n");
}

void print_result(const bench_settings *settings, nn_context *nn, const result *found)
{
    if (nn_failed(nn) || settings->silent)
        return;
    nn_counters counters;
    nn_get_counters(nn, &counters, sizeof counters);
    const char *name =
        found->precision ? found->precision : precision_names[nn_context_precision(nn)];
    (settings->json ? print_json : print_row)(nn, found, name, counters.peak_device_bytes);
    fflush(stdout);
}
