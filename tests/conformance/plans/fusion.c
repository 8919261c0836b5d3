// Blocks of real networks, whose norms, biases and gates the planner joins with the kernels next to
// them: values and gradients against those of a kernel for each op.
#include "families.h"
#include "harness/op.h"

#include <math.h>

enum { MOST_OPERANDS = 6 };

typedef struct block {
    const char *name;
    nn_tensor (*build)(const nn_tensor *x);
    // A letter for each operand's shape: a matrix [rows, width] (m), a row (r), a square (s), an
    // image with that many pixels and channels (i), or a 3 x 3 window between such channels (w) or
    // within each (d).
    const char *operands;
} block;

// The gradient of the norm adds that of the branch, and sums for three vectors.
static nn_tensor residual_norm(const nn_tensor *x)
{
    nn_tensor stream = nn_add(x[0], nn_affine(x[0], x[1], x[2]));
    return nn_add(stream, nn_affine(nn_layer_norm(stream, 1, x[3], x[4], 1e-5), x[1], x[5]));
}

static nn_tensor gated_mlp(const nn_tensor *x)
{
    nn_tensor y = nn_rms_norm(x[0], 1, x[1], 1e-5);
    y = nn_mul(nn_silu(nn_affine(y, x[2], x[4])), nn_affine(y, x[3], NN_NO_TENSOR));
    return nn_add(x[0], nn_matmul(y, x[2]));
}

// The gradients of q, k and v are stored side by side.
static nn_tensor joint_heads(const nn_tensor *x)
{
    int64_t width = nn_size(x[0], 1);
    int64_t length = lround(sqrt((double)nn_size(x[0], 0) / 3));
    nn_tensor joint = nn_affine(x[0], nn_concat(x + 1, 3, 0), NN_NO_TENSOR);
    joint = nn_permute(nn_reshape(joint, NN_SHAPE(-1, length, 3, 2, width / 2)),
                       NN_AXES(2, 0, 3, 1, 4));
    nn_tensor parts[3];
    nn_split(joint, 0, (int64_t[]){1, 1, 1}, 3, parts);
    for (int i = 0; i < 3; i++)
        parts[i] = nn_squeeze(parts[i], NN_AXES(0));
    return nn_attention(parts[0], parts[1], parts[2], NULL);
}

static nn_tensor normalised(nn_tensor x, nn_tensor weight, nn_tensor bias)
{
    return nn_tanh(nn_batch_norm_training(x, weight, bias, 1e-5, NULL, NULL));
}

// The gradient of the activation is a map, which the batch norm's sums then follow.
static nn_tensor batch_norm_and_excitation(const nn_tensor *x)
{
    nn_tensor y = normalised(nn_matmul(x[0], x[1]), x[2], x[3]);
    return nn_mul(y, nn_sigmoid(nn_mean(nn_square(y), NN_AXES(1), true)));
}

static nn_tensor products_and_batch_norm(const nn_tensor *x)
{
    return nn_matmul(normalised(nn_matmul(x[0], x[1]), x[2], x[3]), x[4]);
}

static nn_tensor convolutions_and_batch_norm(const nn_tensor *x)
{
    nn_conv_options options;
    nn_conv_options_init(&options, sizeof options);
    options.padding[0] = options.padding[1] = 1;
    nn_tensor y = normalised(nn_conv2d(x[0], x[1], NN_NO_TENSOR, &options), x[2], x[3]);
    y = normalised(nn_conv2d(y, x[4], NN_NO_TENSOR, &options), x[2], x[3]);
    options.stride[0] = options.stride[1] = 2;
    return nn_conv2d(y, x[1], x[5], &options);
}

static nn_tensor depthwise_and_batch_norm(const nn_tensor *x)
{
    nn_conv_options options;
    nn_conv_options_init(&options, sizeof options);
    options.padding[0] = options.padding[1] = 1;
    options.groups = nn_size(x[0], 1);
    nn_tensor y = normalised(nn_conv2d(x[0], x[1], NN_NO_TENSOR, &options), x[2], x[3]);
    options.stride[0] = options.stride[1] = 2;
    return nn_conv2d(y, x[4], NN_NO_TENSOR, &options);
}

