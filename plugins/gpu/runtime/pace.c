// Measures how much longer work takes on a device than the kernels guess, to size its submissions.
#include "runtime/pace.h"

#include "runtime/queue.h"
#include "runtime/sample.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

// The worst that an unmeasured device is taken for: a Raspberry Pi, or f64 at a 64th of the rate.
#define WORST_SLOWNESS 256
// Other kernels fall further behind their guesses than the two that are timed.
#define MARGIN 2

// Square operands grow from the first side until a run hides the cost of a submission.
#define FIRST_SIDE 128
#define LAST_SIDE 2048
#define LONG_ENOUGH 0.005
#define LONGEST_RUN 0.1
#define RUNS 3 // of which the best counts

static double now(void)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + 1e-9 * (double)time.tv_nsec;
}

static int32_t ones(int32_t operand, int64_t index)
{
    (void)operand, (void)index;
    return 1;
}

typedef struct timing {
    double guessed;
    double measured;
} timing;

static nn_status time_problem(nn_queue *queue, gpu_problem problem, timing *result)
{
    gpu_traits traits = queue->description.traits;
    traits.tuner = NULL;
    memset(traits.slowness, 0, sizeof traits.slowness);
    gpu_sample sample;
    gpu_sample_describe(&sample, problem);
    nn_status status = gpu_sample_open(queue, &traits, &sample, ones);
    if (status == NN_OK)
        status = api_wait(queue->device);
    *result = (timing){.measured = INFINITY};
    for (int run = 0; run < RUNS && status == NN_OK; run++) {
        double start = now();
        status = gpu_sample_run(queue, &sample);
        result->measured = fmin(result->measured, now() - start);
    }
    for (int32_t i = 0; status == NN_OK && i < sample.prepared->segment_count; i++)
        result->guessed += sample.prepared->segments[i].duration;
    gpu_sample_close(queue, &sample);
    return status;
}

// Each size takes the compiler's time too, so the next is the largest that the last shows is safe.
static nn_status measure(nn_queue *queue, gpu_sample_kind kind, nn_dtype dtype, double *slowness)
{
    double growth = kind == GPU_PRODUCT ? 8 : 4; // of the work, when the side doubles
    timing last = {0};
    for (int64_t side = FIRST_SIDE, timed = 0; side > timed && last.measured < LONG_ENOUGH;) {
        nn_status status = time_problem(queue, (gpu_problem){kind, dtype, side, side, side}, &last);
        if (status != NN_OK)
            return status;
        timed = side;
        double next = last.measured * growth;
        while (next <= LONGEST_RUN && side < LAST_SIDE) {
            next *= growth;
            side *= 2;
        }
    }
    *slowness = fmax(*slowness, MARGIN * last.measured / last.guessed);
    return NN_OK;
}

// Never below 1: longer submissions would gain nothing, and would delay an interrupt.
static nn_status find_slowness(nn_queue *queue, nn_dtype dtype, double *slowness)
{
    const char *directory = queue->host->cache_directory;
    gpu_phrase name = gpu_format("slowness %d %d", dtype, queue->description.traits.compute_units);
    gpu_digest key = gpu_digest_add(queue->library.identity, name.text, strlen(name.text));
    if (gpu_cache_read(directory, key, slowness, sizeof *slowness))
        return NN_OK;
    *slowness = 1;
    nn_status status = measure(queue, GPU_PRODUCT, dtype, slowness);
    if (status == NN_OK)
        status = measure(queue, GPU_QUOTIENTS, dtype, slowness);
    if (status == NN_OK)
        gpu_cache_store(directory, key, (gpu_blob){(unsigned char *)slowness, sizeof *slowness});
    return status;
}

nn_status gpu_learn_pace(nn_queue *queue, const gpu_schedule *schedule, bool *changed)
{
    gpu_description *description = &queue->description;
    double guesses[2] = {0};
    for (int32_t i = 0; i < schedule->dispatch_count; i++)
        guesses[schedule->dispatches[i].f64] += schedule->dispatches[i].duration;

    *changed = false;
    for (int f64 = 0; f64 < 2; f64++) {
        // Software has no watchdog. An ample card beats the guesses, unless its f64 is throttled.
        bool settled = description->software || (description->ample && !f64);
        if (settled || description->traits.slowness[f64] > 0 ||
            guesses[f64] * WORST_SLOWNESS < GPU_SEGMENT_SECONDS)
            continue;
        double slowness = 0;
        nn_status status = find_slowness(queue, f64 ? NN_F64 : NN_F32, &slowness);
        if (status != NN_OK)
            return status;
        description->traits.slowness[f64] = slowness;
        *changed |= slowness > 1;
    }
    return NN_OK;
}
