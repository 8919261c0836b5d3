// An output layer and its cross-entropy as one op, which takes the rows in chunks. A language
// model's logits are its largest tensor by far, and so never exist whole.
//
// The op gives the sum of the losses. Its upstream is then one number, so both gradients can be
// made while a chunk's logits are at hand, and nothing is computed twice. The planner drops those
// that nothing needs.
#include "graph/context.h"
#include "ops/losses.h"

// Of a chunk's logits: rows enough for a product's full speed, even with 256,000 classes.
#define CHUNK_BYTES (INT64_C(256) << 20)
#define CHUNKS_IN_BUFFER 4 // at least, on a device with small buffers
#define CHUNKS_IN_LIMIT 32 // likewise, under a limit of memory
#define ROW_MULTIPLE 128   // of a GPU's tiles

enum { ROWS, WEIGHT, TARGETS };              // the inputs
enum { LOSS, FOR_ROWS, FOR_WEIGHT };         // the outputs
enum { IGNORED, CHUNK_ROWS, SETTING_COUNT }; // the attributes

static nn_tensor accumulated(nn_tensor sum, nn_tensor term)
{
    return is_given(sum) ? nn_add(sum, term) : term;
}

static void output_loss_decompose(const op_args *a, nn_tensor *outputs)
{
    nn_tensor weight = a->input[WEIGHT];
    int64_t ignored = a->attribute[IGNORED].integer;
    int64_t step = a->attribute[CHUNK_ROWS].integer;
    int64_t count = type_of(a->input[ROWS]).shape.sizes[0];
    int32_t chunks = (int32_t)(count > 0 ? (count + step - 1) / step : 1);
    nn_tensor *for_rows = heap_allocate(heap_of(a->nn), (size_t)chunks, sizeof *for_rows);
    nn_tensor loss = NN_NO_TENSOR;
    nn_tensor for_weight = NN_NO_TENSOR;
    for (int32_t i = 0; for_rows && i < chunks; i++) {
        int64_t size = i < chunks - 1 ? step : count - i * step;
        nn_tensor rows = sliced(a->input[ROWS], 0, i * step, size);
        nn_tensor targets = sliced(a->input[TARGETS], 0, i * step, size);
        nn_tensor logits = multiplied(rows, transposed(weight));
        nn_tensor each[2];
        add_cross_entropy(logits, targets, ignored, each);
        loss = accumulated(loss, nn_sum(each[0], NN_ALL_AXES, false));
        nn_tensor counted = cast_like(is_counted(targets, ignored), each[0]);
        nn_tensor for_logits = gradient_of_logits(logits, targets, each[1], counted, NN_NO_TENSOR);
        for_rows[i] = multiplied(for_logits, weight);
        for_weight = accumulated(for_weight, upcast(multiplied(transposed(for_logits), rows)));
    }
    if (!for_rows)
        return;
    outputs[LOSS] = loss;
    outputs[FOR_ROWS] = nn_concat(for_rows, chunks, 0);
    outputs[FOR_WEIGHT] = for_weight;
    heap_free(heap_of(a->nn), for_rows);
}

static void output_loss_gradient(const op_args *g, nn_tensor *gradients)
{
    for (int32_t input = ROWS; input <= WEIGHT; input++)
        if (g->needed[input])
            gradients[input] = cast_like(
                nn_mul(upcast(g->output[FOR_ROWS + input]), g->upstream[LOSS]), g->input[input]);
}

static const op_def op_output_loss = {COMPOSITE_OP("affine_cross_entropy", output_loss_decompose),
                                      .multiplies = true, .can_fault = true,
                                      .gradient = output_loss_gradient, .saved_outputs = 2};

