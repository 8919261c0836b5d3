// One step of gradient descent, which prints its plan. docs/architecture.md follows it through.
#include <nngrad/nn.h>

#include <stdio.h>

static void print_line(void *user, nn_log_level level, const char *message)
{
    (void)user, (void)level;
    puts(message);
}

int main(void)
{
    nn_context_options options;
    nn_context_options_init(&options, sizeof options);
    options.log = print_line; // NN_LOG=debug decides what it gets
    nn_context *nn = nn_context_create(&options);
    nn_tensor x = nn_from_f32(nn, (float[4 * 3]){1, 2, 3}, NN_SHAPE(4, 3));
    nn_tensor w = nn_variable(nn_from_f32(nn, (float[3 * 8]){1, -1, 2}, NN_SHAPE(3, 8)));

    nn_tensor loss = nn_sum(nn_relu(nn_matmul(x, w)), NN_ALL_AXES, false);
    nn_assign(w, nn_sub(w, nn_mul_scalar(nn_grad(loss, w), 0.1)));
    double value = nn_item(loss);

    nn_context_destroy(nn);
    return value == 3 ? 0 : 1;
}
