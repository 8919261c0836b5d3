// Datasets and models through the library: preprocessing, fitting, predicting and storing.
#include "io_helpers.h"

static nn_dataset_options options_for(const char *target)
{
    nn_dataset_options options;
    nn_dataset_options_init(&options, sizeof options);
    options.target = target;
    return options;
}

static nn_dataset *parse(nn_context *nn, const char *text, const nn_dataset_options *options)
{
    return nn_dataset_parse(nn, text, strlen(text), options);
}

static nn_fit_options fit_options(int64_t epochs, double rate)
{
    nn_fit_options options;
    nn_fit_options_init(&options, sizeof options);
    options.epochs = epochs;
    options.rate = rate;
    return options;
}

// One linear layer with these weights and no bias.
static nn_model *linear_model(nn_dataset *data, nn_context *nn, const float *weights,
                              nn_shape shape)
{
    return nn_model_wrap(data, nn_linear_from(nn_from_f32(nn, weights, shape), NN_NO_TENSOR));
}

// x has mean 2 and deviation 1, and y mean 20 and deviation 10. The inputs are blue, red and x.
#define TRAINING "x,colour,y\n1,red,10\n3,red,30\n1,blue,10\n3,red,30\n"

static nn_model *known_model(nn_context *nn)
{
    nn_dataset_options options = options_for("y");
    options.validation = 0;
    options.task = NN_TASK_REGRESSION;
    return linear_model(parse(nn, TRAINING, &options), nn, (float[]){10, 100, 1}, NN_SHAPE(1, 3));
}

static const char *predictions(nn_model *model, const char *text, const nn_dataset_options *options,
                               bool probabilities)
{
    nn_dataset *data = nn_model_parse_data(model, text, strlen(text), options);
    nn_status status =
        nn_model_write_predictions(model, data, temporary_path("out.csv"), probabilities);
    return status == NN_OK ? formatted("%s%s", read_file(temporary_path("out.csv"), NULL),
                                       nn_dataset_warnings(data))
                           : "";
}

static void columns_are_matched_by_name_and_encoded_as_in_training(void **state)
{
    nn_model_save(known_model(*state), temporary_path("known.safetensors"));
    nn_model *model = nn_model_load(*state, temporary_path("known.safetensors"));
    assert_string_equal(
        predictions(model, "Colour;note;x\nblue;a;2,5\nRED;7;0\npink;b;4\n", NULL, false),
        "y\n125\n1000\n40\ncolumn \"colour\": 1 row has a category never seen in training, "
        "such as \"pink\" on line 4; it counts as none of the known ones\n");
    predictions(model, "x,other\n1,2\n", NULL, false);
    assert_error(*state, NN_ERROR_FORMAT, "no column \"colour\"", "\"other\"");
    predictions(model, "x,colour\n1,red\nmany,red\n", NULL, false);
    assert_error(*state, NN_ERROR_FORMAT, "line 3, column \"x\"", "\"many\" is not a number");
}

static void empty_cells_follow_the_option(void **state)
{
    nn_model *model = known_model(*state);
    const char *text = "x,colour\nNA,blue\n3,\n3,blue\n";
    predictions(model, text, NULL, false);
    assert_error(*state, NN_ERROR_FORMAT, "line 2, column \"x\"", "--missing");
    nn_dataset_options options = options_for("y");
    options.missing = NN_MISSING_MEAN;
    assert_contains(predictions(model, text, &options, false),
                    "y\n120\n1030\n130\nmissing values filled");
    assert_int_equal(
        nn_dataset_training_count(parse(*state, TRAINING ",red,5\n1,red,\n", &options)), 4);
    options.missing = NN_MISSING_DROP;
    assert_contains(predictions(model, text, &options, false),
                    "y\n\"\"\n\"\"\n130\nsamples left out");
    assert_int_equal(
        nn_dataset_training_count(parse(*state, TRAINING ",red,5\n1,red,\n", &options)), 3);
}

static void model_files_and_predictions_ignore_the_programs_locale(void **state)
{
    nn_model_save(known_model(*state), temporary_path("plain.safetensors"));
    use_decimal_comma();
    nn_model_save(known_model(*state), temporary_path("comma.safetensors"));
    nn_model *model = nn_model_load(*state, temporary_path("comma.safetensors"));
    const char *printed = predictions(model, "x,colour\n2.125,blue\n", NULL, false);
    setlocale(LC_NUMERIC, "C");
    assert_string_equal(printed, "y\n121.25\n");
    assert_same_files("plain.safetensors", "comma.safetensors");
}