static const block blocks[] = {
    {"residual norm", residual_norm, "msrrrr"},
    {"gated mlp", gated_mlp, "mrssr"},
    {"joint heads", joint_heads, "msss"},
    {"batch norm and excitation", batch_norm_and_excitation, "msrr"},
    {"products and batch norm", products_and_batch_norm, "msrrs"},
    {"convolutions and batch norm", convolutions_and_batch_norm, "iwrrwr"},
    {"depthwise and batch norm", depthwise_and_batch_norm, "idrrd"}};

typedef struct extent {
    int64_t side; // there are 3 side^2 rows
    int64_t width;
    case_size size;
    context_kind kind;
} extent;

static const extent extents[] = {{3, 8, CASE_TINY, GUARDED},  {5, 6, CASE_TINY, AUDITED},
                                 {3, 12, CASE_TINY, LIMITED}, {13, 72, CASE_SMALL, AUDITED},
                                 {5, 256, CASE_LARGE, USUAL}, {91, 40, CASE_LARGE, USUAL},
                                 {70, 128, CASE_LARGE, USUAL}};

static array operand_for(char letter, extent of)
{
    double scale = sqrt(3 / (double)of.width);
    switch (letter) {
    case 'm':
        return random_array(NN_F32, NN_SHAPE(3 * of.side * of.side, of.width), -1, 1);
    case 'i':
        return random_array(NN_F32, NN_SHAPE(3, of.width, of.side, of.side), -1, 1);
    case 's':
        return random_array(NN_F32, NN_SHAPE(of.width, of.width), -scale, scale);
    case 'w':
        return random_array(NN_F32, NN_SHAPE(of.width, of.width, 3, 3), -scale / 3, scale / 3);
    case 'd':
        return random_array(NN_F32, NN_SHAPE(of.width, 1, 3, 3), -0.5, 0.5);
    default:
        return random_array(NN_F32, NN_SHAPE(of.width), 0.5, 1.5);
    }
}

// Gives the gradients, and then the value.
static void run_block(nn_context *nn, const block *self, const array *operands, int count,
                      array *results)
{
    nn_tensor x[MOST_OPERANDS];
    nn_tensor tensors[MOST_OPERANDS + 1];
    for (int i = 0; i < count; i++)
        x[i] = upload(nn, operands[i]);
    tensors[count] = self->build(x);
    nn_vjp(tensors[count], nn_add_scalar(tensors[count], 0.5), x, count, tensors);
    nn_evaluate(nn, tensors, count + 1);
    for (int i = 0; i <= count; i++)
        results[i] = download(nn, tensors[i]);
}

// Both sides round to bf16 at the same places, but sums in another order may fall on the other side
// of a tie, and that spreads. A row that is lost or taken twice shows in f32 at any size.
static void check_block(const test_case *self)
{
    const block *tested = self->data;
    extent of = extents[self->number / 2];
    nn_dtype dtype = self->number % 2 ? NN_BF16 : NN_F32;
    require_dtype(dtype);
    array operands[MOST_OPERANDS];
    int count = 0;
    for (; tested->operands[count]; count++)
        operands[count] = operand_for(tested->operands[count], of);
    array results[2][MOST_OPERANDS + 1];
    for (int side = 0; side < 2; side++) {
        nn_context *nn = own_context(side ? of.kind : UNFUSED);
        nn_set_precision(nn, dtype == NN_BF16 ? NN_PRECISION_BF16 : NN_PRECISION_FP32);
        run_block(nn, tested, operands, count, results[side]);
    }
    double share = dtype == NN_BF16 ? 2 * epsilon_of(dtype) : 128 * epsilon_of(dtype);
    for (int i = 0; i <= count; i++)
        expect_within(i < count ? formatted("the gradient of operand %d", i) : "the value",
                      results[1][i], results[0][i], share * largest_size(results[0][i]));
}

void add_fusion_cases(void)
{
    for (const block *each = blocks; each < blocks + COUNT(blocks); each++) {
        for (int i = 0; i < 2 * COUNT(extents); i++) {
            extent of = extents[i / 2];
            add_case((test_case){check_block, of.size, .data = each, .number = i},
                     "fusion/%s %dx%d %s", each->name, (int)(3 * of.side * of.side), (int)of.width,
                     i % 2 ? "bf16" : "f32");
        }
    }
}
