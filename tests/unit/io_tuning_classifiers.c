// Fine-tuning the classifiers of folders with nntrain, and predicting with nnrun.
#include "support/tiny_models.h"
#include "unit/io_helpers.h"

#define ON_REVIEWS "nntrain --model distilbert --data reviews.csv --json "

static int set_up(void **state)
{
    static const char *const things[] = {"film", "long plot", "cast", "music and the sets"};
    const char *text = "id,review,stars,label\n";
    for (int i = 0; i < 80; i++)
        text = formatted("%s%d,\"%s, the %s of it\",%g,%s\n", text, i,
                         i % 2 ? "wow wow" : "bad bad", things[i / 2 % 4],
                         (i % 2 ? 140 : 110) + i % 23 / 23.0, i % 2 ? "pos" : "neg");
    write_text("reviews.csv", text);
    write_text("new.csv",
               "id,review\n7,\"bad bad, the cast of it\"\n9,\"wow wow, the film of it\"\n");
    write_tiny_model("distilbert", "distilbert", &(tiny_options){.headless = true});
    setenv("NN_BACKEND", "cpu", 1);
    return context_setup(state);
}

// Of one unpadded text, from the folder alone.
static nn_tensor logits_of_text(nn_context *nn, const char *folder, const char *text,
                                const char *pair)
{
    nn_encode_options options;
    nn_encode_options_init(&options, sizeof options);
    options.pair = pair;
    options.pair_bytes = pair ? strlen(pair) : 0;
    nn_tokens tokens;
    nn_tokenizer_encode(nn_tokenizer_read(nn, temporary_path(folder)), text, strlen(text), &options,
                        &tokens, sizeof tokens);
    nn_shape shape = NN_SHAPE(1, tokens.count);
    nn_tensor inputs[] = {nn_from_i32(nn, tokens.ids, shape), NN_NO_TENSOR,
                          nn_from_i32(nn, tokens.type_ids, shape)};
    nn_tensor logits = NN_NO_TENSOR;
    nn_forward_many(nn_pretrained_network(nn_pretrained_load(nn, temporary_path(folder), NULL)),
                    inputs, 3, &logits, 1);
    return nn_select(logits, 0, 0);
}

// The second cell of the first row.
static double first_probability(const char *csv)
{
    return strtod(strchr(strchr(csv, '\n'), ',') + 1, NULL);
}

static double first_share(nn_tensor logits)
{
    return nn_item(nn_select(nn_softmax(logits, 0), 0, 0));
}

static void an_encoder_learns_a_column_of_text_and_predicts_from_its_folder(void **state)
{
    command_result trained =
        run_command(ON_REVIEWS "--rate 0.003 --epochs 12 --target label --out sentiment");
    assert_close(last_member(output_of(trained), "test_accuracy"), 1, 0);
    assert_contains(trained.err, "\"stars\" is left out");
    assert_string_equal(output_of(run_command("nnrun sentiment new.csv --id id")),
                        "label,id\nneg,7\npos,9\n");
    assert_contains(output_of(run_command("nnrun sentiment reviews.csv --score")),
                    "accuracy 100.00% on 80");
    assert_contains(output_of(run_command("nnrun sentiment --describe")),
                    "text, as up to 128 tokens");
    assert_close(
        first_probability(output_of(run_command("nnrun sentiment new.csv --probabilities"))),
        first_share(logits_of_text(*state, "sentiment", "bad bad, the cast of it", NULL)), 1e-5);

    command_result again =
        run_command(ON_REVIEWS "--model sentiment --target label --epochs 1 --rate 0 --out again");
    assert_null(strstr(again.err, "a new last layer"));
    assert_close(last_member(output_of(again), "test_loss"), last_member(trained.out, "test_loss"),
                 1e-5);
}

static void a_number_is_saved_in_its_own_units(void **state)
{
    assert_succeeded(run_command(
        ON_REVIEWS "--rate 0.01 --epochs 30 --target stars --ignore label --out stars"));
    double predicted = strtod(strchr(output_of(run_command("nnrun stars new.csv")), '\n'), NULL);
    assert_near(predicted, 110.5, 0, 3);
    assert_close(nn_item(logits_of_text(*state, "stars", "bad bad, the cast of it", NULL)),
                 predicted, 1e-5);
    command_result again = run_command(
        ON_REVIEWS "--model stars --target stars --ignore label --epochs 1 --rate 0 --out more");
    assert_true(last_member(output_of(again), "test_rmse") < 3);
}

static void a_pair_of_texts_goes_in_the_order_of_the_file(void **state)
{
    write_tiny_model("bert", "bert", NULL);
    const char *text = "question,answer,label\n";
    for (int i = 0; i < 12; i++)
        text = formatted("%sis it number %d of them,it may be %d or not,%c\n", text, i, i * i,
                         'c' - i % 3);
    write_text("pairs.csv", text);
    command_result trained = run_command(
        "nntrain --model bert --data pairs.csv --target label --lora 2 --epochs 1 --out paired");
    assert_null(strstr(output_of(trained), "a new last layer")); // it has a, b and c
    assert_contains(trained.err, "read as a pair");
    assert_close(
        first_probability(output_of(run_command("nnrun paired pairs.csv --probabilities"))),
        first_share(
            logits_of_text(*state, "paired", "is it number 0 of them", "it may be 0 or not")),
        1e-5);
}