static void users_text_stays_text(void **state)
{
    nn_dataset_options options = options_for("<b>&");
    options.validation = 0;
    nn_dataset *data = parse(*state, "x,<b>&\n1,=1+1\n3,\"a,\"\"b\"\"\"\n", &options);
    nn_model *model = linear_model(data, *state, (float[]){1}, NN_SHAPE(1, 1));
    options.id = "id";
    assert_string_equal(predictions(model, "id,x\n007,1\n@sum,3\n-5,2\n", &options, true),
                        "<b>&,p_=1+1,\"p_a,\"\"b\"\"\",id\n'=1+1,0.7310586,0.2689414,007\n"
                        "\"a,\"\"b\"\"\",0.2689414,0.7310586,'@sum\n'=1+1,0.5,0.5,-5\n");
    nn_fit_options fit = fit_options(2, 0.1);
    nn_fit(model, data, &fit);
    nn_model_plot(model, temporary_path("curves.svg"));
    assert_contains(read_file(temporary_path("curves.svg"), NULL),
                    "Predicting &#60;b&#62;&#38;</text>");
}

static void scores_come_with_their_baseline(void **state)
{
    nn_model *model = known_model(*state);
    nn_dataset_options options = options_for(NULL);
    options.labelled = true;
    const char text[] = "x,colour,y\n2,pink,23\n4,pink,36\n"; // predicted as 20 and 40
    nn_scores scores;
    nn_model_score(model, nn_model_parse_data(model, text, strlen(text), &options), &scores,
                   sizeof scores);
    assert_close(scores.rmse, sqrt(25.0 / 2), 1e-6);
    assert_close(scores.r2, 1 - 25 / 84.5, 1e-6);
    assert_close(scores.baseline, sqrt(265.0 / 2), 1e-6);

    options = options_for("y");
    options.validation = 0;
    nn_dataset *data = parse(*state, "x,y\n0,a\n1,b\n5,b\n6,b\n", &options);
    model = linear_model(data, *state, (float[]){1}, NN_SHAPE(1, 1));
    nn_model_score(model, data, &scores, sizeof scores);
    assert_close(scores.accuracy, 0.75, 0);
    assert_close(scores.baseline, 0.75, 0);
    assert_contains(nn_model_score_summary(model, &scores), "a            1   100.0%      50.0%\n"
                                                            "b            3    66.7%     100.0%\n");
}

static void statistics_come_from_the_training_samples_alone(void **state)
{
    nn_arrays *arrays = nn_arrays_create(*state);
    nn_arrays_add_data(arrays, "x_train", (double[]){1e9 + 1, 1e9 + 3}, NN_F64, NN_SHAPE(2));
    nn_arrays_add_data(arrays, "y_train", (float[]){0.5F, 1.5F}, NN_F32, NN_SHAPE(2));
    nn_arrays_add_data(arrays, "x_test", (double[]){500}, NN_F64, NN_SHAPE(1));
    nn_arrays_add_data(arrays, "y_test", (float[]){500}, NN_F32, NN_SHAPE(1));
    nn_arrays_write(arrays, temporary_path("parts.npz"));
    nn_model *model =
        nn_model_create(nn_dataset_read(*state, temporary_path("parts.npz"), NULL), NULL);
    assert_contains(nn_model_summary(model), "[0]: a number, mean 1e+09, deviation 1\n");
    assert_contains(nn_model_summary(model), "\"y\": a number, mean 1, deviation 0.5\n");
}

static void the_task_is_told_from_the_targets(void **state)
{
    nn_dataset_options options = options_for("y");
    const char *cases[][2] = {{"a b a b", "classification of \"y\" into 2"},
                              {"10 2 2.0 10", "into 2 classes"},
                              {"0.5 1.5 0.5 1.5", "regression"},
                              {"5 17 300 41", "regression"}};
    for (int i = 0; i < 4; i++) {
        char y[4][8];
        assert_int_equal(sscanf(cases[i][0], "%7s %7s %7s %7s", y[0], y[1], y[2], y[3]), 4);
        const char *text = formatted("x,y\n1,%s\n2,%s\n3,%s\n5,%s\n", y[0], y[1], y[2], y[3]);
        assert_contains(nn_dataset_summary(parse(*state, text, &options)), cases[i][1]);
    }
    options.task = NN_TASK_CLASSIFICATION;
    nn_model *model = nn_model_create(parse(*state, "x,y\n1,10\n2,9\n4,100\n", &options), NULL);
    assert_string_equal(nn_model_output_name(model, 0), "9");
    assert_string_equal(nn_model_output_name(model, 2), "100");
    nn_array x = {.data = (float[]){1, 2, 3}, .shape = NN_SHAPE(3), .dtype = NN_F32};
    nn_array one_hot = {
        .data = (float[]){0, 1, 1, 0, 0, 1}, .shape = NN_SHAPE(3, 2), .dtype = NN_F32};
    assert_contains(nn_dataset_summary(nn_dataset_from_arrays(*state, &x, &one_hot, NULL)),
                    "into 2 classes");
}

