// A model and a checkpoint that version 0.1 wrote.
#include "io_helpers.h"

// The loss is (w . [1, 1])^2. From w = [1, 2], the stored step left a momentum of 6 and
// w = [0.625, 1.625]. The next has a momentum of 3 + 4.5, and so moves each weight by 0.46875.
static void a_checkpoint_resumes(void **state)
{
    nn_context *nn = *state;
    nn_layer *model = nn_linear_from(nn_zeros(nn, NN_F32, NN_SHAPE(1, 2)), NN_NO_TENSOR);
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

    nn_checkpoint_load(checkpoint, STORED "checkpoint.safetensors");
    assert_int_equal(steps, 1);
    assert_values(nn_forward(model, x), 0, 2.25);
    nn_minimize(sgd, nn_mse_loss(nn_forward(model, x), nn_zeros(nn, NN_F32, NN_SHAPE(1, 1)), NULL));
    assert_values(nn_forward(model, x), 0, 1.3125);
}

// nntrain made it from rows that are "dear" if their colour is gold or their size above 50.
static void a_model_predicts(void **state)
{
    static const char rows[] = "colour,size\ngold,10\ngrey,10\ngrey,90\n";
    nn_model *model = nn_model_load(*state, STORED "model.safetensors");
    double chances[3][2] = {{0}};
    nn_model_predict(model, nn_model_parse_data(model, rows, strlen(rows), NULL), 0, 3, *chances);
    assert_int_equal(nn_model_output_count(model), 2);
    assert_string_equal(nn_model_output_name(model, 1), "dear");
    assert_true(chances[0][1] > 0.9 && chances[1][1] < 0.1 && chances[2][1] > 0.9);
}

int main(void)
{
    const struct CMUnitTest tests[] = {CONTEXT_TEST(a_checkpoint_resumes),
                                       CONTEXT_TEST(a_model_predicts)};
    return RUN_TESTS(tests);
}
