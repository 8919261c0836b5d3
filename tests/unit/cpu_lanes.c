// An element's result depends on that element alone, whatever shares a vector with it.
#include "support/support.h"

enum { COUNT = 1 << 12 };

static nn_tensor odd_results(nn_tensor (*function)(nn_tensor), nn_context *nn, nn_dtype dtype,
                             const double *values)
{
    nn_tensor y = function(nn_cast(nn_from_f64(nn, values, NN_SHAPE(COUNT)), dtype));
    static double results[COUNT];
    nn_to_f64(y, results, COUNT);
    for (int i = 0; i < COUNT / 2; i++)
        results[i] = results[2 * i + 1];
    return nn_from_f64(nn, results, NN_SHAPE(COUNT / 2));
}

// A schedule's cosine runs beside stale lanes, which differ once a run is resumed.
static void neighbours_change_no_bit(void **state)
{
    static nn_tensor (*const functions[])(nn_tensor) = {
        nn_sin, nn_cos, nn_tan, nn_exp, nn_log, nn_log1p, nn_expm1, nn_atan, nn_tanh, nn_erf};
    static const double neighbours[] = {NAN, INFINITY, 200, 5e4, 1e20, -1};
    static double alone[COUNT];
    static double mixed[COUNT];
    for (size_t n = 0; n < sizeof neighbours / sizeof *neighbours; n++) {
        for (int i = 0; i < COUNT; i++) {
            alone[i] = exp(i * 0.004 - 4);
            mixed[i] = i % 2 ? alone[i] : neighbours[n];
        }
        for (size_t f = 0; f < sizeof functions / sizeof *functions; f++) {
            for (int wide = 0; wide < 2; wide++) {
                nn_dtype dtype = wide ? NN_F64 : NN_F32;
                assert_tensors_close(odd_results(functions[f], *state, dtype, mixed),
                                     odd_results(functions[f], *state, dtype, alone), 0);
            }
        }
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {CONTEXT_TEST(neighbours_change_no_bit)};
    return RUN_TESTS(tests);
}
