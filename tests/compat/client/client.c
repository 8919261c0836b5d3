// A program written for version 0.1. It takes the folder of the files that that version stored.
#include <nngrad/io.h>

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static nn_context *nn;

#define REQUIRE(condition) require(condition, #condition)
static void require(bool holds, const char *condition)
{
    if (!holds || nn_failed(nn)) {
        fprintf(stderr, "not true: %s\n%s\n", condition, nn_error_message(nn));
        exit(1);
    }
}

// The library must write nothing beyond the size that this version knows.
static void use_sized_structs(void)
{
    struct {
        nn_counters counters;
        int64_t guard;
    } out = {.guard = 7};
    nn_get_counters(nn, &out.counters, sizeof out.counters);
    REQUIRE(out.counters.size == sizeof out.counters && out.guard == 7);

    nn_conv_options options;
    nn_conv_options_init(&options, sizeof options);
    options.stride[1] = 2;
    options.padding[0] = 1;
    nn_tensor y = nn_conv2d(nn_ones(nn, NN_F32, NN_SHAPE(1, 1, 3, 5)),
                            nn_ones(nn, NN_F32, NN_SHAPE(1, 1, 3, 3)), NN_NO_TENSOR, &options);
    REQUIRE(nn_size(y, 2) == 3 && nn_size(y, 3) == 2);
    REQUIRE(nn_item(nn_sum(y, NN_ALL_AXES, false)) == 2 * (6 + 9 + 6));
}

static void differentiate_and_fail(void)
{
    nn_tensor x = nn_from_f64(nn, &(double){2}, NN_SCALAR_SHAPE);
    REQUIRE(nn_item(nn_grad(nn_grad(nn_mul(x, nn_mul(x, x)), x), x)) == 12);
    nn_reshape(x, NN_SHAPE(2));
    nn_status code = nn_error_code(nn);
    nn_clear_error(nn);
    REQUIRE(code == NN_ERROR_SHAPE);
}

// The loss is (w . [1, 1])^2. From w = [1, 2], the stored step left a momentum of 6 and
// w = [0.625, 1.625]. The next has a momentum of 3 + 4.5, and so moves each weight by 0.46875.
static void resume_training(void)
{
    nn_linear_options linear;
    nn_linear_options_init(&linear, sizeof linear);
    linear.bias = false;
    nn_layer *model = nn_linear(nn, 2, 1, &linear);
    nn_optimizer_options options;
    nn_sgd_options_init(&options, sizeof options);
    options.momentum = 0.5;
    nn_optimizer *sgd = nn_sgd(model, 0.0625, &options);
    int64_t steps = 0;
    nn_checkpoint *checkpoint = nn_checkpoint_create(nn);
    nn_checkpoint_add_layer(checkpoint, "model", model);
    nn_checkpoint_add_optimizer(checkpoint, "sgd", sgd);
    nn_checkpoint_add_data(checkpoint, "steps", &steps, NN_I64, NN_SCALAR_SHAPE);
    nn_tensor x = nn_ones(nn, NN_F32, NN_SHAPE(1, 2));
    nn_tensor y = nn_zeros(nn, NN_F32, NN_SHAPE(1, 1));

    nn_checkpoint_load(checkpoint, "checkpoint.safetensors");
    REQUIRE(steps == 1 && nn_item(nn_forward(model, x)) == 2.25);
    nn_minimize(sgd, nn_mse_loss(nn_forward(model, x), y, NULL));
    REQUIRE(nn_item(nn_forward(model, x)) == 1.3125);
}

// nntrain made the model from rows that are "dear" if their colour is gold or their size above 50.
static void predict(void)
{
    static const char rows[] = "colour,size\ngold,10\ngrey,10\ngrey,90\n";
    nn_model *model = nn_model_load(nn, "model.safetensors");
    double chances[3][2] = {{0}};
    nn_model_predict(model, nn_model_parse_data(model, rows, strlen(rows), NULL), 0, 3, *chances);
    REQUIRE(nn_model_output_count(model) == 2);
    REQUIRE(strcmp(nn_model_output_name(model, 1), "dear") == 0);
    REQUIRE(chances[0][1] > 0.9 && chances[1][1] < 0.1 && chances[2][1] > 0.9);
}

int main(int argc, char **argv)
{
    nn_context_options options;
    nn_context_options_init(&options, sizeof options);
    options.threads = 1;
    nn = nn_context_create(&options);
    REQUIRE(argc == 2 && chdir(argv[1]) == 0);
    use_sized_structs();
    differentiate_and_fail();
    resume_training();
    predict();
    nn_context_destroy(nn);
    return 0;
}
