// Replays of a compiled training step against fresh runs, and results that repeat bit for bit.
#include "families.h"
#include "harness/op.h"

enum { WEIGHTS = 3, STEPS = 4 };

typedef struct trainer {
    nn_context *nn;
    nn_tensor weights[WEIGHTS];
} trainer;

// A small convolutional network with dropout, and a step of gradient descent.
static void train(void *user, const nn_tensor *inputs, nn_tensor *loss)
{
    const nn_tensor *weights = ((const trainer *)user)->weights;
    nn_tensor y =
        nn_max_pool2d(nn_relu(nn_conv2d(inputs[0], weights[0], weights[1], NULL)), 2, 2, NULL);
    y = nn_affine(nn_dropout(nn_flatten(y, 1, -1), 0.25, true), weights[2], NN_NO_TENSOR);
    *loss = nn_cross_entropy(y, inputs[1], NULL);
    nn_tensor gradients[WEIGHTS] = {0};
    nn_grads(*loss, weights, WEIGHTS, gradients);
    for (int i = 0; i < WEIGHTS; i++)
        nn_assign(weights[i], nn_sub(weights[i], nn_mul_scalar(gradients[i], 0.1)));
}

static void check_training(const test_case *self)
{
    const array first[WEIGHTS] = {random_array(NN_F32, NN_SHAPE(4, 2, 3, 3), -0.5, 0.5),
                                  random_array(NN_F32, NN_SHAPE(4), -0.5, 0.5),
                                  random_array(NN_F32, NN_SHAPE(3, 16), -0.5, 0.5)};
    trainer fresh = {own_context(UNFUSED)};
    trainer replayed = {own_context((context_kind)self->number)};
    for (int i = 0; i < WEIGHTS; i++) {
        fresh.weights[i] = nn_variable(upload(fresh.nn, first[i]));
        replayed.weights[i] = nn_variable(upload(replayed.nn, first[i]));
    }
    nn_compiled *step = nn_compile(replayed.nn, train, &replayed, 2, 1);
    nn_tensor losses[STEPS][2] = {0};
    for (int i = 0; i < STEPS; i++) {
        array images = random_array(NN_F32, NN_SHAPE(i == 2 ? 1 : 2, 2, 6, 6), -1, 1);
        array labels = random_array(NN_I32, NN_SHAPE(images.shape.sizes[0]), 0, 3);
        train(&fresh, (nn_tensor[]){upload(fresh.nn, images), upload(fresh.nn, labels)},
              &losses[i][0]);
        nn_evaluate(fresh.nn, &losses[i][0], 1);
        nn_call(step, (nn_tensor[]){upload(replayed.nn, images), upload(replayed.nn, labels)},
                &losses[i][1]);
    }
    for (int i = 0; i < STEPS; i++)
        expect_within(formatted("loss %d", i), download(replayed.nn, losses[i][1]),
                      download(fresh.nn, losses[i][0]), 1e-4);
    for (int i = 0; i < WEIGHTS; i++)
        expect_within(formatted("weight %d", i), download(replayed.nn, replayed.weights[i]),
                      download(fresh.nn, fresh.weights[i]), 1e-4);
}

// Sums that several threads or workgroups share.
static const char *const shared_sums[][2] = {
    {"sum", "300007"},
    {"sum", "40009x7 axes=0"},
    {"matmul", "17x8209 8209x33"},
    {"scatter_add", "3x5 9001x5:i32:0~3 9001x5"},
    {"conv2d", "16x8x18x18 8x8x3x3 8"},
    {"layer_norm", "1031x65 65 65"},
    {"attention", "1x4x200x16 1x1x200x16 1x1x200x16"},
};

static void check_repetition(const test_case *self)
{
    const op_row *row = find_op(self->data);
    call call = start_call(row, self->text, NN_F32);
    array first[2];
    for (int run = 0; run < 4; run++) {
        nn_tensor x[MAX_OPERANDS];
        upload_operands(&call, DENSE, x);
        nn_tensor y = row->build(&call, x);
        nn_tensor weight = x[call.count > 1 && call.operands[1].dtype == NN_F32];
        nn_tensor gradient = nn_grad(nn_sum(nn_square(y), NN_ALL_AXES, false), weight);
        array results[] = {download(call.nn, y), download(call.nn, gradient)};
        for (int i = 0; i < 2; i++)
            expect_within(i ? "the gradient" : "the result", results[i],
                          run ? first[i] : (first[i] = results[i]), 0);
    }
}

void add_replay_cases(void)
{
    static const char *const names[CONTEXT_KINDS] = {
        "as usual", "from primitives", "unfused", "audited", "guarded", "within the least limits"};
    for (int kind = 0; kind < CONTEXT_KINDS; kind++)
        add_case((test_case){check_training, CASE_TINY, .number = kind}, "replay/training %s",
                 names[kind]);
    for (int i = 0; i < COUNT(shared_sums); i++)
        add_case(
            (test_case){check_repetition, CASE_LARGE, false, shared_sums[i][0], shared_sums[i][1]},
            "replay/%s(%s) repeats bit for bit", shared_sums[i][0], shared_sums[i][1]);
}
