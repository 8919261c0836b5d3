// Recognises nntrain's earlier outputs, which alone it may write over.
#include "nntrain/files.h"

#include "common/outputs.h"

#include <strings.h>

static bool has_metadata(nn_context *nn, const char *path, const char *key)
{
    nn_arrays *arrays = nn_arrays_read(nn, path);
    bool found = nn_arrays_metadata(arrays, key) != NULL;
    nn_arrays_destroy(arrays);
    return found;
}

static bool is_checkpoint(nn_context *nn, const char *path, const void *user)
{
    (void)user;
    return has_metadata(nn, path, "nngrad.fit");
}

static bool is_model(nn_context *nn, const char *path, const void *user)
{
    const char *suffix = strrchr(path, '.');
    if (!suffix || strcasecmp(suffix, ".onnx") != 0)
        return has_metadata(nn, path, "nngrad.data") && !is_checkpoint(nn, path, user);
    nn_layer *network = nn_onnx_read(nn, path);
    bool found = nn_onnx_metadata(network, "nngrad.data") != NULL;
    nn_layer_destroy(network);
    return found;
}

static bool is_plot(nn_context *nn, const char *path, const void *user)
{
    (void)nn, (void)user;
    char start[400];
    tool_read_start(path, start, sizeof start);
    return strncmp(start, "<svg ", strlen("<svg ")) == 0 && strstr(start, "\">Predicting ");
}

void check_outputs(nn_context *nn, const arguments *given)
{
    // Resuming says more exactly what is wrong with a file.
    const char *fresh = given->fit.resume ? NULL : given->fit.checkpoint;
    const tool_output outputs[] = {
        {"--out", given->model_is_folder ? NULL : given->out, "model", .recognise = is_model},
        {"--checkpoint", fresh, "checkpoint", .recognise = is_checkpoint},
        {"--plot", given->plot, "plot", .recognise = is_plot}};
    for (size_t i = 0; i < sizeof outputs / sizeof *outputs; i++)
        tool_check_output(nn, &outputs[i]);
}
