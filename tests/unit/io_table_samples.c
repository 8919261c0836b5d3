// From a table's text to a model's predictions: labels, gaps, indices, amounts and dates.
#include "io_table.h"

static nn_dataset *parse(nn_context *nn, const char *text, const nn_dataset_options *options)
{
    return nn_dataset_parse(nn, text, strlen(text), options);
}

// As nnrun has it: from a file.
static nn_model *trained_on(nn_context *nn, const char *text, nn_dataset_options options)
{
    options.validation = 0;
    const char *path = temporary_path("model.safetensors");
    nn_model_save(train(parse(nn, text, &options), "linear", 300), path);
    assert_ok(nn);
    return nn_model_load(nn, path);
}

static const char *predict(nn_model *model, const char *text, const nn_dataset_options *options)
{
    return predictions_for(model, nn_model_parse_data(model, text, strlen(text), options));
}

static double predict_number(nn_model *model, const char *text)
{
    double answer = NAN;
    nn_model_predict(model, nn_model_parse_data(model, text, strlen(text), NULL), 0, 1, &answer);
    return answer;
}

static double accuracy(nn_model *model, const char *text)
{
    nn_dataset_options options = dataset_options(NULL);
    options.labelled = true;
    nn_scores scores = {0};
    nn_model_score(model, nn_model_parse_data(model, text, strlen(text), &options), &scores,
                   sizeof scores);
    return scores.accuracy;
}

static const char *two_classes(const char *low, const char *high)
{
    return formatted("x,y\n-2.5,%s\n-1.5,%s\n1.5,%s\n2.5,%s\n", low, low, high, high);
}

static const char *const twins[][2] = {{"00501", "501"},
                                       {"007", "010"},
                                       {"01", "02"},
                                       {"1.1", "1.10"},
                                       {"2.5", "2.50"},
                                       {"0.0", "1.0"},
                                       {"+1", "-1"},
                                       {"1e3", "2E3"},
                                       {"$5", "$10"},
                                       {"12345678901234567", "12345678901234568"},
                                       {"2024-01-01", "2024-07-01"}};

static void labels_are_kept_as_written(void **state)
{
    for (size_t i = 0; i < sizeof twins / sizeof *twins; i++) {
        const char *low = twins[i][0];
        const char *high = twins[i][1];
        for (nn_task task = NN_TASK_DETECT; task <= NN_TASK_CLASSIFICATION; task++) {
            nn_dataset_options options = dataset_options("y");
            options.task = task;
            nn_model *model = trained_on(*state, two_classes(low, high), options);
            assert_string_equal(predict(model, "x\n2\n-2\n", NULL),
                                formatted("y\n%s\n%s\n", high, low));
            assert_close(
                accuracy(model, formatted("x,y\n2,%s\n-2,%s\n3,%s\n4,%s\n", high, low, high, low)),
                0.75, 0);
        }
    }
}

static void a_score_knows_2_as_2_0_but_not_1_1_as_1_10(void **state)
{
    nn_dataset_options options = dataset_options("y");
    assert_close(accuracy(trained_on(*state, two_classes("1", "2"), options), "x,y\n2,2.0\n"), 1,
                 0);
    options.task = NN_TASK_CLASSIFICATION;
    accuracy(trained_on(*state, two_classes("1.1", "1.2"), options), "x,y\n-2,1.10\n");
    assert_error(*state, NN_ERROR_FORMAT, "\"1.10\"");
}

static void categories_and_ids_are_kept_as_written(void **state)
{
    nn_dataset_options options = dataset_options("y");
    nn_model *model = trained_on(
        *state, "zip,x,y\n00501,1.5,a\n501,1.5,b\n10001,2.5,a\n00501,2.5,a\n501,2.5,b\n", options);
    options.id = "x";
    assert_string_equal(predict(model, "zip,x\n501,1.50\n00501,+2\n", &options),
                        "y,x\nb,1.50\na,+2\n");
    options.id = "key";
    assert_string_equal(predict(model, "key,zip,x\n12345678901234567,501,2\nNA,501,2\n", &options),
                        "y,key\nb,12345678901234567\nb,NA\n");
}

static void spellings_are_compared_in_any_script(void **state)
{
    nn_dataset_options options = dataset_options("y");
    nn_model *model = trained_on(*state, "Город,y\nМосква,a\ncafé,b\nМосква,a\ncafé,b\n", options);
    assert_string_equal(predict(model, "ГОРОД\ncafe\xCC\x81\nМОСКВА\n", NULL), "y\nb\na\n");
    parse(*state, "c,y\nred,1\nblue,2\nRed,1\n", &options);
    assert_error(*state, NN_ERROR_FORMAT, "line 4", "\"Red\" is also written \"red\"");
    parse(*state, "c,y\nÖl,1\nöl,2\n", &options);
    assert_error(*state, NN_ERROR_FORMAT, "line 3", "\"öl\" is also written \"Öl\"");
}

