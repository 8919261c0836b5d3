// Checks a few small kernels against the host. Their operands are small whole numbers, so every
// order of summing gives the exact result.
#include "runtime/checks.h"

#include "codegen/part.h"
#include "kernels/engine.h"
#include "runtime/queue.h"
#include "runtime/sample.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define MOST_RESULTS 4096
#define DIVISORS 256

// What is turned off if a check fails.
typedef enum feature {
    ESSENTIAL,
    SUBGROUPS,
    MATRIX_UNITS,
    FRAGMENT_LAYOUT,
    ENGINES,
    QUICK_DIVISION,
    DOUBLES
} feature;

typedef struct check {
    const char *name;
    feature feature;
    gpu_problem problem;
    const char *way; // how the name of the product's tiling starts
} check;

// Subgroups come first, since the others may use them. No side is a whole number of tiles.
static const check checks[] = {
    {"subgroup sums", SUBGROUPS, {GPU_ROW_SUMS, NN_F32, 9, 1, 300}, NULL},
    {"f32 products", ESSENTIAL, {GPU_PRODUCT, NN_F32, 72, 40, 56}, "plain"},
    {"quick f32 division", QUICK_DIVISION, {GPU_QUOTIENTS, NN_F32, 16, DIVISORS, 0}, NULL},
    {"f32 division", ESSENTIAL, {GPU_QUOTIENTS, NN_F32, 16, DIVISORS, 0}, NULL},
    {"f64 division", DOUBLES, {GPU_QUOTIENTS, NN_F64, 16, DIVISORS, 0}, NULL},
    {"bf16 matrix units", MATRIX_UNITS, {GPU_PRODUCT, NN_BF16, 72, 40, 56}, "matrix"},
    {"f16 matrix units", MATRIX_UNITS, {GPU_PRODUCT, NN_F16, 72, 40, 56}, "matrix"},
    {"the layout of fragments", FRAGMENT_LAYOUT, {GPU_LATER_ROWS, NN_F32, 40, 16, 3}, NULL},
    {"the API's own kernels", ENGINES, {GPU_PRODUCT, NN_BF16, 72, 40, 136}, NULL},
};

enum { CHECK_COUNT = sizeof checks / sizeof *checks };

// Bit i: checks[i] failed.
typedef uint32_t verdict;

// ---- Features -----------------------------------------------------------------------------------

static bool applies(const check *item, const gpu_traits *traits)
{
    const bool present[] = {[ESSENTIAL] = true,
                            [SUBGROUPS] = traits->subgroup_size > 0,
                            [MATRIX_UNITS] = traits->matrix_dtypes >> item->problem.dtype & 1,
                            [FRAGMENT_LAYOUT] = traits->guesses_layout && traits->register_dialect,
                            [ENGINES] = traits->product_engine != NULL,
                            [QUICK_DIVISION] = traits->faithful || traits->rounds_correctly,
                            [DOUBLES] = traits->f64};
    return present[item->feature];
}

static void turn_off(const check *item, gpu_description *description)
{
    gpu_traits *traits = &description->traits;
    uint32_t matrix_dtypes = traits->matrix_dtypes;
    traits->shortcuts = false;
    if (item->feature == SUBGROUPS)
        traits->matrix_dtypes = traits->subgroup_size = 0;
    if (item->feature == MATRIX_UNITS)
        traits->matrix_dtypes &= ~(1U << item->problem.dtype);
    if (item->feature == FRAGMENT_LAYOUT || traits->matrix_dtypes != matrix_dtypes)
        traits->register_dialect = NULL;
    if (item->feature == ENGINES || traits->matrix_dtypes != matrix_dtypes)
        gpu_drop_engines(traits);
    if (item->feature == QUICK_DIVISION)
        traits->faithful = traits->rounds_correctly = false;
    if (item->feature == DOUBLES)
        traits->f64 = false;
    if (traits->matrix_dtypes != matrix_dtypes)
        description->no_matrix_units = "they failed a check";
}

