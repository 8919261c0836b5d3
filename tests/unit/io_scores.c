// What a run with default options reports, and how it stops: splits, scores and encodings.
#include "io_helpers.h"

#include <time.h>

static nn_dataset *parse(nn_context *nn, const char *text, uint64_t seed)
{
    nn_dataset_options options;
    nn_dataset_options_init(&options, sizeof options);
    options.target = "y";
    options.seed = seed;
    return nn_dataset_parse(nn, text, strlen(text), &options);
}

static nn_scores scores_of(nn_model *model, nn_dataset *data)
{
    nn_scores scores;
    nn_model_score(model, data, &scores, sizeof scores);
    return scores;
}

static nn_model *fitted(nn_dataset *data)
{
    nn_model *model = nn_model_create(data, NULL);
    nn_fit(model, data, NULL);
    return model;
}

static double predicted(nn_model *model, const char *text)
{
    double answer = NAN;
    nn_model_predict(model, nn_model_parse_data(model, text, strlen(text), NULL), 0, 1, &answer);
    return answer;
}

static double next_normal(uint64_t *seed)
{
    double size = sqrt(-2 * log(1 - next_random(seed)));
    return size * cos(2 * M_PI * next_random(seed));
}

// ---- Scores -------------------------------------------------------------------------------------

// One score has a deviation of 11 points, so the mean of 100 has 1.1. Version 0.1 gave 57%.
static void random_labels_score_as_chance_does(void **state)
{
    enum { RUNS = 100 };
    double sum = 0;
    int claims = 0;
    for (uint64_t run = 0, seed = 1; run < RUNS; run++) {
        char text[4096] = "a,b,c,y\n";
        for (int row = 0; row < 100; row++) {
            for (int column = 0; column < 3; column++)
                sprintf(text + strlen(text), "%.3f,", next_normal(&seed));
            strcat(text, row % 2 ? "yes\n" : "no\n");
        }
        nn_dataset *data = parse(*state, text, run);
        nn_model *model = fitted(data);
        nn_scores scores = scores_of(model, data);
        sum += scores.accuracy;
        claims += !strstr(nn_model_score_summary(model, &scores), "no better than guessing");
        nn_model_destroy(model);
    }
    assert_near(sum / RUNS, 0.5, 0, 0.03);
    assert_true(claims <= RUNS / 20);
}

// Its first 80 rows train. Other test labels must leave every weight as it is.
static nn_tensor weights_with_test_labels(nn_context *nn, bool has_validation, int shift)
{
    static const char *const parts[] = {"train", "test", "val"};
    nn_arrays *arrays = nn_arrays_create(nn);
    uint64_t seed = 1;
    for (int part = 0; part < 2 + has_validation; part++) {
        float x[80];
        int32_t y[80];
        for (int i = 0; i < 80; i++) {
            x[i] = (float)next_normal(&seed);
            y[i] = ((x[i] + next_normal(&seed) > 0) + (part == 1 ? shift : 0)) % 2;
        }
        nn_arrays_add_data(arrays, formatted("x_%s", parts[part]), x, NN_F32, NN_SHAPE(80));
        nn_arrays_add_data(arrays, formatted("y_%s", parts[part]), y, NN_I32, NN_SHAPE(80));
    }
    nn_arrays_write(arrays, temporary_path("parts.npz"));
    nn_dataset *data = nn_dataset_read(nn, temporary_path("parts.npz"), NULL);
    nn_seed(nn, 0);
    nn_model *model = fitted(data);
    assert_true((scores_of(model, data).accuracy > 0.5) == !shift);
    return nn_layer_variable(nn_model_network(model), "0.weight");
}

static void the_scored_samples_choose_nothing(void **state)
{
    for (int has_validation = 0; has_validation < 2; has_validation++)
        assert_tensors_close(weights_with_test_labels(*state, has_validation, 1),
                             weights_with_test_labels(*state, has_validation, 0), 0);
}

static void a_split_keeps_the_classes_shares(void **state)
{
    const char *text = "x,y\n0.5,lone\n";
    for (int row = 0; row < 100; row++)
        text = formatted("%s%.3f,%s\n", text, sin(row),
                         row < 70   ? "many"
                         : row < 95 ? "more"
                                    : "rare");
    for (uint64_t seed = 0; seed < 20; seed++) {
        nn_dataset *data = parse(*state, text, seed);
        const int64_t *counts = scores_of(nn_model_create(data, NULL), data).actual;
        assert_memory_equal(counts, ((int64_t[]){0, 14, 5, 1}), 4 * sizeof *counts);
    }
}

