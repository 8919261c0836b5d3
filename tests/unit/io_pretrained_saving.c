// Saving pretrained models: PEFT's adapters, whole folders and GGUF.
#include "unit/io_pretrained.h"

#include <signal.h>
#include <sys/resource.h>

static nn_pretrained *trained(nn_pretrained *model)
{
    nn_layer *network = nn_pretrained_network(model);
    nn_optimizer *optimizer = nn_adam(network, 0.02, NULL);
    nn_set_training(network, true);
    for (int step = 0; step < 2; step++) {
        nn_scope scope = nn_scope_begin(nn_layer_context(network));
        nn_tensor error = nn_sub_scalar(nn_forward(network, sample_inputs(model)), 1);
        nn_minimize(optimizer, nn_mean(nn_square(error), NN_ALL_AXES, false));
        nn_scope_end(scope);
    }
    nn_set_training(network, false);
    return model;
}

static nn_pretrained *adapted(nn_pretrained *model)
{
    if (info_of(model).kind != NN_PRETRAINED_DECODER)
        nn_pretrained_set_classes(model, (const char *[]){"n\"o", "sí"}, 2);
    nn_pretrained_add_lora(model, NULL, 2, 6);
    return trained(model);
}

static const char *saved(nn_pretrained *model, const char *name, bool merge, int64_t shard_bytes)
{
    nn_pretrained_save_options options;
    nn_pretrained_save_options_init(&options, sizeof options);
    options.merge = merge;
    options.shard_bytes = shard_bytes ? shard_bytes : options.shard_bytes;
    nn_pretrained_save(model, temporary_path(name), &options);
    return temporary_path(name);
}

static const char *text_of(const char *file)
{
    return read_file(temporary_path(file), NULL);
}

static const char *listing(const char *folder)
{
    return output_of(run_command("LC_ALL=C ls -A %s | xargs", folder));
}

static void every_family_comes_back_from_an_adapter_and_merged(void **state)
{
    nn_context *nn = *state;
    static const char *const families[] = {"llama",      "gemma3_text", "gpt2", "bert",
                                           "distilbert", "roberta",     "vit",  "resnet",
                                           "timm_vit",   "timm_resnet"};
    for (size_t i = 0; i < sizeof families / sizeof *families; i++) {
        const char *base =
            write_tiny_model(families[i], families[i], &(tiny_options){.headless = true});
        nn_pretrained *model = adapted(load(nn, base));
        nn_tensor want = sample_logits(model);
        nn_pretrained_options options = load_options();
        options.adapter = saved(model, "adapter", false, 0);
        nn_pretrained *copies[] = {nn_pretrained_load(nn, base, &options),
                                   load(nn, options.adapter),
                                   load(nn, saved(model, "merged", true, 0))};
        for (int j = 0; j < 3; j++) {
            assert_tensors_close(sample_logits(copies[j]), want, 2e-5);
            if (info_of(model).kind != NN_PRETRAINED_DECODER)
                assert_string_equal(info_of(copies[j]).class_names[1], "sí");
        }
        assert_int_equal(nn_layer_parameter_count(nn_pretrained_network(copies[0]), true),
                         nn_layer_parameter_count(nn_pretrained_network(model), true));
        assert_tensors_close(sample_logits(model), want, 0);
    }
}

static void an_adapter_has_peft_s_names_and_shapes(void **state)
{
    nn_context *nn = *state;
    saved(adapted(load_tiny(nn, "gpt2")), "peft", false, 0);
    assert_string_equal(listing("peft"), "adapter_config.json adapter_model.safetensors "
                                         "tokenizer.json tokenizer_config.json\n");
    const char *config = output_of(run_command("tr -d ' \\n' < peft/adapter_config.json"));
    assert_contains(config, "\"peft_type\":\"LORA\",\"task_type\":\"CAUSAL_LM\"");
    assert_contains(config, "\"r\":2,\"lora_alpha\":6,");
    assert_contains(config, "\"fan_in_fan_out\":true,\"target_modules\":[\"c_attn\",\"c_proj\","
                            "\"c_fc\"],\"modules_to_save\":null");
    nn_arrays *arrays = nn_arrays_read(nn, temporary_path("peft/adapter_model.safetensors"));
    assert_int_equal(nn_arrays_count(arrays), 16);
#define MODULE "base_model.model.transformer.h.1.attn.c_attn"
    assert_shape(nn_arrays_tensor(arrays, MODULE ".lora_A.weight"), 2, 16);
    assert_shape(nn_arrays_tensor(arrays, MODULE ".lora_B.weight"), 48, 2);

    saved(adapted(load(nn, write_tiny_model("bert", "bert", &(tiny_options){.headless = true}))),
          "peft", false, 0);
    assert_contains(output_of(run_command("tr -d ' \\n' < peft/adapter_config.json")),
                    "\"modules_to_save\":[\"bert.pooler.dense\",\"classifier\"]");
}