// The chunks are as equal as whole tiles allow.
static int64_t chunk_rows(const nn_context *nn, int64_t count, const tensor_type *weight)
{
    int64_t bytes =
        clamp_integer(nn->device.limits.max_buffer_bytes / CHUNKS_IN_BUFFER, 1, CHUNK_BYTES);
    if (nn->device.memory_limit)
        bytes = clamp_integer(nn->device.memory_limit / CHUNKS_IN_LIMIT, 1, bytes);
    int64_t fitting = bytes / weight->shape.sizes[0] / (int64_t)nn_dtype_size(weight->dtype);
    int64_t multiple = fitting >= ROW_MULTIPLE ? ROW_MULTIPLE : 1;
    int64_t most = clamp_integer(fitting / multiple, 1, INT64_MAX);
    int64_t tiles = count / multiple + 1;
    int64_t chunks = (tiles + most - 1) / most;
    return count <= most * multiple ? most * multiple : (tiles + chunks - 1) / chunks * multiple;
}

static bool check_operands(nn_context *nn, nn_tensor x, nn_tensor weight, nn_tensor target)
{
    tensor_type input;
    tensor_type matrix;
    if (!read_float_type(nn, x, "the input", &input) ||
        !check_rank(nn, "the input", &input.shape, 1) ||
        !read_float_type(nn, weight, "the weight", &matrix) ||
        !check_dtype(nn, "the weight", matrix.dtype, input.dtype))
        return false;
    if (matrix.shape.rank != 2 || matrix.shape.sizes[0] == 0 ||
        matrix.shape.sizes[1] != input.shape.sizes[input.shape.rank - 1])
        return REFUSE(nn, NN_ERROR_SHAPE,
                      "the input %s does not fit the weight %s, which is [classes, in]",
                      shape_text(input.shape).text, shape_text(matrix.shape).text);
    nn_shape given = type_of(target).shape;
    nn_shape samples = shape_without_axes(&input.shape, 1U << (input.shape.rank - 1));
    return check_shape(nn, "the target", &given, &samples);
}

static bool read_options(nn_context *nn, const nn_loss_options *given, nn_loss_options *options)
{
    if (!read_loss_options(nn, given, TAKES_IGNORE_INDEX, options))
        return false;
    return (options->reduction != NN_LOSS_NONE && !is_given(options->weight)) ||
           REFUSE(
               nn, NN_ERROR_ARGUMENT,
               "gives only a mean or a sum, without class weights; for more, see nn_cross_entropy");
}

nn_tensor nn_affine_cross_entropy(nn_tensor x, nn_tensor weight, nn_tensor target,
                                  const nn_loss_options *given)
{
    call c = call_begin(context_among((nn_tensor[]){x, weight, target}, 3), "affine_cross_entropy");
    nn_loss_options options;
    x = autocast(x);
    weight = autocast(weight);
    target = as_indices(c.nn, target, "the target");
    if (!check_operands(c.nn, x, weight, target) || !read_options(c.nn, given, &options))
        return call_abandon(c);
    nn_tensor rows = to_rows(x, type_of(x).shape.rank - 1);
    tensor_type matrix = type_of(weight);
    int64_t count = type_of(rows).shape.sizes[0];
    target = reshaped(target, NN_SHAPE(count));
    int64_t ignored = type_of(target).dtype == NN_I32
                          ? clamp_integer(options.ignore_index, INT32_MIN, INT32_MAX)
                          : options.ignore_index;
    nn_dtype wide = dtype_register(matrix.dtype);
    const tensor_type results[] = {{wide, NN_SCALAR_SHAPE}, type_of(rows), {wide, matrix.shape}};
    const nn_number settings[] = {
        [IGNORED] = integer(ignored), [CHUNK_ROWS] = integer(chunk_rows(c.nn, count, &matrix))};
    nn_tensor outputs[COUNT_OF(results)];
    add_node_with_results(c.nn, &op_output_loss, results, COUNT_OF(results),
                          (nn_tensor[]){rows, weight, target}, 3, settings, SETTING_COUNT, outputs);
    nn_tensor loss = outputs[LOSS];
    if (options.reduction == NN_LOSS_MEAN) {
        nn_tensor divisor =
            nn_sum(cast_like(is_counted(target, ignored), loss), NN_ALL_AXES, false);
        loss = nn_div(loss, replaced(divisor, is_exactly(divisor, 0), 1));
    }
    return call_return(c, loss);
}