static void a_folder_from_elsewhere_predicts_on_a_tables_only_column(void **state)
{
    write_tiny_model("roberta", "roberta", NULL);
    assert_close(
        first_probability(output_of(run_command("nnrun roberta new.csv --id id --probabilities"))),
        first_share(logits_of_text(*state, "roberta", "bad bad, the cast of it", NULL)), 1e-5);
    assert_refused(run_command("nnrun roberta reviews.csv"), "\"text\"");
    assert_refused(run_command("nnrun distilbert new.csv"), "no head");
}

static void write_pictures(void)
{
    enum { WIDTH = 28, HEIGHT = 22, HEADER = 54 };
    uint64_t seed = 1;
    for (int i = 0; i < 30; i++) {
        uint8_t file[HEADER + 3 * WIDTH * HEIGHT] = {
            'B', 'M', [10] = HEADER, [14] = 40, [18] = WIDTH, [22] = HEIGHT, [26] = 1, [28] = 24};
        for (int j = 0; j < 3 * WIDTH * HEIGHT; j++) // blue, green, red
            file[HEADER + j] = (uint8_t)(100 * next_random(&seed) + (j % 3 == 2 - i % 2 ? 150 : 0));
        write_file(formatted("colours/%s/%d.bmp", i % 2 ? "green" : "red", i), file, sizeof file);
    }
}

static void pictures_are_prepared_as_the_folder_says(void **state)
{
    static const char *const families[] = {"vit", "resnet", "timm_resnet"};
    write_pictures();
    for (size_t i = 0; i < sizeof families / sizeof *families; i++) {
        write_tiny_model(families[i], families[i], NULL);
        command_result trained = run_command(
            "nntrain --model %s --data colours --json --force --out tuned_%zu", families[i], i);
        assert_close(last_member(output_of(trained), "test_accuracy"), 1, 0);
        nn_pretrained *tuned =
            nn_pretrained_load(*state, temporary_path(formatted("tuned_%zu", i)), NULL);
        nn_tensor picture = nn_pretrained_read_picture(tuned, temporary_path("colours/red/0.bmp"));
        const char *csv =
            output_of(run_command("nnrun tuned_%zu colours/red/0.bmp --probabilities", i));
        assert_contains(csv, "class,p_green,p_red,file\nred,");
        assert_near(first_probability(csv),
                    first_share(nn_select(nn_forward(nn_pretrained_network(tuned), picture), 0, 0)),
                    1e-4, 0);
    }
    assert_refused(run_command("nntrain --model vit --data colours --image-size 8"),
                   "its own preprocessing");
    assert_refused(run_command("nntrain --model vit --data reviews.csv --target label"),
                   "learns from pictures");
    assert_refused(run_command("nntrain --model distilbert --data colours"), "a column of text");
}

static void a_classifier_trains_and_is_scored_in_little_memory(void **state)
{
    (void)state;
    command_result tight =
        run_command("NN_MEMORY_LIMIT=400K " ON_REVIEWS
                    "--target label --validation 0.8 --epochs 1 --rate 0 --out tight");
    assert_contains(tight.err, "accumulated from passes of");
    command_result roomy =
        run_command(ON_REVIEWS "--target label --validation 0.8 --epochs 1 --rate 0 --out roomy");
    assert_close(last_member(output_of(tight), "test_loss"),
                 last_member(output_of(roomy), "test_loss"), 1e-5);
}

static void the_example_writes_what_nntrain_does(void **state)
{
    (void)state;
    assert_succeeded(run_command(ON_REVIEWS "--target label --epochs 1 --out by_tool"));
    assert_succeeded(run_command(
        BUILD_DIRECTORY "/examples/finetune_classifier distilbert reviews.csv from_c 1 label"));
    assert_same_files("from_c/model.safetensors", "by_tool/model.safetensors");
}

static void a_classifier_resumes_to_the_same_bits(void **state)
{
    (void)state;
#define STEADY ON_REVIEWS "--target label --schedule constant --warmup 0 "
    assert_succeeded(run_command(STEADY "--epochs 2 --out straight"));
    assert_succeeded(run_command(STEADY "--epochs 1 --out half --checkpoint run.safetensors"));
    assert_succeeded(
        run_command(STEADY "--epochs 2 --out resumed --checkpoint run.safetensors --resume"));
    assert_same_files("resumed/model.safetensors", "straight/model.safetensors");
}

int main(void)
{
#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, context_teardown)
    const struct CMUnitTest tests[] = {
        TEST(an_encoder_learns_a_column_of_text_and_predicts_from_its_folder),
        TEST(a_number_is_saved_in_its_own_units),
        TEST(a_pair_of_texts_goes_in_the_order_of_the_file),
        TEST(a_folder_from_elsewhere_predicts_on_a_tables_only_column),
        TEST(pictures_are_prepared_as_the_folder_says),
        TEST(a_classifier_trains_and_is_scored_in_little_memory),
        TEST(the_example_writes_what_nntrain_does),
        TEST(a_classifier_resumes_to_the_same_bits),
    };
    return RUN_TESTS(tests);
}
