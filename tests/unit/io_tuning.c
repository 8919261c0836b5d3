// Fine-tuning and running language models from folders: nntrain, nnrun, nnbench and the C calls.
#include "support/tiny_models.h"
#include "unit/io_helpers.h"

#define TRAIN "nntrain --model llama --data chats.jsonl "
#define RUN "nnrun "
#define WEIGHTS "/adapter_model.safetensors"

// The answers differ in length, so a mean over rows is not one over tokens.
static const char *const questions[] = {"a?", "b?", "c?"};
static const char *const answers[] = {"x", "yes", "zigzag"};
enum { KINDS = 3, CHATS = 24 };

static int set_up(void **state)
{
    const char *text = "";
    for (int i = 0; i < CHATS; i++)
        text = formatted("%s{\"messages\": [{\"role\": \"user\", \"content\": \"%s\"}, "
                         "{\"role\": \"assistant\", \"content\": \"%s\"}]}\n",
                         text, questions[i % KINDS], answers[i % KINDS]);
    write_text("chats.jsonl", text);
    write_tiny_model("llama", "llama", NULL);
    setenv("NN_BACKEND", "cpu", 1);
    return context_setup(state);
}

static void assert_same_adapters(nn_context *nn, const char *got_name, const char *want_name)
{
    nn_arrays *got = nn_arrays_read(nn, temporary_path(formatted("%s" WEIGHTS, got_name)));
    nn_arrays *want = nn_arrays_read(nn, temporary_path(formatted("%s" WEIGHTS, want_name)));
    assert_int_equal(nn_arrays_count(want), 2 * 7 * 2); // blocks, their linear layers, factors
    for (int32_t i = 0; i < nn_arrays_count(want); i++) {
        const char *name = nn_arrays_name(want, i);
        assert_tensors_close(nn_arrays_tensor(got, name), nn_arrays_tensor(want, name), 1e-5);
    }
}

static void with_no_option_it_writes_an_adapter_that_lowers_the_loss(void **state)
{
    (void)state;
    const char *out = output_of(run_command(TRAIN "--plot loss.svg"));
    assert_contains(out, "adapters of rank 16 and alpha 32");
    assert_contains(out, "tokens/s");
    assert_contains(out, "saved adapter");
    double before = strtod(strstr(out, "before training: loss") + 21, NULL);
    assert_true(strtod(strstr(out, "after training: loss") + 20, NULL) < before - 0.1);
    assert_contains(read_file(temporary_path("loss.svg"), NULL), "perplexity");

    const char *answer = output_of(
        run_command(BUILD_DIRECTORY "/examples/finetune_chat llama chats.jsonl 'a?' from_c"));
    assert_same_files("from_c" WEIGHTS, "adapter" WEIGHTS);
    assert_string_equal(output_of(run_command(RUN "llama --adapter adapter --prompt 'a?'")),
                        answer);

    const char *first = read_file(temporary_path("adapter/adapter_config.json"), NULL);
    assert_contains(output_of(run_command(TRAIN "--lora 2 --epochs 1")), "kept as adapter.1");
    assert_string_equal(read_file(temporary_path("adapter.1/adapter_config.json"), NULL), first);
    assert_string_not_equal(read_file(temporary_path("adapter/adapter_config.json"), NULL), first);
}

static void a_tuned_model_gives_the_answers_it_was_taught_and_stops(void **state)
{
    (void)state;
    assert_succeeded(run_command(TRAIN "--lora 0 --rate 0.02 --batch 4 --epochs 60 --out whole"));
    for (int i = 0; i < KINDS; i++)
        assert_string_equal(output_of(run_command(RUN "whole --prompt '%s'", questions[i])),
                            formatted("%s\n", answers[i]));
    command_result cut = run_command(RUN "whole --prompt 'c?' --max-tokens 3");
    assert_string_equal(output_of(cut), "zig\n");
    assert_contains(cut.err, "cut short");

    const char *command = RUN "whole --prompt 'c?' --max-tokens 20 --temperature 5 --seed %d";
    const char *drawn = output_of(run_command(command, 1));
    assert_string_equal(output_of(run_command(command, 1)), drawn);
    assert_string_not_equal(output_of(run_command(command, 2)), drawn);
}

static nn_tensor logits_of(nn_context *nn, const char *arguments)
{
    assert_succeeded(
        run_command(RUN "%s --input input_ids=ids.npy --output out --force", arguments));
    return nn_load_tensor(nn, temporary_path("out/logits.npy"));
}

