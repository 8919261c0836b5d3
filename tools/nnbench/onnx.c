// A training workload for any ONNX model, with a made-up batch that fits its inputs.
#include "workloads.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>
#include <sys/stat.h>

bool is_onnx_path(const char *name)
{
    const char *suffix = strrchr(name, '.');
    struct stat file;
    return (suffix && strcasecmp(suffix, ".onnx") == 0) ||
           (stat(name, &file) == 0 && S_ISREG(file.st_mode) && !is_model_folder(name));
}

__attribute__((format(printf, 2, 3))) static void refuse(nn_context *nn, const char *format, ...)
{
    char message[512];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    nn_fail(nn, NN_ERROR_UNSUPPORTED, message);
}

#ifdef HAVE_IO
#include <nngrad/io.h>

enum { USUAL_BATCH = 8, USUAL_SIDE = 224, IMAGE_RANK = 4 };

// ---- The batch ----------------------------------------------------------------------------------

static bool is_image(nn_layer *model, int32_t index)
{
    return nn_onnx_input_shape(model, index).rank >= IMAGE_RANK &&
           nn_dtype_is_float(nn_onnx_input_dtype(model, index));
}

// The number of samples that the model was exported for, or -1 if it leaves that free.
static int64_t declared_batch(nn_layer *model)
{
    int64_t batch = 0;
    for (int32_t i = 0; i < nn_layer_input_count(model); i++) {
        nn_shape shape = nn_onnx_input_shape(model, i);
        if (shape.rank > 0 && (batch == 0 || shape.sizes[0] < 0))
            batch = shape.sizes[0];
    }
    return batch;
}

// The first axis is the batch, which may differ from the declared one, and any other free axis is
// the length. Notes the sizes that it has used.
static nn_shape input_shape(nn_layer *model, int32_t index, workload_sizes asked,
                            workload_sizes *used)
{
    nn_shape shape = nn_onnx_input_shape(model, index);
    if (shape.rank > 0 && asked.batch && shape.sizes[0] == declared_batch(model))
        shape.sizes[0] = asked.batch;
    int64_t usual_length = is_image(model, index) ? USUAL_SIDE : USUAL_SEQUENCE;
    for (int32_t axis = 0; axis < shape.rank; axis++) {
        int64_t *size = &shape.sizes[axis];
        int64_t wanted = axis == 0 ? asked.batch : asked.length;
        if (*size < 0)
            *size = wanted ? wanted : axis == 0 ? USUAL_BATCH : usual_length;
        if (*size == wanted)
            *(axis == 0 ? &used->batch : &used->length) = wanted;
    }
    return shape;
}

static bool has_free_sequence(nn_layer *model)
{
    for (int32_t i = 0; i < nn_layer_input_count(model); i++) {
        nn_shape shape = nn_onnx_input_shape(model, i);
        for (int32_t axis = 1; axis < shape.rank; axis++)
            if (shape.sizes[axis] < 0 && !is_image(model, i))
                return true;
    }
    return false;
}

// Ends the message with the shapes that the model declares.
static void refuse_sizes(nn_layer *model, const char *problem)
{
    char shapes[400] = "";
    FILE *text = fmemopen(shapes, sizeof shapes - 1, "w");
    for (int32_t i = 0; text && i < nn_layer_input_count(model); i++) {
        nn_shape shape = nn_onnx_input_shape(model, i);
        fprintf(text, "%s\"%s\" [", i ? ", " : "", nn_layer_input_name(model, i));
        for (int32_t axis = 0; axis < shape.rank; axis++) {
            fputs(axis ? ", " : "", text);
            if (shape.sizes[axis] < 0)
                fputs("free", text);
            else
                fprintf(text, "%lld", (long long)shape.sizes[axis]);
        }
        fputs("]", text);
    }
    if (text)
        fclose(text);
    refuse(nn_layer_context(model), "%s. It takes %s", problem, shapes);
}

// Whole numbers that index no table are mostly masks, which ones leave open.
static nn_tensor made_up_input(nn_layer *model, int32_t index, nn_shape shape)
{
    nn_context *nn = nn_layer_context(model);
    nn_dtype dtype = nn_onnx_input_dtype(model, index);
    if (nn_dtype_is_float(dtype))
        return nn_random_uniform(nn, dtype, shape, 0, 1);
    dtype = dtype == NN_I64 ? NN_I32 : dtype;
    int64_t rows = nn_onnx_input_limit(model, index);
    if (rows == 0)
        return nn_ones(nn, dtype, shape);
    return nn_cast(nn_random_integers(nn, NN_I32, shape, 0, rows), dtype);
}

