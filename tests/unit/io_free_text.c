// Columns of free text: which those are, what is learned from them, and how models keep that.
#include "io_table.h"

enum { ROWS = 400 };

// A review praises or blames among words that say nothing. The label is "yes" if it praises, unless
// the colour is red.
static const char *write_reviews(const char *name, int rows, const char *const *verdicts)
{
    const char *path = temporary_path(name);
    FILE *file = fopen(path, "w");
    assert_non_null(file);
    fprintf(file, "review,size,colour,label\n");
    uint64_t seed = 1;
    for (int i = 0; i < rows; i++) {
        bool praises = next_random(&seed) < 0.5, red = next_random(&seed) < 0.25;
        fprintf(file, "\"Item %d, I think, is %s.\",%.2f,%s,%s\n", i, verdicts[praises],
                next_random(&seed), red ? "red" : "blue", praises && !red ? "yes" : "no");
    }
    assert_int_equal(fclose(file), 0);
    return path;
}

static const char *const english[] = {"dreadful", "wonderful"};

static nn_dataset *read_labelled(nn_context *nn, const char *path)
{
    nn_dataset_options options = dataset_options("label");
    return nn_dataset_read(nn, path, &options);
}

static const char *predict(nn_model *model, const char *text)
{
    return predictions_for(model, nn_model_parse_data(model, text, strlen(text), NULL));
}

static void text_trains_beside_other_columns_with_no_options(void **state)
{
    (void)state;
    write_reviews("reviews.csv", ROWS, english);
    write_text("new.csv", "colour,size,review\nblue,0.5,A WONDERFUL thing\nblue,0.5,so dreadful\n"
                          "red,0.5,\"Item 1, I think, is wonderful.\"\nred,0.5,\n");
    assert_contains(output_of(run_command("nntrain --data reviews.csv --target label 2>&1")),
                    "column \"review\" is read as free text");
    command_result predicted = run_command("nnrun model.safetensors new.csv");
    assert_string_equal(output_of(predicted), "label\nyes\nno\nno\nno\n");
    assert_string_equal(predicted.err, "");
}

static void saved_models_predict_the_same(void **state)
{
    static const char *const chinese[] = {"非常糟糕", "非常精彩"};
    const char *text = "review,size,colour\n这本书很精彩,0.5,blue\n这本书很糟糕,0.5,blue\n";
    nn_dataset *data = read_labelled(*state, write_reviews("chinese.csv", ROWS, chinese));
    nn_model *model = train(data, "linear", 20);
    assert_string_equal(nn_model_layers(model), "bag:16,linear:2");
    assert_string_equal(predict(model, text), "label\nyes\nno\n");
    double want[4], got[4];
    nn_model_predict(model, nn_model_parse_data(model, text, strlen(text), NULL), 0, 2, want);
    for (int onnx = 0; onnx < 2; onnx++) {
        const char *path = temporary_path(onnx ? "text.onnx" : "text.safetensors");
        nn_model_save(model, path);
        skip_without_library(*state);
        nn_model *loaded = nn_model_load(*state, path);
        nn_model_predict(loaded, nn_model_parse_data(loaded, text, strlen(text), NULL), 0, 2, got);
        for (int i = 0; i < 4; i++)
            assert_close(got[i], want[i], 1e-6);
    }
}

// A table keeps only the first 4,096 different categories of a column.
static void no_text_of_a_long_file_is_lost(void **state)
{
    nn_dataset *data = read_labelled(*state, write_reviews("long.csv", 6000, english));
    nn_scores scores = {0};
    nn_model_score(train(data, "bag:2,linear:8,tanh,linear", 2), data, &scores, sizeof scores);
    assert_true(scores.accuracy > 0.99);
}

static const char *write_kinds(const char *format, int kinds)
{
    const char *text = "text,label\n";
    for (int i = 0; i < 60; i++)
        text = formatted("%s%s%c,%d\n", text, format, 'a' + i % kinds, i % 2);
    return write_text("kinds.csv", text);
}

static void short_texts_that_repeat_stay_categories(void **state)
{
    nn_model *model = nn_model_create(read_labelled(*state, write_kinds("New York ", 4)), NULL);
    assert_contains(nn_model_summary(model), "\"text\": one of 4");
    model = nn_model_create(read_labelled(*state, write_kinds("I liked part ", 20)), NULL);
    assert_contains(nn_model_summary(model), "\"text\": free text");
}