static void a_marker_among_labels_is_no_class(void **state)
{
    static const char *const markers[] = {"NA", "#N/A", "N/A", "nan", "NULL", "<NA>", "?", "#REF!"};
    for (size_t i = 0; i < sizeof markers / sizeof *markers; i++) {
        const char *text = formatted("%s0.5,%s\n", two_classes("cat", "dog"), markers[i]);
        nn_table_options table = {.size = sizeof table};
        nn_dataset_options options = dataset_options("y");
        options.table = &table;
        parse(*state, text, &options);
        assert_error(*state, NN_ERROR_FORMAT, "line 6, column \"y\"", markers[i], "--missing");
        table.text = "y";
        assert_int_equal(nn_dataset_output_count(parse(*state, text, &options)), 3);
        table.text = NULL;
        options.missing = NN_MISSING_DROP;
        assert_int_equal(nn_dataset_output_count(parse(*state, text, &options)), 2);
        assert_close(accuracy(trained_on(*state, text, options), text), 1, 0);
    }
}

static void words_that_only_look_like_markers_are_classes(void **state)
{
    static const char *const files[] = {
        "x,y\n1,EU\n2,AS\n4,NA\n7,AF\n", "x,y\n1,None\n2,Mild\n4,Bad\n7,Worse\n",
        "x,y\n1,Na\n2,K\n4,Ca\n7,Mg\n", "x,y\n1,-\n2,+\n4,++\n7,--\n"};
    nn_dataset_options options = dataset_options("y");
    for (size_t i = 0; i < sizeof files / sizeof *files; i++)
        assert_int_equal(nn_dataset_output_count(parse(*state, files[i], &options)), 4);
}

static void a_marker_among_categories_is_an_empty_cell(void **state)
{
    nn_dataset_options options = dataset_options("y");
    options.missing = NN_MISSING_MEAN;
    nn_model *model = trained_on(*state, "c,y\nred,a\nred,a\nblue,b\n#N/A,a\n", options);
    nn_dataset *data = nn_model_parse_data(model, "c\nNA\nblue\n", 10, NULL);
    assert_string_equal(predictions_for(model, data), "y\na\nb\n");
    assert_contains(nn_dataset_warnings(data), "filled in");
}

static void every_row_has_its_prediction(void **state)
{
    nn_dataset_options options = dataset_options("y");
    nn_model *model = trained_on(*state, two_classes("a", "b"), options);
    predict(model, "x\n-2\n\n2\n", NULL);
    assert_error(*state, NN_ERROR_FORMAT, "line 3, column \"x\"", "--missing");
    assert_string_equal(predict(model, "x,z\n-2,1\n,\n\n2,1\n,\n", NULL), "y\na\n\"\"\nb\n");
    options.missing = NN_MISSING_DROP;
    assert_string_equal(predict(model, "x\n-2\n\n2\n", &options), "y\na\n\"\"\nb\n");
}

static void columns_may_be_named_by_numbers(void **state)
{
    nn_dataset_options options = dataset_options("2021");
    nn_model *model =
        trained_on(*state, "2019,2020,2021\n1,5,0.5\n2,3,1.5\n4,4,3.5\n3,9,2.5\n", options);
    assert_close(predict_number(model, "2020,2019\n5,3\n"), 2.5, 0.02);
    options.target = "730";
    assert_int_equal(nn_dataset_count(parse(*state, "412,730,555\n1,5,2\n2,3,1\n", &options)), 2);
}

// ---- Indices ------------------------------------------------------------------------------------

typedef struct column {
    const char *name;
    const char *format;
    int (*value)(int row);
} column;

static int counting(int row)
{
    return row;
}

static int with_gaps(int row)
{
    return 100 + 3 * row + row % 3;
}

static int shuffled(int row)
{
    return with_gaps(row * 37 % 60);
}

static int restarting(int row)
{
    return row % 25;
}

static int sparse(int row)
{
    return 1000 + row * row * 7 + row;
}

static int on_a_grid(int row)
{
    return 5 * row;
}

static nn_dataset *with_column(nn_context *nn, column extra, const char *ignore)
{
    const char *text = formatted("%s,x,y\n", extra.name);
    for (int row = 0; row < 60; row++)
        text = formatted("%s%s,%d.5,%d\n", text, formatted(extra.format, extra.value(row)), row % 7,
                         row % 2);
    nn_table_options table = {.size = sizeof table, .ignore = ignore};
    nn_dataset_options options = dataset_options("y");
    options.table = &table;
    return parse(nn, text, &options);
}

static void indices_are_left_out_with_a_note(void **state)
{
    static const column indices[] = {
        {"", "%d", counting},      {"", "%d", restarting},    {"Unnamed: 0", "%d", restarting},
        {"n", "%d", counting},     {"case", "%d", with_gaps}, {"case", "%d", shuffled},
        {"userId", "%d", sparse},  {"case", "%05d", sparse},  {"bill", "INV-%d", with_gaps},
        {"", "Car %d x", counting}};
    for (size_t i = 0; i < sizeof indices / sizeof *indices; i++) {
        nn_dataset *data = with_column(*state, indices[i], NULL);
        assert_contains(nn_dataset_summary(data), "1 input column");
        assert_contains(nn_dataset_warnings(data), "is an index or ID, and left out");
    }
}