static void add_inputs(training *work, workload_sizes asked)
{
    nn_context *nn = nn_layer_context(work->model);
    workload_sizes used = {0};
    for (int32_t i = 0; i < nn_layer_input_count(work->model); i++)
        work->batch[work->batch_count++] =
            made_up_input(work->model, i, input_shape(work->model, i, asked, &used));
    if (asked.width || asked.depth)
        refuse(nn, "--width and --depth cannot change a model from a file");
    if (asked.batch != used.batch)
        refuse_sizes(work->model, "--batch: no input of the model has an axis for samples");
    if (asked.length != used.length)
        refuse_sizes(work->model,
                     "--length: the model fixes that size; export it with a free axis");
}

// ---- The loss -----------------------------------------------------------------------------------

// [samples, classes] or [samples, positions, classes].
static bool holds_scores(nn_tensor output)
{
    return nn_dtype_is_float(nn_dtype_of(output)) && nn_rank(output) >= 2 &&
           nn_rank(output) < IMAGE_RANK && nn_size(output, -1) > 1;
}

// Every float output counts, so that the whole model trains. Labels follow the inputs.
static nn_tensor loss_of_outputs(nn_layer *model, const nn_tensor *batch)
{
    int32_t inputs = nn_layer_input_count(model);
    int32_t count = nn_layer_output_count(model);
    nn_tensor outputs[MOST_TENSORS];
    nn_tensor total = NN_NO_TENSOR;
    if (nn_forward_many(model, batch, inputs, outputs, count) != NN_OK)
        return total;
    for (int32_t i = 0; i < count; i++) {
        if (!nn_dtype_is_float(nn_dtype_of(outputs[i])))
            continue;
        nn_tensor loss = i == 0 && holds_scores(outputs[0])
                             ? nn_cross_entropy(nn_flatten(outputs[0], 0, -2), batch[inputs], NULL)
                             : nn_mean(nn_square(nn_cast(outputs[i], NN_F32)), NN_ALL_AXES, false);
        total = nn_is_valid(total) ? nn_add(total, nn_cast(loss, nn_dtype_of(total))) : loss;
    }
    if (!nn_is_valid(total))
        refuse(nn_layer_context(model), "no output holds floats, so there is no loss to train on");
    return total;
}

// Nothing reads the output, so the model does not run.
static void add_labels(training *work)
{
    nn_context *nn = nn_layer_context(work->model);
    nn_tensor first;
    nn_set_training(work->model, false);
    if (nn_forward_many(work->model, work->batch, work->batch_count, &first, 1) != NN_OK ||
        !holds_scores(first))
        return;
    int64_t classes = nn_size(first, -1);
    work->batch[work->batch_count++] =
        nn_random_integers(nn, NN_I32, NN_SHAPE(nn_element_count(first) / classes), 0, classes);
}

training onnx_training(nn_context *nn, const char *path, bool vary)
{
    training work = {.model = nn_onnx_read(nn, path), .loss = loss_of_outputs};
    if (nn_layer_input_count(work.model) >= MOST_TENSORS ||
        nn_layer_output_count(work.model) > MOST_TENSORS)
        refuse(nn, "the model has more than %d inputs or outputs", MOST_TENSORS - 1);
    for (int32_t i = 0; i < nn_layer_input_count(work.model); i++)
        if (nn_onnx_input_shape(work.model, i).rank < 0)
            refuse(nn, "input \"%s\" declares no shape", nn_layer_input_name(work.model, i));
    if (nn_failed(nn))
        return work;
    if (nn_onnx_ending_of(work.model) != NN_ONNX_SCORES)
        nn_onnx_set_ending(work.model, NN_ONNX_SCORES);
    if (vary && !has_free_sequence(work.model))
        refuse_sizes(work.model, "--vary: the model has no sequence whose length is free");
    work.optimizer = nn_adamw(work.model, 1e-5, NULL);
    return work;
}

void make_onnx_batch(training *work, workload_sizes asked)
{
    work->batch_count = 0;
    add_inputs(work, asked);
    add_labels(work);
}

#else

void make_onnx_batch(training *work, workload_sizes asked)
{
    (void)work;
    (void)asked;
}

training onnx_training(nn_context *nn, const char *path, bool vary)
{
    (void)path;
    (void)vary;
    refuse(nn, "this build has no libnngrad-io, which reads ONNX files");
    return (training){0};
}

#endif
