// Tells weights that were trained from weights that were just drawn.
#include "fit/model/model.h"

#include <math.h>
#include <stdlib.h>

// Fresh weights are uniform or normal, with a kurtosis of 3 at most. Long training gives them
// heavier tails. A sample's kurtosis has a variance of 24 / count, so few weights tell nothing.
enum { FEWEST_WEIGHTS = 4096 };

static bool has_heavy_tails(double second_moment, double fourth_moment, double count)
{
    return fourth_moment > (3.05 + 5 * sqrt(24 / count)) * second_moment * second_moment;
}

weight_survey survey_weights(const reporter *to, nn_layer *network)
{
    nn_state *parameters = nn_layer_parameters(network, NULL);
    float *values = NULL;
    size_t capacity = 0;
    double all = 0;
    double trained = 0;
    double logarithms = 0;
    int32_t matrices = 0;
    for (int32_t i = 0; i < nn_state_count(parameters); i++) {
        nn_tensor weight = nn_state_variable(parameters, i);
        int64_t count = nn_element_count(weight);
        if (nn_rank(weight) < 2 || count < FEWEST_WEIGHTS ||
            !RESERVE(to, values, capacity, count) || nn_to_f32(weight, values, count) != NN_OK)
            continue;
        double second = 0;
        double fourth = 0;
        for (int64_t j = 0; j < count; j++) {
            double square = (double)values[j] * values[j];
            second += square;
            fourth += square * square;
        }
        double size = (double)count;
        if (!(second > 0))
            continue;
        all += size;
        trained += has_heavy_tails(second / size, fourth / size, size) ? size : 0;
        logarithms += log(second / size) / 2;
        matrices++;
    }
    free(values);
    nn_state_destroy(parameters);
    return (weight_survey){2 * trained > all, matrices ? exp(logarithms / matrices) : 0};
}