static void an_adapter_and_its_merged_model_give_the_same_logits(void **state)
{
    nn_context *nn = *state;
    nn_save_tensor(nn_from_i64(nn, (int64_t[]){0, 40, 41, 90}, NN_SHAPE(1, 4)),
                   temporary_path("ids.npy"));
    assert_succeeded(run_command(TRAIN "--epochs 1 --rate 0.01 --quantize 8 --out apart"));
    assert_succeeded(run_command(TRAIN "--epochs 1 --rate 0.01 --quantize 8 --out merged --merge"));
    assert_succeeded(run_command("rm merged/tokenizer.json"));
    nn_tensor apart = logits_of(nn, "llama --adapter apart");
    assert_shape(apart, 1, 4, TINY_VOCABULARY);
    assert_tensors_close(logits_of(nn, "merged"), apart, 1e-4);
    assert_tensors_close(logits_of(nn, "apart"), apart, 0);
    assert_true(nn_item(nn_max(nn_abs(nn_sub(logits_of(nn, "llama"), apart)), NN_ALL_AXES, false)) >
                0.01);

    assert_succeeded(run_command(TRAIN "--epochs 1 --out lora.gguf"));
    assert_memory_equal(read_file(temporary_path("lora.gguf"), NULL), "GGUF", 4);
}

static void merging_restores_what_quantising_rounded(void **state)
{
    nn_context *nn = *state;
    write_tiny_model("mistral", "mistral", NULL);
    const char *out = output_of(run_command(
        TRAIN "--model mistral --quantize 4 --rate 0 --epochs 1 --lora 1 --merge --out exact"));
    // Only the adapters, five norms and the output layer are left.
    long trained = strtol(strstr(out, "quantised ones, ") + 16, NULL, 10);
    assert_contains(out,
                    formatted("(%ld parameters", trained + (5L + TINY_VOCABULARY) * TINY_WIDTH));
    nn_arrays *got = nn_arrays_read(nn, temporary_path("exact/model.safetensors"));
    nn_arrays *want = nn_arrays_read(nn, temporary_path("mistral/model.safetensors"));
    assert_int_equal(nn_arrays_count(got), nn_arrays_count(want));
    for (int32_t i = 0; i < nn_arrays_count(want); i++) {
        const char *name = nn_arrays_name(want, i);
        assert_tensors_close(nn_arrays_tensor(got, name), nn_arrays_tensor(want, name), 0);
    }
}

// From the whole logits of one unpacked sample.
static double loss_of_answer(nn_model *model, const char *question, const char *answer)
{
    const char *text = formatted("%s%s", question, answer);
    int32_t ids[32];
    int64_t count = 0;
    nn_tokenizer *tokenizer =
        nn_tokenizer_read(nn_layer_context(nn_model_network(model)), temporary_path("plain"));
    for (; *text; text++)
        ids[count++] = nn_tokenizer_find(tokenizer, formatted("%c", *text));
    ids[count] = TINY_END;
    nn_context *nn = nn_layer_context(nn_model_network(model));
    nn_tensor logits =
        nn_forward(nn_model_network(model), nn_from_i32(nn, ids, NN_SHAPE(1, count)));
    double sum = 0;
    for (int64_t at = (int64_t)strlen(question) - 1; at < count; at++) {
        double row[TINY_VOCABULARY];
        nn_to_f64(nn_select(logits, 1, at), row, TINY_VOCABULARY);
        double total = 0;
        for (int i = 0; i < TINY_VOCABULARY; i++)
            total += exp(row[i]);
        sum += log(total) - row[ids[at + 1]];
    }
    return sum;
}

static bool note_loss(void *user, const nn_progress *progress)
{
    *(double *)user = progress->loss;
    return true;
}

static void the_loss_is_the_mean_over_the_answers_tokens(void **state)
{
    nn_context *nn = *state;
    const char *folder = write_tiny_model("plain", "llama", NULL);
    replace_in_file(folder, "tokenizer_config.json", "chat_template", "unused");
    const char *text = "";
    for (int i = 0; i < KINDS; i++)
        text = formatted("%s{\"prompt\": \"%s\", \"completion\": \"%s\"}\n", text, questions[i],
                         answers[i]);
    nn_model *model = nn_model_open_for_tuning(nn, folder, NULL);
    nn_corpus_options reading;
    nn_corpus_options_init(&reading, sizeof reading);
    reading.length = 10; // two rows, one of them with two samples
    nn_corpus *corpus = nn_model_read_corpus(model, write_text("pairs.jsonl", text), &reading);
    assert_int_equal(nn_corpus_row_count(corpus, NN_CORPUS_TRAINING), 2);
    double sum = 0;
    for (int i = 0; i < KINDS; i++)
        sum += loss_of_answer(model, questions[i], answers[i]);
    nn_scores scores;
    nn_model_score_corpus(model, corpus, &scores, sizeof scores);
    assert_int_equal(scores.count, 2 + 4 + 7);
    assert_close(scores.loss, sum / 13, 1e-5);

    double reported = NAN;
    nn_fit_options options;
    nn_fit_options_init(&options, sizeof options);
    options.epochs = 2;
    options.rate = 0;
    options.progress = note_loss;
    options.user = &reported;
    nn_fit_corpus(model, corpus, &options);
    assert_close(reported, sum / 13, 1e-5);
}

