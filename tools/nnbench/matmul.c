// Timing matrix products, and finding the device's best rates.
#include "bench.h"
#include "common/options.h"

#include <stdio.h>
#include <stdlib.h>

// M x K x N: square, thin and odd.
static const char *const usual_shapes[] = {
    "64x64x64",       "128x128x128", "256x256x256", "512x512x512",  "1024x1024x1024",
    "2048x2048x2048", "1x1024x1024", "32x256x1024", "4096x64x64",   "64x4096x64",
    "128x3136x10",    "100x100x100", "257x129x513", "1000x999x1001"};

typedef struct product {
    nn_context *nn;
    nn_compiled *compiled;
    nn_tensor operands[2];
} product;

static void multiply(void *user, const nn_tensor *inputs, nn_tensor *outputs)
{
    (void)user;
    outputs[0] = nn_matmul(inputs[0], inputs[1]);
}

static void add(void *user, const nn_tensor *inputs, nn_tensor *outputs)
{
    (void)user;
    outputs[0] = nn_add(inputs[0], inputs[1]);
}

static void run_product(void *user)
{
    product *self = user;
    nn_scope scope = nn_scope_begin(self->nn);
    nn_tensor output;
    nn_call(self->compiled, self->operands, &output);
    nn_scope_end(scope);
}

static product prepare(nn_context *nn, const bench_settings *settings, nn_function function,
                       const int64_t *sizes)
{
    static const nn_dtype dtypes[] = {NN_F32, NN_BF16, NN_F16, NN_F32};
    product self = {.nn = nn, .compiled = nn_compile(nn, function, NULL, 2, 1)};
    nn_scope scope = nn_scope_begin(nn);
    for (int i = 0; i < 2; i++)
        self.operands[i] = nn_keep(nn_random_uniform(nn, dtypes[settings->precision],
                                                     NN_SHAPE(sizes[i], sizes[i + 1]), -1, 1));
    nn_scope_end(scope);
    nn_synchronize(nn);
    return self;
}

static double operation_count(const int64_t *sizes)
{
    return 2 * (double)sizes[0] * (double)sizes[1] * (double)sizes[2];
}

static bool parse_shape(const char *text, int64_t *sizes)
{
    for (int i = 0; i < 3; i++) {
        char *end = NULL;
        sizes[i] = strtoll(text, &end, 10);
        if (sizes[i] < 1 || *end != (i < 2 ? 'x' : '\0'))
            return false;
        text = end + 1;
    }
    return true;
}

static int time_shape(const bench_settings *settings, const char *shape, double seconds)
{
    int64_t sizes[3];
    if (!parse_shape(shape, sizes))
        tool_usage_error("\"matmul:%s\" is no shape such as matmul:128x784x256", shape);
    char name[96];
    snprintf(name, sizeof name, "matmul:%s", shape);
    product self = prepare(open_context(settings, NULL), settings, multiply, sizes);
    task timed = {self.nn, run_product, &self};
    result found = {.workload = name, .first_step_ms = mean_ms(&timed, 1)};
    median_ms(&timed, 1, seconds, &found.ms);
    found.extras[0] = (extra_figure){"gflops", operation_count(sizes) / found.ms / 1e6};
    print_result(settings, self.nn, &found);
    if (settings->profile)
        print_profile(settings, &timed, name);
    return close_context(self.nn, name);
}

int bench_matmul(const bench_settings *settings, const char *shape)
{
    if (shape)
        return time_shape(settings, shape, settings->seconds);
    int status = 0;
    for (int i = 0; i < COUNT_OF(usual_shapes) && status == 0; i++)
        status = time_shape(settings, usual_shapes[i], settings->seconds / 4);
    return status;
}

void measure_ceiling(nn_context *nn, const bench_settings *settings, double *flops,
                     double *bandwidth)
{
    // Large enough to fill the device, and for the sum to outgrow its caches.
    static const int64_t sides[][2] = {[NN_DEVICE_CPU] = {1024, 2048},
                                       [NN_DEVICE_GPU] = {4096, 4096},
                                       [NN_DEVICE_SOFTWARE] = {256, 1024}};
    for (int i = 0; i < 2; i++) {
        int64_t side = sides[nn_context_device_kind(nn)][i];
        const int64_t sizes[] = {side, side, side};
        product self = prepare(nn, settings, i == 0 ? multiply : add, sizes);
        double ms;
        median_ms(&(task){nn, run_product, &self}, 1, 0.02, &ms);
        double bytes = 3.0 * (double)(side * side) * nn_dtype_size(nn_dtype_of(self.operands[0]));
        if (i == 0)
            *flops = operation_count(sizes) / ms * 1e3;
        else
            *bandwidth = bytes / ms * 1e3;
        nn_release(self.operands[0]);
        nn_release(self.operands[1]);
    }
    if (nn_failed(nn))
        *flops = *bandwidth = 0;
    nn_clear_error(nn); // a device that is too full for this still has a profile
}