static void an_adapter_that_is_not_plain_lora_or_does_not_fit_is_refused(void **state)
{
    nn_context *nn = *state;
    static const char *const cases[][3] = {
        {"\"LORA\"", "\"IA3\"", "\"peft_type\" is \"IA3\""},
        {"{", "{\"use_dora\": true,", "\"use_dora\""},
        {"{", "{\"alpha_pattern\": {\"q_proj\": 1},", "\"alpha_pattern\""},
        {"{", "{\"init_lora_weights\": \"pissa\",", "\"pissa\""}};
    nn_pretrained *model = adapted(load_tiny(nn, "llama"));
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        const char *folder = saved(model, "odd", false, 0);
        replace_in_file(folder, "adapter_config.json", cases[i][0], cases[i][1]);
        assert_null(nn_pretrained_load(nn, folder, NULL));
        assert_error(nn, NN_ERROR_UNSUPPORTED, "adapter_config.json", cases[i][2]);
    }
    nn_pretrained_options options = load_options();
    options.adapter = saved(model, "odd", false, 0);
    nn_pretrained_load(nn, write_tiny_model("gpt2", "gpt2", NULL), &options);
    assert_error(nn, NN_ERROR_FORMAT, "28 unexpected weights");
    assert_succeeded(run_command("rm -r llama"));
    nn_pretrained_load(nn, options.adapter, NULL);
    assert_error(nn, NN_ERROR_FILE, "\"base_model_name_or_path\"", "is not here");
}

static void a_whole_folder_has_the_arrays_of_the_original(void **state)
{
    nn_context *nn = *state;
    static const char *const families[] = {"llama", "gpt2", "vit"}; // tied, transposed, renamed
    for (int i = 0; i < 3; i++) {
        const char *base =
            write_tiny_model(families[i], families[i], &(tiny_options){.bf16 = true});
        const char *copy = saved(load(nn, base), "copy", false, 3000);
        nn_arrays *ours = nn_arrays_read(nn, formatted("%s/model.safetensors.index.json", copy));
        nn_arrays *theirs = nn_arrays_read(nn, formatted("%s/model.safetensors", base));
        assert_int_equal(nn_arrays_count(ours), nn_arrays_count(theirs) - (i == 1 ? 2 : 0));
        for (int32_t j = 0; j < nn_arrays_count(ours); j++) {
            const char *name = nn_arrays_name(ours, j);
            const char *original = name + (i == 1 ? strlen("transformer.") : 0);
            assert_tensors_close(nn_arrays_tensor(ours, name), nn_arrays_tensor(theirs, original),
                                 0);
        }
        assert_contains(text_of("copy/config.json"), "\"dtype\": \"bfloat16\"");
        assert_tensors_close(sample_logits(load(nn, copy)), sample_logits(load(nn, base)), 0);
    }
    assert_string_equal(text_of("copy/preprocessor_config.json"),
                        text_of("vit/preprocessor_config.json"));
}

static void quantize(void *count, const char *path, nn_layer *linear)
{
    assert_contains(path, "transformer.h.");
    nn_quantize(linear, "weight", 4);
    ++*(int *)count;
}

static void a_quantised_model_is_merged_into_its_original_weights(void **state)
{
    nn_context *nn = *state;
    const char *base = write_tiny_model("gpt2", "gpt2", NULL);
    int count = 0;
    nn_pretrained_options options = load_options();
    options.on_linear = quantize;
    options.user = &count;
    nn_pretrained *model = adapted(nn_pretrained_load(nn, base, &options));
    assert_int_equal(count, 8);
    nn_tensor want = sample_logits(load(nn, saved(model, "of-quantised", false, 0)));
    assert_true(largest_difference(sample_logits(model), want) > 1e-2);
    assert_tensors_close(sample_logits(load(nn, saved(model, "whole", true, 0))), want, 2e-5);
}

