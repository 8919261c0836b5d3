// Reductions and kernels as ONNX nodes, and the table of all translations.
#include "onnx/export/steps.h"

static written translate_reduce(exporter *e, int32_t index)
{
    static const char *const op_types[] = {"ReduceSum", "ReduceProd", "ReduceMin",
                                           "ReduceMax", "ArgMin",     "ArgMax"};
    enum { WITHIN_WINDOW = 1 << 3 | 1 << 4 };
    writer *w = e->w;
    int64_t kind = attribute_of(e, index, 0);
    int64_t mask = attribute_of(e, index, 1);
    int32_t source = input_of(e, index, 0);
    int32_t unfold = is_named(step_at(e, source), "cast") ? input_of(e, source, 0) : source;
    if (kind == NN_REDUCE_SUM && mask == WITHIN_WINDOW && is_named(step_at(e, unfold), "unfold"))
        return window_sums(e, index, unfold);
    int64_t order[NN_MAX_RANK]; // the other axes, then the reduced ones
    int32_t rank = step_at(e, index)->shape.rank;
    int32_t kept = rank - __builtin_popcountll((uint64_t)mask);
    for (int32_t axis = 0, front = 0, back = kept; axis < rank; axis++)
        order[mask >> axis & 1 ? back++ : front++] = axis;
    if (kind < NN_REDUCE_ARGMIN)
        return named(NODE(w, op_types[kind], plain(e, source),
                          integers_constant(w, order + kept, rank - kept)));
    const char *name = NODE(w, "Transpose", plain(e, source));
    set_integers(w, "perm", order, rank);
    name = NODE(w, "Flatten", name);
    set_integer(w, "axis", kept);
    name = NODE(w, op_types[kind], name);
    set_integer(w, "axis", 1);
    return named(shaped_like(e, cast_to(w, name, NN_I64, step_at(e, index)->dtype), index));
}

static written translate_matmul(exporter *e, int32_t index)
{
    return named(NODE(e->w, "MatMul", plain_input(e, index, 0), plain_input(e, index, 1)));
}

static written translate_scan(exporter *e, int32_t index)
{
    return named(NODE(e->w, "CumSum", plain_input(e, index, 0),
                      number_constant(e->w, NN_I64, (nn_number){-1})));
}

// Indices that vary only along the axis, as an embedding's do, pick whole slices.
static written translate_gather(exporter *e, int32_t index)
{
    writer *w = e->w;
    int64_t axis = attribute_of(e, index, 0);
    int32_t indices = input_of(e, index, 1);
    int32_t list = is_named(step_at(e, indices), "broadcast") ? input_of(e, indices, 0) : indices;
    int64_t count = step_at(e, index)->shape.sizes[axis];
    bool picks_slices = step_at(e, list)->shape.sizes[axis] == count &&
                        shape_elements(step_at(e, list)->shape) == count;
    const char *name = picks_slices
                           ? NODE(w, "Gather", plain_input(e, index, 0),
                                  NODE(w, "Reshape", plain(e, list), one_integer(w, -1)))
                           : NODE(w, "GatherElements", plain_input(e, index, 0), plain(e, indices));
    set_integer(w, "axis", axis);
    return named(name);
}

static written translate_scatter(exporter *e, int32_t index)
{
    const char *name = NODE(e->w, "ScatterElements", plain_input(e, index, 2),
                            plain_input(e, index, 1), plain_input(e, index, 0));
    set_integer(e->w, "axis", attribute_of(e, index, 0));
    set_text(e->w, "reduction", attribute_of(e, index, 1) ? "add" : "none");
    return named(name);
}

static written translate_softmax(exporter *e, int32_t index)
{
    return named(
        NODE(e->w, attribute_of(e, index, 0) ? "LogSoftmax" : "Softmax", plain_input(e, index, 0)));
}

static written translate_layer_norm(exporter *e, int32_t index)
{
    const char *name = NODE(e->w, "LayerNormalization", plain_input(e, index, 0),
                            plain_input(e, index, 1), plain_input(e, index, 2));
    set_real(e->w, "epsilon", step_at(e, index)->op.attributes[0].real);
    return named(name);
}

static written translate_batch_norm(exporter *e, int32_t index)
{
    enum { X, WEIGHT, BIAS, EPSILON, MEAN, VARIANCE };
    const char *name = NODE(e->w, "BatchNormalization", plain_input(e, index, X),
                            plain_input(e, index, WEIGHT), plain_input(e, index, BIAS),
                            plain_input(e, index, MEAN), plain_input(e, index, VARIANCE));
    set_real(e->w, "epsilon", step_at(e, input_of(e, index, EPSILON))->op.attributes[0].real);
    return named(name);
}

static written translate_argsort(exporter *e, int32_t index)
{
    sizes length = {.count = 1};
    for (int32_t t = 0; t < TRACES; t++)
        length.items[t][0] = e->traces[t].steps[index].shape.sizes[1];
    NODE(e->w, "TopK", plain_input(e, index, 0), sizes_tensor(e, &length));
    set_integer(e->w, "largest", attribute_of(e, index, 0));
    return named(cast_to(e->w, add_output(e->w), NN_I64, step_at(e, index)->dtype));
}

typedef written (*translator)(exporter *e, int32_t index);

// A kernel goes by its kernel's name, which no custom op can share with a built-in one.
static translator translator_of(const nn_operation *op)
{
    static const struct {
        const char *name;
        bool is_kernel;
        translator function;
    } rows[] = {
        {"data", false, translate_data},
        {"scalar", false, translate_scalar},
        {"literal", false, translate_scalar},
        {"iota", false, translate_iota},
        {"identity", false, translate_alias},
        {"detach", false, translate_alias},
        {"opaque", false, translate_alias},
        {"reshape", false, translate_reshape},
        {"broadcast", false, translate_broadcast},
        {"permute", false, translate_permute},
        {"slice", false, translate_slice},
        {"assemble", false, translate_assemble},
        {"cast", false, translate_cast},
        {"reduce", false, translate_reduce},
        {"argsort", false, translate_argsort},
        {"batch_norm_with_statistics", false, translate_batch_norm},
        {"loop", false, translate_loop},
        {"fft", true, translate_fft},
        {"rfft", true, translate_rfft},
        {"irfft", true, translate_irfft},
        {"matmul", true, translate_matmul},
        {"scan", true, translate_scan},
        {"gather", true, translate_gather},
        {"scatter", true, translate_scatter},
        {"conv", true, translate_convolution},
        {"conv_input_grad", true, translate_convolution},
        {"unfold", true, translate_unfold},
        {"fold", true, translate_fold},
        {"max_pool", true, translate_max_pool},
        {"softmax", true, translate_softmax},
    };
    for (int32_t i = 0; i < COUNT_OF(rows); i++)
        if (rows[i].is_kernel == (op->kernel != NULL) &&
            strcmp(rows[i].name, op->kernel ? op->kernel : op->name) == 0)
            return rows[i].function;
    if (op->kernel && strcmp(op->kernel, "layer_norm") == 0 && op->output == 0 &&
        !op->attributes[1].integer)
        return translate_layer_norm;
    return map_type(op) ? translate_map : NULL;
}

bool has_translation(const nn_operation *op)
{
    return translator_of(op) != NULL;
}

// A step with no form has no name, which is an error only if something needs its value.
written translate(exporter *e, int32_t index)
{
    translator function = translator_of(&step_at(e, index)->op);
    return function ? function(e, index) : named(NULL);
}