static void channels_last_pictures_are_turned_round(void **state)
{
    uint8_t pixels[150];
    for (int i = 0; i < 150; i++)
        pixels[i] = (uint8_t)(10 * (i % 3) + 10);
    nn_array x = {.data = pixels, .shape = NN_SHAPE(2, 5, 5, 3), .dtype = NN_U8};
    nn_array y = {.data = (int32_t[]){0, 1}, .shape = NN_SHAPE(2), .dtype = NN_I32};
    nn_model *model = nn_model_create(nn_dataset_from_arrays(*state, &x, &y, NULL), NULL);
    assert_contains(nn_model_summary(model), "pictures, [3, 5, 5]");
    assert_contains(nn_model_summary(model), "[2]: always 30 in training");
}

// ---- Fitting ------------------------------------------------------------------------------------

static nn_dataset *shop(nn_context *nn, int rows)
{
    nn_dataset_options options = options_for("kind");
    return nn_dataset_read(nn, write_shop("shop.csv", rows), &options);
}

static void accumulated_batches_equal_one_large_batch(void **state)
{
    nn_dataset *data = shop(*state, 125);
    nn_model *models[2];
    for (int i = 0; i < 2; i++) {
        nn_fit_options options = fit_options(3, 0.1);
        options.rule = NN_SGD;
        options.clip = 0.5;
        options.batch = i ? 8 : 32;
        options.accumulate = i ? 4 : 1;
        nn_seed(*state, 1);
        models[i] = nn_model_create(data, "linear:8,tanh,linear");
        nn_fit(models[i], data, &options);
    }
    assert_tensors_close(nn_layer_variable(nn_model_network(models[0]), "0.weight"),
                         nn_layer_variable(nn_model_network(models[1]), "0.weight"), 1e-5);
}

static void a_last_batch_of_one_does_not_stop_batch_norm(void **state)
{
    nn_dataset *data = shop(*state, 41);
    assert_int_equal(nn_dataset_training_count(data), 33);
    nn_model *model = nn_model_create(data, "linear:4,batchnorm,linear");
    nn_fit_options options = fit_options(1, 0.01);
    options.batch = 16;
    nn_fit(model, data, &options);
    assert_values(nn_layer_variable(nn_model_network(model), "1.num_batches_tracked"), 0, 2);
}

typedef struct best_seen {
    nn_layer *network;
    nn_tensor weight;
    double loss;
    int64_t epoch;
    int64_t last_epoch;
} best_seen;

static bool note_best(void *user, const nn_progress *progress)
{
    best_seen *best = user;
    if (progress->scores && progress->scores->loss < best->loss) {
        best->weight = nn_variable(nn_layer_variable(best->network, "0.weight"));
        best->loss = progress->scores->loss;
        best->epoch = progress->epoch;
    }
    best->last_epoch = progress->epoch;
    return true;
}

static void early_stopping_keeps_the_best_weights(void **state)
{
    nn_dataset *data = shop(*state, 60);
    nn_model *model = nn_model_create(data, NULL);
    best_seen best = {nn_model_network(model), .loss = INFINITY};
    nn_fit_options options = fit_options(1000, 0.3);
    options.patience = 4;
    options.progress = note_best;
    options.user = &best;
    nn_fit(model, data, &options);
    assert_int_equal(best.last_epoch, best.epoch + 4);
    assert_tensors_close(nn_layer_variable(best.network, "0.weight"), best.weight, 0);
}

static void a_last_activation_never_hides_half_of_the_answers(void **state)
{
    nn_dataset_options options = options_for("y");
    options.validation = 0;
    nn_dataset *data = parse(*state, "x,y\n-2.5,no\n-1,no\n1.5,yes\n2,yes\n", &options);
    nn_model *model = nn_model_create(data, "linear:1,sigmoid");
    nn_fit_options fit = fit_options(100, 0.1);
    nn_fit(model, data, &fit);
    assert_string_equal(predictions(model, "x\n-2\n2\n", NULL, false), "y\nno\nyes\n");
    nn_model_create(data, "linear:1,relu");
    assert_error(*state, NN_ERROR_ARGUMENT, "layer 2", "never negative", "two classes");
    options.task = NN_TASK_REGRESSION;
    nn_model_create(parse(*state, TRAINING, &options), "linear:1,sigmoid");
    assert_error(*state, NN_ERROR_ARGUMENT, "layer 2", "standardised");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        CONTEXT_TEST(columns_are_matched_by_name_and_encoded_as_in_training),
        CONTEXT_TEST(empty_cells_follow_the_option),
        CONTEXT_TEST(model_files_and_predictions_ignore_the_programs_locale),
        CONTEXT_TEST(users_text_stays_text),
        CONTEXT_TEST(scores_come_with_their_baseline),
        CONTEXT_TEST(statistics_come_from_the_training_samples_alone),
        CONTEXT_TEST(the_task_is_told_from_the_targets),
        CONTEXT_TEST(channels_last_pictures_are_turned_round),
        CONTEXT_TEST(accumulated_batches_equal_one_large_batch),
        CONTEXT_TEST(a_last_batch_of_one_does_not_stop_batch_norm),
        CONTEXT_TEST(early_stopping_keeps_the_best_weights),
        CONTEXT_TEST(a_last_activation_never_hides_half_of_the_answers),
    };
    return RUN_TESTS(tests);
}