static void a_model_of_categories_goes_on_with_them(void **state)
{
    const char *path = write_kinds("I liked part ", 20);
    assert_succeeded(run_command("nntrain --data kinds.csv --target label --categorical text "
                                 "--validation 0 --epochs 1 --out kinds.safetensors"));
    nn_dataset_options options = dataset_options("label");
    options.like = temporary_path("kinds.safetensors");
    options.validation = 0;
    nn_dataset *data = nn_dataset_read(*state, path, &options);
    assert_contains(nn_model_summary(nn_model_create(data, NULL)), "\"text\": one of 20");
    options.like = NULL;
    data = nn_dataset_read(*state, path, &options);
    nn_model *wrapped = nn_model_wrap(data, nn_linear(*state, 20, 2, NULL));
    assert_contains(nn_model_summary(wrapped), "\"text\": one of 20");
}

// Saved models depend on these rules, which docs/formats.md states.
static void pieces_fall_into_the_documented_buckets(void **state)
{
    enum { BUCKETS = 1024 };
    const char *text = "text,label\nA bc a bc a BC,0\n\"a, bc a bc a\",1\n";
    nn_dataset_options options = dataset_options("label");
    options.validation = 0;
    nn_model_save(nn_model_create(nn_dataset_parse(*state, text, strlen(text), &options), NULL),
                  temporary_path("two.safetensors"));
    assert_ok(*state);
    // Worked out in Python: "a ", "bc ", "# bc " and the two pairs. Both texts have each.
    static const int used[] = {704, 298, 863, 307, 832};
    char want[BUCKETS + 1] = "";
    memset(want, '0', BUCKETS);
    for (size_t i = 0; i < sizeof used / sizeof *used; i++)
        want[used[i]] = '4';
    nn_arrays *saved = nn_arrays_read(*state, temporary_path("two.safetensors"));
    assert_contains(nn_arrays_metadata(saved, "nngrad.data"), want);
}

static bool stop_in_epoch(void *epoch, const nn_progress *progress)
{
    return progress->epoch != *(int64_t *)epoch;
}

// Of 12 epochs, the other columns train alone for up to 6.
static void a_run_resumes_before_and_after_its_text_joins(void **state)
{
    nn_dataset *data = read_labelled(*state, write_reviews("resumed.csv", 100, english));
    for (int64_t stop = 0; stop <= 8; stop += 4) {
        nn_fit_options options;
        nn_fit_options_init(&options, sizeof options);
        options.epochs = 12;
        options.patience = 10;
        options.checkpoint = temporary_path(formatted("%d.ckpt", (int)stop));
        options.progress = stop_in_epoch;
        options.user = &stop;
        nn_seed(*state, 1);
        nn_model *model = nn_model_create(data, NULL);
        if (nn_fit(model, data, &options) != NN_OK) {
            assert_error(*state, NN_ERROR_INTERRUPTED, "stopped");
            assert_int_equal(nn_layer_parameter_count(nn_model_network(model), true),
                             nn_layer_parameter_count(nn_model_network(model), false));
            options.progress = NULL;
            options.resume = true;
            nn_fit(model = nn_model_create(data, NULL), data, &options);
        }
        nn_model_save(model, temporary_path(stop ? "resumed.safetensors" : "whole.safetensors"));
        assert_ok(*state);
        if (stop)
            assert_same_files("whole.safetensors", "resumed.safetensors");
    }
}

static void text_that_tells_nothing_does_not_spoil_the_numbers(void **state)
{
    const char *path = temporary_path("noise.csv");
    FILE *file = fopen(path, "w");
    assert_non_null(file);
    fprintf(file, "note,a,b,label\n");
    uint64_t seed = 1;
    for (int i = 0; i < ROWS; i++) {
        for (int word = 0; word < 8; word++)
            fprintf(file, "w%d ", (int)(300 * next_random(&seed)));
        double a = next_random(&seed) - 0.5, b = next_random(&seed) - 0.5;
        fprintf(file, ",%.3f,%.3f,%.4f\n", a, b, a * b);
    }
    assert_int_equal(fclose(file), 0);
    nn_dataset *data = read_labelled(*state, path);
    nn_model *model = nn_model_create(data, "bag:2,linear:64,relu,linear");
    nn_scores scores = {0};
    nn_fit(model, data, NULL);
    nn_model_score(model, data, &scores, sizeof scores);
    assert_true(scores.r2 > 0.9);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        CONTEXT_TEST(text_trains_beside_other_columns_with_no_options),
        CONTEXT_TEST(saved_models_predict_the_same),
        CONTEXT_TEST(no_text_of_a_long_file_is_lost),
        CONTEXT_TEST(short_texts_that_repeat_stay_categories),
        CONTEXT_TEST(a_model_of_categories_goes_on_with_them),
        CONTEXT_TEST(pieces_fall_into_the_documented_buckets),
        CONTEXT_TEST(a_run_resumes_before_and_after_its_text_joins),
        CONTEXT_TEST(text_that_tells_nothing_does_not_spoil_the_numbers),
    };
    return RUN_TESTS(tests);
}