// ---- Folders that are there already -------------------------------------------------------------

static void an_earlier_result_is_replaced_and_other_files_stay(void **state)
{
    nn_context *nn = *state;
    nn_pretrained *model = load_tiny(nn, "llama");
    saved(model, "again/", false, 3000);
    write_text("again/notes.txt", "mine");
    saved(trained(model), "again", false, 0);
    assert_string_equal(listing("again"), "config.json model.safetensors notes.txt tokenizer.json "
                                          "tokenizer_config.json\n");
    const char *sharded = saved(trained(model), "again", false, 3000);
    assert_tensors_close(sample_logits(load(nn, sharded)), sample_logits(model), 0);
}

static void what_would_be_lost_is_not_replaced(void **state)
{
    nn_context *nn = *state;
    nn_pretrained *model = adapted(load_tiny(nn, "qwen3"));
    nn_pretrained_check_save(model, temporary_path("qwen3"), NULL);
    assert_error(nn, NN_ERROR_FILE, "the folder of the base model");
    nn_pretrained_check_save(model, write_tiny_model("other", "gpt2", NULL), NULL);
    assert_error(nn, NN_ERROR_FILE, "holds a whole model");
    saved(model, "first", false, 0);
    saved(model, "first", true, 0);
    assert_error(nn, NN_ERROR_FILE, "holds an adapter");
    write_text("project/config.json", "{}");
    saved(model, "project", true, 0);
    assert_error(nn, NN_ERROR_FILE, "config.json");
    saved(model, "project/config.json", true, 0);
    assert_error(nn, NN_ERROR_FILE, "is a file");
    nn_pretrained_check_save(model, temporary_path("absent/result"), NULL);
    assert_error(nn, NN_ERROR_FILE, "absent/result");
    assert_int_equal(nn_pretrained_check_save(model, temporary_path("project/new"), NULL), NN_OK);
    assert_string_equal(listing("project"), "config.json\n");
}

static void a_failed_write_changes_nothing(void **state)
{
    nn_context *nn = *state;
    nn_pretrained *model = load_tiny(nn, "llama");
    write_text("full/keep", "");
    saved(model, "full/old", false, 3000);
    const char *before = output_of(run_command("find full | sort; cat full/old/* | cksum"));
    trained(model);
    struct rlimit limit;
    getrlimit(RLIMIT_FSIZE, &limit);
    signal(SIGXFSZ, SIG_IGN);
    for (int i = 0; i < 2; i++) { // the tokenizer's files fit, but not the weights
        setrlimit(RLIMIT_FSIZE, &(struct rlimit){10000, limit.rlim_max});
        const char *path = saved(model, i ? "full/old" : "full/new", false, 0);
        setrlimit(RLIMIT_FSIZE, &limit);
        assert_error(nn, NN_ERROR_FILE, path);
    }
    assert_string_equal(output_of(run_command("find full | sort; cat full/old/* | cksum")), before);
}

// ---- GGUF ---------------------------------------------------------------------------------------

static uint64_t take(const char **at, size_t bytes)
{
    uint64_t value = 0;
    memcpy(&value, *at, bytes);
    *at += bytes;
    return value;
}

static const char *take_text(const char **at)
{
    int length = (int)take(at, 8);
    *at += length;
    return formatted("%.*s", length, *at - length);
}

// Gives a matrix of the file, and its metadata as text.
static nn_tensor gguf_matrix(nn_context *nn, const char *path, const char *name, const char **about)
{
    const char *file = read_file(path, NULL);
    assert_memory_equal(file, "GGUF\3\0\0\0", 8);
    const char *at = file + 8;
    uint64_t tensors = take(&at, 8);
    *about = "";
    for (uint64_t entries = take(&at, 8); entries > 0; entries--) {
        const char *key = take_text(&at);
        bool is_text = take(&at, 4) == 8;
        *about = formatted("%s%s=%s ", *about, key,
                           is_text ? take_text(&at) : formatted("%x", (unsigned)take(&at, 4)));
    }
    uint64_t found[3] = {0};
    for (; tensors > 0; tensors--) {
        bool matches = strcmp(take_text(&at), name) == 0;
        assert_int_equal(take(&at, 4), 2);
        uint64_t columns = take(&at, 8);
        uint64_t rows = take(&at, 8);
        assert_int_equal(take(&at, 4), 0);
        uint64_t offset = take(&at, 8);
        if (matches)
            memcpy(found, (uint64_t[]){rows, columns, offset}, sizeof found);
    }
    const char *data = file + (at - file + 31) / 32 * 32 + found[2];
    return nn_from_data(nn, data, NN_F32, NN_SHAPE((int64_t)found[0], (int64_t)found[1]));
}

