// A small checked computation on one device, which also measures its speed.
#include "trial.h"

#include "common/format.h"

#include <nngrad/nn.h>

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

// Matrices double from the first size until one op takes long enough to hide the cost of a launch.
// The last is 64 MiB, which every Vulkan device can bind and few caches hold.
enum { FIRST_SIZE = 64, LAST_SIZE = 4096, CHECKED_ELEMENTS = 1024 };
static const double long_enough = 0.02; // seconds

typedef struct operation {
    const char *name;
    nn_tensor (*build)(nn_tensor a, nn_tensor b);
    double (*expect)(const float *a, const float *b, int64_t size, int64_t position);
    double (*work)(double size);
} operation;

static double expect_product(const float *a, const float *b, int64_t size, int64_t position)
{
    double sum = 0;
    for (int64_t k = 0; k < size; k++)
        sum += (double)a[position / size * size + k] * b[k * size + position % size];
    return sum;
}

static double expect_sum(const float *a, const float *b, int64_t size, int64_t position)
{
    (void)size;
    return (double)a[position] + b[position];
}

static double product_flops(double size)
{
    return 2 * size * size * size;
}

static double sum_bytes(double size)
{
    return 3 * size * size * sizeof(float);
}

static double seconds_of(const operation *op, nn_tensor a, nn_tensor b)
{
    double start = seconds_now();
    int count = 0;
    for (; !nn_failed(a.context) && (count == 0 || seconds_now() - start < long_enough); count++) {
        nn_scope scope = nn_scope_begin(a.context);
        nn_tensor result = op->build(a, b);
        nn_evaluate(a.context, &result, 1);
        nn_synchronize(a.context);
        nn_scope_end(scope);
    }
    return (seconds_now() - start) / count;
}

static void check_result(nn_context *nn, const operation *op, const float *data, int64_t size)
{
    int64_t count = size * size;
    for (int64_t i = 0; i < CHECKED_ELEMENTS && !nn_failed(nn); i++) {
        int64_t position = i * (count - 1) / (CHECKED_ELEMENTS - 1);
        double got = data[2 * count + position];
        double want = op->expect(data, data + count, size, position);
        if (got != want) {
            char message[160];
            snprintf(message, sizeof message, "%s of size %lld: element %lld is %g, not %g",
                     op->name, (long long)size, (long long)position, got, want);
            nn_fail(nn, NN_ERROR_BACKEND, message);
        }
    }
}

// The elements are small integers, so every order of summing gives the exact result.
static double check_and_time(nn_context *nn, const operation *op, int64_t size)
{
    int64_t count = size * size;
    float *data = malloc(3 * (size_t)count * sizeof *data); // a, b and the result
    if (!data) {
        nn_fail(nn, NN_ERROR_MEMORY, "out of host memory");
        return NAN;
    }
    for (uint32_t i = 0; i < 2 * count; i++)
        data[i] = (float)((i * 2654435761U) >> 29) - 4;
    nn_scope scope = nn_scope_begin(nn);
    nn_tensor a = nn_from_f32(nn, data, NN_SHAPE(size, size));
    nn_tensor b = nn_from_f32(nn, data + count, NN_SHAPE(size, size));
    nn_tensor result = op->build(a, b);
    nn_to_f32(result, data + 2 * count, count);
    nn_release(result);
    check_result(nn, op, data, size);
    double seconds = nn_failed(nn) ? NAN : seconds_of(op, a, b);
    nn_scope_end(scope);
    free(data);
    return seconds;
}

// Billions of flops or bytes a second, at the largest size that fits the time and the memory.
static double measure(nn_context *nn, const operation *op)
{
    double rate = NAN;
    double seconds = 0;
    for (int64_t size = FIRST_SIZE; size <= LAST_SIZE && seconds < long_enough; size *= 2) {
        seconds = check_and_time(nn, op, size);
        if (nn_error_code(nn) == NN_ERROR_MEMORY && size > FIRST_SIZE) {
            nn_clear_error(nn);
            break;
        }
        rate = 1e-9 * op->work((double)size) / seconds;
    }
    return rate;
}

trial_result run_trial(nn_context *nn)
{
    trial_result result;
    result.matmul_gflops =
        measure(nn, &(operation){"matmul", nn_matmul, expect_product, product_flops});
    result.bandwidth_gbps = measure(nn, &(operation){"add", nn_add, expect_sum, sum_bytes});
    return result;
}
