// Model files, as far as a prediction. An input of text is the file's two JSON descriptions, a line
// each, which saves the fuzzer from finding lengths and escapes; or else a list of layers.
#include "fuzz.h"

#include <string.h>

static const char rows[] = "a,b,y\n1,u,p\n2,v,q\n4,u,q\n";

static nn_model *model_from_text(nn_context *nn, char *text)
{
    static const float zeros[64];
    char *second = strchr(text, '\n');
    if (!second) {
        nn_array x = {.data = zeros, .shape = NN_SHAPE(4, 4, 4), .dtype = NN_F32};
        nn_array y = {.data = zeros, .shape = NN_SHAPE(4), .dtype = NN_F32};
        nn_dataset_options options = {.size = sizeof options, .task = NN_TASK_REGRESSION};
        nn_dataset *samples = nn_dataset_from_arrays(nn, &x, &y, &options);
        nn_model *model = nn_model_create(samples, text);
        nn_dataset_destroy(samples);
        return model;
    }
    *second++ = '\0';
    nn_arrays *arrays = nn_arrays_create(nn);
    nn_arrays_add_data(arrays, "0.weight", zeros, NN_F32, NN_SHAPE(2, 3));
    nn_arrays_add_data(arrays, "0.bias", zeros, NN_F32, NN_SHAPE(2));
    nn_arrays_set_metadata(arrays, "nngrad.format", "1");
    nn_arrays_set_metadata(arrays, "nngrad.layers", text);
    nn_arrays_set_metadata(arrays, "nngrad.data", second);
    nn_model *model = nn_arrays_model(arrays);
    nn_arrays_destroy(arrays);
    return model;
}

static bool try_input(nn_context *nn, const uint8_t *data, size_t bytes)
{
    char *text = strndup((const char *)data, bytes);
    nn_arrays *arrays = strlen(text) < bytes ? nn_arrays_parse(nn, data, bytes) : NULL;
    nn_model *model = strlen(text) < bytes ? nn_arrays_model(arrays) : model_from_text(nn, text);
    nn_model_summary(model);
    nn_dataset *samples = nn_model_parse_data(model, rows, strlen(rows), NULL);
    nn_model_write_predictions(model, samples, "/dev/null", true);
    nn_dataset_destroy(samples);
    nn_model_destroy(model);
    nn_arrays_destroy(arrays);
    free(text);
    return model;
}
