// Recognises nntrain's earlier outputs, which alone it may write over.
#include "nntrain/files.h"

#include "common/outputs.h"

static bool is_checkpoint(nn_context *nn, const char *path, const void *user)
{
    (void)user;
    nn_arrays *arrays = nn_arrays_read(nn, path);
    bool found = nn_arrays_metadata(arrays, "nngrad.fit") != NULL;
    nn_arrays_destroy(arrays);
    return found;
}

static bool is_model(nn_context *nn, const char *path, const void *user)
{
    if (is_checkpoint(nn, path, user))
        return false;
    nn_clear_error(nn); // an ONNX file holds no arrays
    nn_model *model = nn_model_load(nn, path);
    bool found = model != NULL;
    nn_model_destroy(model);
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
        {"--out", given->out, "model", .recognise = is_model},
        {"--checkpoint", fresh, "checkpoint", .recognise = is_checkpoint},
        {"--plot", given->plot, "plot", .recognise = is_plot}};
    // Loading a model draws random numbers, which must not change the run.
    for (size_t i = 0; i < sizeof outputs / sizeof *outputs; i++)
        tool_check_output(nn, &outputs[i]);
    nn_seed(nn, given->context.seed);
}
