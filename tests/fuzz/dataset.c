// A table or arrays to train on, as far as a model for them and its scores.
#include "fuzz.h"

static bool try_input(nn_context *nn, const uint8_t *data, size_t bytes)
{
    nn_dataset_options options;
    nn_dataset_options_init(&options, sizeof options);
    options.target = "y";
    options.missing = (nn_missing)(bytes % 4);
    nn_dataset *samples = nn_dataset_parse(nn, data, bytes, &options);
    nn_model *model = nn_model_create(samples, "linear");
    nn_scores scores;
    nn_model_score(model, samples, &scores, sizeof scores);
    nn_model_score_summary(model, &scores);
    nn_model_destroy(model);
    nn_dataset_destroy(samples);
    return model;
}