static const char *noisy_rows(int count, uint64_t *seed)
{
    char *text = (char *)formatted("%*s", 64 * (count + 1), "");
    char *end = text + sprintf(text, "a,b,c,d,e,y\n");
    for (int row = 0; row < count; row++) {
        double sum = 0;
        for (int column = 0; column < 5; column++) {
            double x = next_normal(seed);
            sum += column < 2 ? x : 0;
            end += sprintf(end, "%.3f,", x);
        }
        end += sprintf(end, "%.3f\n", sum + sqrt(2) * next_normal(seed));
    }
    return text;
}

// Half of the variance is noise, so no model passes 0.5. Run to its end, this one falls to 0.
static void a_small_noisy_regression_stops_early(void **state)
{
    enum { RUNS = 10 };
    nn_dataset_options labelled;
    nn_dataset_options_init(&labelled, sizeof labelled);
    labelled.labelled = true;
    uint64_t seed = 1;
    const char *fresh = noisy_rows(2000, &seed);
    double sum = 0;
    for (uint64_t run = 0; run < RUNS; run++) {
        nn_model *model = fitted(parse(*state, noisy_rows(95, &seed), run));
        sum += scores_of(model, nn_model_parse_data(model, fresh, strlen(fresh), &labelled)).r2;
    }
    assert_true(sum / RUNS > 0.3);
}

static void the_last_json_line_has_the_kept_models_results(void **state)
{
    (void)state;
    write_shop("shop.csv", 200);
    command_result run = run_command("nntrain --data shop.csv --target kind --ignore price --json");
    assert_contains(run.err, formatted("accuracy %.2f%% on 40 samples",
                                       100 * last_member(output_of(run), "test_accuracy")));
    assert_contains(run.err, "24 training samples are set aside");
    assert_contains(run.out, "\"beats_guessing\": true");
    assert_null(strstr(run.err, "no better"));
}

// ---- Encodings ----------------------------------------------------------------------------------

static nn_model *with_second_column(nn_context *nn, const char *even, const char *odd)
{
    const char *text = "x,c,y\n";
    for (int row = 0; row < 60; row++)
        text = formatted("%s%.3f,%s,%.3f\n", text, sin(row), row % 3 ? odd : even,
                         sin(row) + (row % 3 ? 0 : 1));
    return fitted(parse(nn, text, 0));
}

static void a_column_that_varies_only_by_rounding_has_no_effect(void **state)
{
    static const char *const cases[][3] = {{"0.3", "0.30000000000000004", "0.31"},
                                           {"0.3", "0.30000001192092896", "0.31"},
                                           {"0", "5.551115123125783e-17", "0.01"},
                                           {"1000", "1000", "2000"},
                                           {"123456.7", "123456.70000000001", "0"}};
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        nn_model_save(with_second_column(*state, cases[i][0], cases[i][1]), temporary_path("m"));
        nn_model *model = nn_model_load(*state, temporary_path("m"));
        assert_close(predicted(model, formatted("x,c\n0.5,%s\n", cases[i][2])),
                     predicted(model, formatted("x,c\n0.5,%s\n", cases[i][0])), 0);
    }
}

static void small_differences_that_are_real_are_learned(void **state)
{
    static const char *const cases[][2] = {
        {"1.6e-19", "0"}, {"1700000001", "1700000000"}, {"48.8567", "48.8566"}};
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        nn_model *model = with_second_column(*state, cases[i][0], cases[i][1]);
        assert_near(predicted(model, formatted("x,c\n0.5,%s\n", cases[i][0])), 1.5, 0, 0.15);
    }
}

static void an_empty_cell_gets_the_mean_with_raw_inputs_too(void **state)
{
    nn_dataset_options options;
    nn_dataset_options_init(&options, sizeof options);
    options.target = "y";
    options.validation = 0;
    options.raw_inputs = true;
    options.missing = NN_MISSING_MEAN;
    const char text[] = "x,z,y\n10,0.5,1.5\n30,0.25,-0.5\n";
    nn_model *model =
        nn_model_create(nn_dataset_parse(*state, text, strlen(text), &options), "linear");
    assert_close(predicted(model, "x,z\n,1\n"), predicted(model, "x,z\n20,1\n"), 0);
}

static const char *predictions(nn_model *model, const char *text)
{
    nn_dataset *data = nn_model_parse_data(model, text, strlen(text), NULL);
    nn_model_write_predictions(model, data, temporary_path("out.csv"), false);
    return formatted("%s%s", read_file(temporary_path("out.csv"), NULL), nn_dataset_warnings(data));
}

