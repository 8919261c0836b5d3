// Rotary positions: their frequencies from a config, and their angles in a pass.
#include "models/rotary.h"

#include <nngrad/ops.h>

#include <math.h>

// Llama 3 slows the pairs that turn less than `low` times in the context that it was first trained
// on, leaves those that turn more than `high` times, and blends the ones between.
static double llama3_frequency(const settings *parameters, double frequency, double factor)
{
    double context = setting_positive(parameters, "original_max_position_embeddings", 8192);
    double low = setting_positive(parameters, "low_freq_factor", 1);
    double high = setting_positive(parameters, "high_freq_factor", 4);
    double turns = context * frequency / (2 * M_PI);
    double kept = turns <= low ? 0 : turns >= high ? 1 : (turns - low) / (high - low);
    return kept * frequency + (1 - kept) * frequency / factor;
}

rotary rotary_read(const settings *parameters, double base, int64_t head_width)
{
    static const char *const known[] = {"rope_type",
                                        "type",
                                        "rope_theta",
                                        "factor",
                                        "low_freq_factor",
                                        "high_freq_factor",
                                        "original_max_position_embeddings",
                                        "partial_rotary_factor",
                                        NULL};
    const char *type_key = setting(parameters, "rope_type") ? "rope_type" : "type";
    const char *type = setting_text(parameters, type_key, "default");
    bool is_llama3 = strcmp(type, "llama3") == 0;
    bool is_scaled = is_llama3 || strcmp(type, "linear") == 0;
    if (!is_scaled && strcmp(type, "default") != 0)
        report(&parameters->to, NN_ERROR_UNSUPPORTED,
               "the \"%s\" of \"rope_scaling\" or \"rope_parameters\" is \"%s\", which is not "
               "supported. Supported: default, linear, llama3",
               type_key, type);
    if (setting_positive(parameters, "partial_rotary_factor", 1) != 1)
        refuse_setting(parameters, "partial_rotary_factor", "1");
    require_others_off(parameters, known);
    if (head_width % 2 != 0 || head_width / 2 > MOST_ROTARY_PAIRS) {
        report(&parameters->to, NN_ERROR_UNSUPPORTED,
               "\"head_dim\" is %lld, but must be even and at most %d", (long long)head_width,
               2 * MOST_ROTARY_PAIRS);
        return (rotary){0};
    }
    base = setting_positive(parameters, "rope_theta", base);
    double factor = is_scaled ? setting_positive(parameters, "factor", 1) : 1;
    rotary table = {.pairs = (int32_t)head_width / 2};
    for (int32_t i = 0; i < table.pairs; i++) {
        double frequency = pow(base, -(double)i / table.pairs);
        table.frequencies[i] = (float)(is_llama3 ? llama3_frequency(parameters, frequency, factor)
                                                 : frequency / factor);
    }
    return table;
}

void rotary_angles(const rotary *table, nn_tensor positions, nn_tensor angles[2])
{
    nn_tensor frequencies =
        nn_from_f32(positions.context, table->frequencies, NN_SHAPE(table->pairs));
    nn_tensor places = nn_unsqueeze(nn_unsqueeze(nn_cast(positions, NN_F32), 1), -1);
    nn_tensor angle = nn_mul(places, frequencies);
    angles[0] = nn_cos(angle);
    angles[1] = nn_sin(angle);
}