static nn_status apply_verdict(const nn_host *host, verdict failed, gpu_description *description)
{
    char *said = description->checks;
    (void)snprintf(said, sizeof description->checks, "%s", failed ? "turned off" : "passed");
    const char *separator = " for wrong results: ";
    for (int32_t i = 0; i < CHECK_COUNT; i++) {
        if (!(failed >> i & 1))
            continue;
        if (checks[i].feature == ESSENTIAL)
            return gpu_fail(host, NN_ERROR_BACKEND,
                            "its driver failed the check of %s. Update the driver, and report "
                            "this with nnprobe --report. NN_GPU_CHECK=0 uses it all the same",
                            checks[i].name);
        turn_off(&checks[i], description);
        (void)snprintf(said + strlen(said), sizeof description->checks - strlen(said), "%s%s",
                       separator, checks[i].name);
        separator = ", ";
    }
    return NN_OK;
}

// ---- One check ----------------------------------------------------------------------------------

static int32_t small_number(int32_t operand, int64_t index)
{
    return (int32_t)((uint32_t)(2 * index + operand + 1) * 2654435761U >> 28) - 8;
}

static int32_t multiple_or_divisor(int32_t operand, int64_t index)
{
    return (int32_t)((index % DIVISORS + 1) * (operand ? 1 : index / DIVISORS + 1));
}

static int64_t expected(const gpu_problem *problem, int64_t row, int64_t column)
{
    int64_t later = row + problem->depth;
    if (problem->kind == GPU_LATER_ROWS)
        return later < problem->rows ? small_number(0, later * problem->columns + column) : 0;
    int64_t sum = 0;
    for (int64_t k = 0; k < problem->depth; k++) {
        int64_t factor =
            problem->kind == GPU_PRODUCT ? small_number(1, k * problem->columns + column) : 1;
        sum += small_number(0, row * problem->depth + k) * factor;
    }
    return problem->kind == GPU_QUOTIENTS ? row + 1 : sum;
}

// A check's plan, and traits whose tuner insists on the check's kind of tiling.
typedef struct attempt {
    gpu_sample sample;
    gpu_tuner tuner;
    gpu_traits traits;
} attempt;

static void set_up(attempt *self, const nn_queue *queue, const check *item)
{
    gpu_sample_describe(&self->sample, item->problem);
    self->tuner = (gpu_tuner){.searching = true};
    self->traits = queue->description.traits;
    self->traits.tuner = item->way ? &self->tuner : NULL;
    self->traits.forced_tile = item->feature == ENGINES ? GPU_FIRST_ENGINE_TILE : 0;
    if (item->feature == FRAGMENT_LAYOUT) {
        self->traits.strong_matrices = true;
        self->traits.forced_tile = 1;
    }
    gpu_workspace_bytes(&self->traits, &self->sample.launch); // which lists the ways
    for (int32_t way = self->tuner.way_count - 1; item->way && way >= 0; way--)
        if (strncmp(self->tuner.ways[way].text, item->way, strlen(item->way)) == 0)
            self->tuner.trial = way;
}

// A kernel that the driver cannot build fails its check, and so does an engine's that it cannot
// start. Any other error is no verdict.
static nn_status run_check(nn_queue *queue, const check *item, bool *passed)
{
    const gpu_problem *problem = &item->problem;
    double *results = calloc(MOST_RESULTS, sizeof *results);
    if (!results)
        return gpu_out_of_memory(queue->host);
    attempt self;
    set_up(&self, queue, item);
    nn_status status =
        gpu_sample_open(queue, &self.traits, &self.sample,
                        problem->kind == GPU_QUOTIENTS ? multiple_or_divisor : small_number);
    bool refused = status == NN_ERROR_BACKEND && item->feature != ESSENTIAL;
    if (status == NN_OK) {
        status = gpu_sample_run(queue, &self.sample);
        refused =
            item->feature == ENGINES && (status == NN_ERROR_BACKEND || status == NN_ERROR_MEMORY);
    }
    if (status == NN_OK)
        status = gpu_sample_read(queue, &self.sample, results);
    *passed = status == NN_OK;
    for (int64_t i = 0; *passed && i < problem->rows * problem->columns; i++)
        *passed =
            results[i] == (double)expected(problem, i / problem->columns, i % problem->columns);
    gpu_sample_close(queue, &self.sample);
    free(results);
    return refused ? NN_OK : status;
}

// ---- All of them --------------------------------------------------------------------------------