static void measurements_are_no_indices(void **state)
{
    static const column inputs[] = {{"area", "%d", sparse},
                                    {"dose", "%d", on_a_grid},
                                    {"year", "19%02d", counting},
                                    {"store_id", "%d", restarting},
                                    {"size", "%d.5", counting}};
    for (size_t i = 0; i < sizeof inputs / sizeof *inputs; i++)
        assert_contains(nn_dataset_summary(with_column(*state, inputs[i], NULL)),
                        "2 input columns");
    nn_dataset *alone = with_column(*state, (column){"n", "%d", counting}, "x");
    assert_contains(nn_dataset_summary(alone), "1 input column");
}

static void text_that_teaches_nothing_gets_a_message(void **state)
{
    static const char *const cases[][2] = {{"%d janv. 2024", "a date"},
                                           {"%d.5k", "a number with a unit"},
                                           {"www.page%d.org", "an ID"}};
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        column extra = {"c", cases[i][0], counting};
        assert_null(with_column(*state, extra, NULL));
        assert_error(*state, NN_ERROR_FORMAT, "line 2, column \"c\"", cases[i][1], "--ignore");
        assert_non_null(with_column(*state, extra, "c"));
    }
}

// ---- Read as in training ------------------------------------------------------------------------

static void amounts_are_read_as_in_training(void **state)
{
    nn_model *model = trained_on(*state,
                                 "cost,rate,y\n\"$1,000.00\",10%,$11.50\n$2000,10%,$12.50\n"
                                 "$1000,20%,$21.50\n$4000,30%,$34.50\n",
                                 dataset_options("y"));
    assert_close(predict_number(model, "cost,rate\n\"$3,000\",15%\n"), 18.5, 0.01);
    assert_close(predict_number(model, "cost,rate\n3000,15 %\n"), 18.5, 0.01);
    predict_number(model, "cost,rate\n€3000,15%\n");
    assert_error(*state, NN_ERROR_FORMAT, "\"€3000\" is not in $");
    predict_number(model, "cost,rate\n$3000,15\n");
    assert_error(*state, NN_ERROR_FORMAT, "\"15\" is not in %");
}

static void one_row_has_the_decimal_mark_of_training(void **state)
{
    nn_model *model =
        trained_on(*state, "x\ty\n1.000\t1,5\n2.000\t2,5\n4.000\t4,5\n", dataset_options("y"));
    assert_close(predict_number(model, "x\tz\n3.000\ta\n"), 3.5, 0.01);
    assert_close(predict_number(model, "x\n3.000\n"), 3.5, 0.01);
    assert_close(predict_number(model, "x,z\n3000.0,a\n"), 3.5, 0.01);
}

static void one_row_has_the_date_order_of_training(void **state)
{
    const char *text = "day,y\n";
    for (int month = 1; month <= 12; month++)
        for (int day = 1; day <= 28; day += 9)
            text = formatted("%s%d/%d/2023,%.2f\n", text, month, day, month + (day - 1) / 30.4);
    nn_model *model = trained_on(*state, text, dataset_options("y"));
    double tenth_of_march = predict_number(model, "day\n2023-03-10\n");
    assert_near(tenth_of_march, 3.3, 0, 0.3);
    assert_close(predict_number(model, "day\n03/10/2023\n"), tenth_of_march, 0);
    assert_close(predict_number(model, "day\n20230310\n"), tenth_of_march, 0);
    predict_number(model, "day\nsoon\n");
    assert_error(*state, NN_ERROR_FORMAT, "\"soon\" is not a date");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        CONTEXT_TEST(labels_are_kept_as_written),
        CONTEXT_TEST(a_score_knows_2_as_2_0_but_not_1_1_as_1_10),
        CONTEXT_TEST(categories_and_ids_are_kept_as_written),
        CONTEXT_TEST(spellings_are_compared_in_any_script),
        CONTEXT_TEST(a_marker_among_labels_is_no_class),
        CONTEXT_TEST(words_that_only_look_like_markers_are_classes),
        CONTEXT_TEST(a_marker_among_categories_is_an_empty_cell),
        CONTEXT_TEST(every_row_has_its_prediction),
        CONTEXT_TEST(columns_may_be_named_by_numbers),
        CONTEXT_TEST(indices_are_left_out_with_a_note),
        CONTEXT_TEST(measurements_are_no_indices),
        CONTEXT_TEST(text_that_teaches_nothing_gets_a_message),
        CONTEXT_TEST(amounts_are_read_as_in_training),
        CONTEXT_TEST(one_row_has_the_decimal_mark_of_training),
        CONTEXT_TEST(one_row_has_the_date_order_of_training),
    };
    return RUN_TESTS(tests);
}