static void a_step_follows_the_gradient_of_that_mean(void **state)
{
    nn_context *nn = *state;
    nn_open_options whole;
    nn_open_options_init(&whole, sizeof whole);
    whole.lora_rank = 0;
    whole.choose_precision = false;
    nn_model *model = nn_model_open_for_tuning(nn, temporary_path("llama"), &whole);
    nn_corpus *corpus = nn_model_read_corpus(model, temporary_path("chats.jsonl"), NULL);
    int64_t count = nn_corpus_row_count(corpus, NN_CORPUS_TRAINING);
    nn_shape shape = NN_SHAPE(count, nn_corpus_length(corpus));
    nn_token_rows rows;
    nn_corpus_rows(corpus, NN_CORPUS_TRAINING, 0, 0, count, &rows, sizeof rows);
    nn_tensor inputs[] = {nn_from_i32(nn, rows.ids, shape), nn_from_i32(nn, rows.positions, shape),
                          nn_from_i32(nn, rows.sequences, shape)};
    nn_tensor logits;
    nn_forward_many(nn_model_network(model), inputs, 3, &logits, 1);
    nn_tensor mean = nn_cross_entropy(nn_flatten(logits, 0, 1),
                                      nn_flatten(nn_from_i32(nn, rows.targets, shape), 0, 1), NULL);
    nn_tensor weight = nn_layer_variable(nn_model_network(model), "model.norm.weight");
    nn_tensor wanted = nn_keep(nn_sub(weight, nn_grad(mean, weight)));

    nn_fit_options options;
    nn_fit_options_init(&options, sizeof options);
    options.rule = NN_SGD;
    options.epochs = 1;
    options.rate = 1;
    options.clip = 0;
    options.batch = 2;
    options.accumulate = count;
    nn_fit_corpus(model, corpus, &options);
    assert_tensors_close(weight, wanted, 1e-5);
}

// Adam would hide a wrong scale of the gradients.
#define BY_SGD                                                                                     \
    TRAIN "--precision fp32 --optimizer sgd --rate 0.1 --clip 0 --length 128 --epochs 2 --json "

static void accumulating_or_running_short_of_memory_changes_nothing(void **state)
{
    command_result whole = run_command(BY_SGD "--batch 4 --out at_once");
    assert_null(strstr(whole.err, "memory:"));
    double loss = last_member(output_of(whole), "loss");
    command_result halves = run_command(BY_SGD "--batch 1 --accumulate 4 --out in_parts");
    assert_close(last_member(output_of(halves), "loss"), loss, 1e-5);
    assert_same_adapters(*state, "in_parts", "at_once");

    command_result tight = run_command("NN_MEMORY_LIMIT=600K " BY_SGD "--batch 4 --out tight");
    assert_close(last_member(output_of(tight), "loss"), loss, 1e-5);
    assert_contains(tight.err, "recomputes each block, and a batch is accumulated from passes of");
    assert_same_adapters(*state, "tight", "at_once");
    assert_refused(run_command("NN_MEMORY_LIMIT=300K " BY_SGD "--out never"),
                   "a single row does not fit");
}

static bool stop_in_second_epoch(void *user, const nn_progress *progress)
{
    (void)user;
    return progress->epoch < 2;
}

static void tune(nn_context *nn, const char *out, nn_fit_options *options)
{
    nn_seed(nn, 0);
    nn_model *model = nn_model_open_for_tuning(nn, temporary_path("llama"), NULL);
    nn_corpus *corpus = nn_model_read_corpus(model, temporary_path("chats.jsonl"), NULL);
    nn_fit_corpus(model, corpus, options);
    nn_model_save(model, temporary_path(out));
    nn_model_destroy(model);
}