static void gguf_interleaves_the_rotated_rows_only_for_llama(void **state)
{
    nn_context *nn = *state;
    static const int32_t order[] = {0, 4, 1, 5, 2, 6, 3, 7, 8, 12, 9, 13, 10, 14, 11, 15};
    for (int is_llama = 0; is_llama < 2; is_llama++) {
        nn_pretrained *model = adapted(load_tiny(nn, is_llama ? "mistral" : "qwen2"));
        nn_layer *layer = nn_layer_find(nn_pretrained_network(model), "model.layers.1.self_attn");
        const char *path = saved(model, "adapter.gguf", false, 0);
        const char *about;
        nn_tensor up = nn_layer_variable(layer, "k_proj.weight_lora.B");
        assert_tensors_close(gguf_matrix(nn, path, "blk.1.attn_k.weight.lora_b", &about),
                             is_llama ? nn_take(up, 0, nn_from_i32(nn, order, NN_SHAPE(16))) : up,
                             0);
        assert_tensors_close(gguf_matrix(nn, path, "blk.1.attn_v.weight.lora_b", &about),
                             nn_layer_variable(layer, "v_proj.weight_lora.B"), 0);
        assert_tensors_close(gguf_matrix(nn, path, "blk.1.attn_output.weight.lora_a", &about),
                             nn_layer_variable(layer, "o_proj.weight_lora.A"), 0);
        assert_string_equal(about, formatted("general.architecture=%s general.type=adapter "
                                             "adapter.type=lora adapter.lora.alpha=40c00000 ",
                                             is_llama ? "llama" : "qwen2"));
    }
}

static void a_format_that_would_drop_what_was_trained_is_refused(void **state)
{
    nn_context *nn = *state;
    nn_pretrained *model = adapted(load_tiny(nn, "mistral"));
    saved(model, "merged.gguf", true, 0);
    assert_error(nn, NN_ERROR_UNSUPPORTED, "only for an adapter");
    nn_freeze(nn_pretrained_network(model), "model.norm", false);
    saved(trained(model), "more.gguf", false, 0);
    assert_error(nn, NN_ERROR_UNSUPPORTED, "\"model.norm.weight\" is trained too");
    assert_tensors_close(sample_logits(load(nn, saved(model, "more", false, 0))),
                         sample_logits(model), 0);
    nn_pretrained_add_lora(model, "model.embed_tokens", 2, 6);
    saved(model, "more", false, 0);
    assert_error(nn, NN_ERROR_UNSUPPORTED, "\"model.embed_tokens.weight\" has an adapter");
    saved(adapted(load_tiny(nn, "bert")), "bert.gguf", false, 0);
    assert_error(nn, NN_ERROR_UNSUPPORTED, "a bert is none");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        CONTEXT_TEST(every_family_comes_back_from_an_adapter_and_merged),
        CONTEXT_TEST(an_adapter_has_peft_s_names_and_shapes),
        CONTEXT_TEST(an_adapter_that_is_not_plain_lora_or_does_not_fit_is_refused),
        CONTEXT_TEST(a_whole_folder_has_the_arrays_of_the_original),
        CONTEXT_TEST(a_quantised_model_is_merged_into_its_original_weights),
        CONTEXT_TEST(an_earlier_result_is_replaced_and_other_files_stay),
        CONTEXT_TEST(what_would_be_lost_is_not_replaced),
        CONTEXT_TEST(a_failed_write_changes_nothing),
        CONTEXT_TEST(gguf_interleaves_the_rotated_rows_only_for_llama),
        CONTEXT_TEST(a_format_that_would_drop_what_was_trained_is_refused),
    };
    return RUN_TESTS(tests);
}
