// A training loop that clears an error and goes on: the failed step leaves no trace, and takes
// nothing with it.
#include "layer_helpers.h"

enum { GOOD_LABEL = 1, BAD_LABEL = 9 };

static nn_tensor loss_for(nn_layer *model, int32_t label)
{
    nn_context *nn = nn_layer_context(model);
    return nn_cross_entropy(nn_forward(model, wave(nn, 5, NN_SHAPE(2, 3))),
                            INTEGERS(nn, NN_SHAPE(2), 0, label), NULL);
}

static void take_bad_step(nn_optimizer *optimizer, nn_layer *model)
{
    nn_context *nn = nn_layer_context(model);
    nn_scope scope = nn_scope_begin(nn);
    nn_tensor loss = loss_for(model, BAD_LABEL);
    nn_minimize(optimizer, loss);
    nn_item(loss);
    nn_scope_end(scope);
    assert_error(nn, NN_ERROR_INDEX, "index 9");
}

static void an_assignment_before_the_scope_stays(void **state)
{
    nn_context *nn = *state;
    nn_layer *model = small_network(nn);
    nn_optimizer *sgd = nn_sgd(model, 0.1, NULL);
    nn_tensor bias = nn_layer_variable(model, "2.bias");
    nn_assign(bias, nn_neg(FLOATS(nn, NN_SHAPE(2), 3, 4)));
    take_bad_step(sgd, model);
    assert_values(bias, 0, -3, -4);
}

static void settings_and_new_weights_stay(void **state)
{
    nn_context *nn = *state;
    nn_scope outer = nn_scope_begin(nn);
    nn_layer *model = small_network(nn);
    nn_layer *other = small_network(nn);
    nn_optimizer *sgd = nn_sgd(model, 0.1, NULL);
    nn_set_learning_rate(sgd, -1, 0.5);
    nn_seed(nn, 7);
    take_bad_step(sgd, model);
    assert_close(nn_learning_rate(sgd, 0), 0.5, 0);
    assert_values(nn_random_state(nn), 0, 0, 0, 7, 0);

    nn_initialize(model, NULL, NN_INIT_HE_NORMAL);
    take_bad_step(sgd, model);
    nn_seed(nn, 7);
    nn_initialize(other, NULL, NN_INIT_HE_NORMAL);
    assert_same_weights(model, other, 0);

    other = small_network(nn);
    nn_copy_weights(model, other);
    take_bad_step(sgd, model);
    assert_same_weights(model, other, 0);
    nn_scope_end(outer);
}

static void take_clipped_step(nn_optimizer *optimizer, nn_layer *model, int32_t label)
{
    nn_scope scope = nn_scope_begin(nn_layer_context(model));
    nn_accumulate(optimizer, loss_for(model, label));
    nn_item(nn_clip_gradient_norm(optimizer, 100));
    nn_apply_gradients(optimizer);
    nn_scope_end(scope);
}

static void a_skipped_batch_adds_no_gradient_to_the_next(void **state)
{
    nn_context *nn = *state;
    nn_layer *models[] = {small_network(nn), small_network(nn)};
    for (int i = 0; i < 2; i++) {
        nn_optimizer *sgd = nn_sgd(models[i], 0.1, NULL);
        take_clipped_step(sgd, models[i], GOOD_LABEL);
        if (i == 1) {
            take_clipped_step(sgd, models[i], BAD_LABEL);
            assert_error(nn, NN_ERROR_INDEX, "index 9");
        }
        take_clipped_step(sgd, models[i], GOOD_LABEL);
    }
    assert_same_weights(models[1], models[0], 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        CONTEXT_TEST(an_assignment_before_the_scope_stays),
        CONTEXT_TEST(settings_and_new_weights_stay),
        CONTEXT_TEST(a_skipped_batch_adds_no_gradient_to_the_next),
    };
    return RUN_TESTS(tests);
}