static void a_stopped_run_resumes_to_the_same_bits_from_a_small_checkpoint(void **state)
{
    nn_context *nn = *state;
    nn_fit_options options;
    nn_fit_options_init(&options, sizeof options);
    options.epochs = 2;
    double loss = NAN;
    options.progress = note_loss;
    options.user = &loss;
    tune(nn, "straight", &options);
    double straight = loss;

    nn_fit_options stopping = options;
    stopping.progress = stop_in_second_epoch;
    stopping.checkpoint = options.checkpoint = temporary_path("run.safetensors");
    tune(nn, "resumed", &stopping);
    assert_error(nn, NN_ERROR_INTERRUPTED, "resume it from");
    nn_arrays *saved = nn_arrays_read(nn, options.checkpoint);
    for (int32_t i = 0; i < nn_arrays_count(saved); i++)
        if (strncmp(nn_arrays_name(saved, i), "model.", 6) == 0)
            assert_contains(nn_arrays_name(saved, i), "_lora.");
    options.resume = true;
    tune(nn, "resumed", &options);
    assert_ok(nn);
    assert_close(loss, straight, 0);
    assert_same_files("resumed" WEIGHTS, "straight" WEIGHTS);

    assert_refused(run_command(TRAIN "--checkpoint run.safetensors --resume --alpha 8"),
                   "is from another run");
    assert_succeeded(run_command("sed s/yes/yet/ chats.jsonl > other.jsonl"));
    assert_refused(run_command(TRAIN "--checkpoint run.safetensors --resume --data other.jsonl"),
                   "checksum of the data");
}

static void a_preview_marks_the_answers_and_writes_nothing(void **state)
{
    (void)state;
    const char *out = output_of(run_command(TRAIN "--preview --out unwritten"));
    assert_contains(out, "assistant\n«yes");
    assert_null(strstr(out, "epoch"));
    assert_int_not_equal(run_command("test -e unwritten").status, 0);
}

static void mistakes_are_refused_before_training(void **state)
{
    (void)state;
    static const char *const cases[][2] = {
        {TRAIN "--lora 0 --quantize 4", "need a rank above 0"},
        {TRAIN "--lora 0 --out whole.gguf", "only for an adapter"},
        {TRAIN "--out llama --merge", "llama"},
        {TRAIN "--out tuned.onnx", "is saved as a folder"},
        {"mkdir -p empty && " TRAIN "--model empty", "config.json"},
        {TRAIN "--length 129", "at most 128 tokens"},
        {TRAIN "--target label", "predicts no column"},
        {TRAIN "--validation 0 --patience 1", "needs validation samples"},
        {"nntrain --data chats.csv --quantize 4", "need a Hugging Face folder"},
        {"nntrain --data chats.jsonl", "JSON lines are for a language model"},
        {"nntrain --data chats.jsonl --model absent", "absent: is no folder"},
        {"nntrain --data chats.csv --model absent-L6", "absent-L6: is no folder"},
        {RUN "llama", "--prompt is missing"},
        {RUN "llama chats.jsonl", "see --prompt"},
        {RUN "llama --prompt \"$(printf '\\377')\"", "not UTF-8"},
        {RUN "llama --prompt \"$(seq 100)\"", "from 1 to 127"},
    };
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        command_result result = run_command("%s", cases[i][0]);
        assert_refused(result, cases[i][1]);
        assert_null(strstr(result.out, "epoch"));
    }
}

static void nnbench_times_a_folder_with_only_a_config(void **state)
{
    (void)state;
    const char *out = output_of(run_command("mkdir bare && cp llama/config.json bare && "
                                            "nnbench bare --lora 4 --quantize 4 --batch 2 --length "
                                            "32 --seconds 0 --json | sed 's/\":/\": /g'"));
    assert_close(last_member(out, "tokens_per_second"), 64e3 / last_member(out, "ms"), 1e-4);
}

int main(void)
{
#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, context_teardown)
    const struct CMUnitTest tests[] = {
        TEST(with_no_option_it_writes_an_adapter_that_lowers_the_loss),
        TEST(a_tuned_model_gives_the_answers_it_was_taught_and_stops),
        TEST(an_adapter_and_its_merged_model_give_the_same_logits),
        TEST(merging_restores_what_quantising_rounded),
        TEST(the_loss_is_the_mean_over_the_answers_tokens),
        TEST(a_step_follows_the_gradient_of_that_mean),
        TEST(accumulating_or_running_short_of_memory_changes_nothing),
        TEST(a_stopped_run_resumes_to_the_same_bits_from_a_small_checkpoint),
        TEST(a_preview_marks_the_answers_and_writes_nothing),
        TEST(mistakes_are_refused_before_training),
        TEST(nnbench_times_a_folder_with_only_a_config),
    };
    return RUN_TESTS(tests);
}