// Compiles the kernels side by side. A failure shows again in its own check.
static void build_ahead(nn_queue *queue)
{
    gpu_schedule schedules[CHECK_COUNT] = {0};
    for (int32_t i = 0; i < CHECK_COUNT; i++) {
        if (!applies(&checks[i], &queue->description.traits))
            continue;
        attempt self;
        gpu_refit refit = {0};
        set_up(&self, queue, &checks[i]);
        if (gpu_refit_plan(queue, &self.traits, &self.sample.plan, &refit) == NN_OK)
            gpu_schedule_build(queue->host, &self.traits, &refit.plan, &schedules[i]);
        gpu_refit_free(queue, &refit);
    }
    gpu_library_build(&queue->library, schedules, CHECK_COUNT);
    for (int32_t i = 0; i < CHECK_COUNT; i++)
        gpu_schedule_free(&schedules[i]);
}

static nn_status run_checks(nn_queue *queue, verdict *failed)
{
    build_ahead(queue);
    nn_status status = NN_OK;
    for (int32_t i = 0; i < CHECK_COUNT && status == NN_OK; i++) {
        bool passed = true;
        if (applies(&checks[i], &queue->description.traits))
            status = run_check(queue, &checks[i], &passed);
        if (!passed)
            turn_off(&checks[i], &queue->description);
        *failed |= (verdict)!passed << i;
    }
    return status;
}

// Of the device and driver, and of all that shapes the kernels there.
static gpu_digest key_of(const gpu_description *description)
{
    gpu_text details = {0};
    gpu_add_details(&details, description);
    const char *limits = getenv("NN_GPU_LIMITS");
    const char *parts[] = {text_string(&details), limits ? limits : "", description->traits.dialect,
                           gpu_arithmetic_source, gpu_division_source};
    gpu_digest key = gpu_device_digest(description);
    for (size_t i = 0; i < sizeof parts / sizeof *parts; i++)
        key = gpu_digest_add(key, parts[i], strlen(parts[i]));
    text_free(&details);
    return key;
}

static nn_status skip_checks(gpu_description *description, const char *reason)
{
    if (description->traits.guesses_layout)
        description->traits.register_dialect = NULL;
    (void)snprintf(description->checks, sizeof description->checks, "not run: %s", reason);
    return NN_OK;
}

nn_status gpu_check_device(nn_queue *queue)
{
    const nn_host *host = queue->host;
    gpu_description *description = &queue->description;
    const char *asked = getenv("NN_GPU_CHECK");
    bool insisted = asked && *asked;
    if (insisted && strcmp(asked, "0") == 0)
        return skip_checks(description, "NN_GPU_CHECK=0");
    if (insisted && strcmp(asked, "1") != 0)
        return gpu_fail(host, NN_ERROR_ARGUMENT, "NN_GPU_CHECK=%s: use 0 or 1", asked);

    gpu_digest key = key_of(description);
    verdict failed = 0;
    if (!insisted && gpu_cache_read(host->cache_directory, key, &failed, sizeof failed))
        return apply_verdict(host, failed, description);
    // Servers and containers often cannot keep a verdict, and would pay for it at every start.
    if (!insisted && (description->ample || description->software) &&
        !gpu_cache_is_writable(host->cache_directory))
        return skip_checks(description, "no cache can keep the verdict; NN_GPU_CHECK=1 runs them");

    nn_status status = run_checks(queue, &failed);
    if (status != NN_OK)
        return status;
    gpu_cache_store(host->cache_directory, key,
                    (gpu_blob){(unsigned char *)&failed, sizeof failed});
    status = apply_verdict(host, failed, description);
    if (status == NN_OK && failed)
        host->log(host->self, NN_LOG_WARNING, description->checks);
    return status;
}

uint32_t gpu_trusted_dtypes(const nn_host *host, const gpu_description *description)
{
    gpu_description trusted = *description;
    verdict failed = 0;
    gpu_cache_read(host->cache_directory, key_of(description), &failed, sizeof failed);
    for (int32_t i = 0; i < CHECK_COUNT; i++) {
        if (failed >> i & 1 && checks[i].feature == ESSENTIAL)
            return 0;
        if (failed >> i & 1)
            turn_off(&checks[i], &trusted);
    }
    return gpu_dtypes(&trusted.traits);
}