static void a_dates_trend_is_not_carried_far_past_training(void **state)
{
    const char *text = "day,x,y\n";
    for (int row = 0; row < 200; row++)
        text = formatted("%s2024-03-%02d,%.3f,%.3f\n", text, 1 + row * 7 % 30, sin(row),
                         10 * sin(row) + cos(row * row));
    nn_model *model = fitted(parse(*state, text, 0));
    assert_near(predicted(model, "day,x\n2031-03-15,0.5\n"), 5, 0, 2);
    assert_contains(predictions(model, "day,x\n2031-03-15,0.5\n"), "far from those of training");
    assert_null(strstr(predictions(model, "day,x\n2024-04-05,0.5\n"), "far from"));
}

static void a_real_trend_and_the_weeks_cycle_go_on(void **state)
{
    const char *text = "day,y\n";
    for (int day = 0; day < 364; day++) { // from Monday, 1 January 2024
        char date[16];
        strftime(date, sizeof date, "%F", gmtime(&(time_t){1704067200 + 86400L * day}));
        text = formatted("%s%s,%.1f\n", text, date, day / 10.0 + (day % 7 == 6 ? 20 : 0));
    }
    nn_model *model = fitted(parse(*state, text, 0));
    assert_near(predicted(model, "day\n2025-01-25\n"), 39.0, 0, 5);
    assert_near(predicted(model, "day\n2025-01-26\n"), 59.1, 0, 5);
}

static void a_date_or_time_as_the_target_is_predicted_as_one(void **state)
{
    static const char *const cases[][2] = {{"2024-%02d-%02d", "y\n2024-02-02\n"},
                                           {"2024%02d%02d", "y\n2024-02-02\n"}};
    for (int i = 0; i < 2; i++) {
        const char *text = "x,y\n";
        for (int row = 0; row < 240; row++) {
            int day = row * 7 % 60; // of 2024, from 0
            text = formatted("%s%d.5,%s\n", text, day,
                             formatted(cases[i][0], 1 + (day > 30), day > 30 ? day - 30 : day + 1));
        }
        nn_model_save(fitted(parse(*state, text, 0)), temporary_path("m"));
        assert_string_equal(predictions(nn_model_load(*state, temporary_path("m")), "x\n32.5\n"),
                            cases[i][1]);
        write_text("dates.csv", text);
        assert_true(strtod(output_of(run_command("nnrun m dates.csv --score")) + strlen("RMSE"),
                           NULL) < 86400);
    }
    const char *text = "x,y\n";
    for (int row = 0; row < 240; row++)
        text = formatted("%s%d.5,09:%02d\n", text, row * 7 % 60, row * 7 % 60);
    assert_contains(predictions(fitted(parse(*state, text, 0)), "x\n25.5\n"), "y\n09:2");
}

static void a_category_is_the_same_with_pandas_point_zero(void **state)
{
    (void)state;
    write_text("stores.csv", "store,y\n6,1.5\n7,2.5\n6,1.25\n7,2.75\n6,1\n");
    assert_succeeded(
        run_command("nntrain --data stores.csv --target y --categorical store --force"));
    assert_string_equal(
        output_of(run_command("printf 'store\\n6.0\\n7.0\\n' | nnrun model.safetensors - 2>&1")),
        output_of(run_command("printf 'store\\n6\\n7\\n' | nnrun model.safetensors - 2>&1")));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        CONTEXT_TEST(random_labels_score_as_chance_does),
        CONTEXT_TEST(the_scored_samples_choose_nothing),
        CONTEXT_TEST(a_split_keeps_the_classes_shares),
        CONTEXT_TEST(a_small_noisy_regression_stops_early),
        cmocka_unit_test(the_last_json_line_has_the_kept_models_results),
        CONTEXT_TEST(a_column_that_varies_only_by_rounding_has_no_effect),
        CONTEXT_TEST(small_differences_that_are_real_are_learned),
        CONTEXT_TEST(an_empty_cell_gets_the_mean_with_raw_inputs_too),
        CONTEXT_TEST(a_dates_trend_is_not_carried_far_past_training),
        CONTEXT_TEST(a_real_trend_and_the_weeks_cycle_go_on),
        CONTEXT_TEST(a_date_or_time_as_the_target_is_predicted_as_one),
        cmocka_unit_test(a_category_is_the_same_with_pandas_point_zero),
    };
    return RUN_TESTS(tests);
}
