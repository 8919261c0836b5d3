// Reading Hugging Face's folders: the cache, settings, weights, heads and preprocessing.
#include "unit/io_pretrained.h"

static const char *edited(const char *family, const char *file, const char *old, const char *text)
{
    const char *folder = write_tiny_model(family, family, NULL);
    replace_in_file(folder, file, old, text);
    return folder;
}

// ---- Finding ------------------------------------------------------------------------------------

static void a_name_is_found_in_the_cache_through_each_variable(void **state)
{
    nn_context *nn = *state;
    static const char *const places[][2] = {
        {"HOME", "home"},
        {"XDG_CACHE_HOME", "home/.cache"},
        {"HF_HOME", "home/.cache/huggingface"},
        {"HUGGINGFACE_HUB_CACHE", "home/.cache/huggingface/hub"},
        {"HF_HUB_CACHE", "home/.cache/huggingface/hub"}};
#define REPOSITORY "home/.cache/huggingface/hub/models--some-org--tiny.1"
    nn_tensor want = sample_logits(load(nn, write_tiny_model(REPOSITORY "/blobs", "llama", NULL)));
    write_text(REPOSITORY "/refs/main", "abc123");
    assert_succeeded(run_command("cd " REPOSITORY " && mkdir -p snapshots/abc123 snapshots/0ld && "
                                 "cd snapshots/abc123 && ln -s ../../blobs/* ."));
    for (int i = 0; i < 5; i++)
        unsetenv(places[i][0]);
    for (int i = 0; i < 5; i++) { // each wins over those before it
        setenv(places[i][0], temporary_path(places[i][1]), 1);
        nn_pretrained *model = load(nn, "some-org/tiny.1");
        assert_contains(info_of(model).folder, "snapshots/abc123");
        assert_tensors_close(sample_logits(model), want, 0);
        if (i < 4)
            setenv(places[i][0], temporary_path("elsewhere"), 1);
    }
    assert_null(nn_pretrained_load(nn, "some-org/other", NULL));
    assert_error(nn, NN_ERROR_FILE, "huggingface/hub", "run: hf download some-org/other");
    assert_succeeded(run_command("rm " REPOSITORY "/snapshots/abc123/model.safetensors"));
    assert_null(nn_pretrained_load(nn, "some-org/tiny.1", NULL));
    assert_error(nn, NN_ERROR_FILE, "lacks its model.safetensors", "hf download some-org/tiny.1");

    assert_true(nn_pretrained_recognize("some-org/other"));
    assert_true(nn_pretrained_recognize(temporary_path(REPOSITORY "/blobs")));
    assert_false(nn_pretrained_recognize(temporary_path("home")));
    assert_false(nn_pretrained_recognize("mlp"));
    assert_false(nn_pretrained_recognize("./absent.onnx"));
}

static void a_folder_that_is_not_whole_says_what_it_lacks(void **state)
{
    nn_context *nn = *state;
    const char *folder = write_tiny_model("partial", "llama", NULL);
    nn_pretrained_load(nn, formatted("%s/config.json", folder), NULL);
    assert_error(nn, NN_ERROR_FILE, "is not a folder");
    assert_succeeded(run_command("truncate -s -100 partial/model.safetensors"));
    nn_pretrained_load(nn, folder, NULL);
    assert_error(nn, NN_ERROR_FORMAT, "model.safetensors: is cut short");
    assert_succeeded(run_command("mv partial/model.safetensors partial/pytorch_model.bin"));
    nn_pretrained_load(nn, folder, NULL);
    assert_error(nn, NN_ERROR_UNSUPPORTED, "only pickled weights, pytorch_model.bin");

    nn_pretrained_options options = load_options();
    options.random_weights = true;
    nn_tensor logits = sample_logits(nn_pretrained_load(nn, folder, &options));
    assert_true(nn_item(nn_variance(logits, NN_ALL_AXES, 0, false)) > 0);

    write_text("partial/config.json", "{\"model_type\": ");
    nn_pretrained_load(nn, folder, NULL);
    assert_error(nn, NN_ERROR_FORMAT, "config.json", "not valid JSON");
    assert_succeeded(run_command("rm partial/config.json"));
    nn_pretrained_load(nn, folder, NULL);
    assert_error(nn, NN_ERROR_FILE, "has no config.json");
}

// ---- Settings -----------------------------------------------------------------------------------

static void settings_that_would_change_the_result_are_refused_by_name(void **state)
{
    static const char *const cases[][4] = {
        {"llama", "\"llama\"", "\"mamba\"", "\"model_type\" is \"mamba\""},
        {"llama", "\"llama3\"", "\"yarn\"", "is \"yarn\""},
        {"llama", "\"factor\"", "\"mscale\": 2, \"factor\"", "\"mscale\" is 2"},
        {"llama", "{", "{\"hidden_act\": \"xielu\",", "\"hidden_act\" is \"xielu\""},
        {"llama", "{", "{\"rope_interleaved\": true,", "\"rope_interleaved\""},
        {"llama", "{", "{\"partial_rotary_factor\": 0.5,", "\"partial_rotary_factor\" is 0.5"},
        {"llama", "{", "{\"quantization_config\": {\"bits\": 4},", "\"quantization_config\""},
        {"llama", "{", "{\"auto_map\": {\"AutoModel\": \"x.Y\"},", "\"auto_map\""},
        {"qwen3", "{", "{\"layer_types\": [\"full_attention\", \"conv\"],", "\"layer_types\""},
        {"gemma3_text", "{", "{\"use_bidirectional_attention\": true,", "bidirectional"},
        {"gpt2", "{", "{\"add_cross_attention\": true,", "\"add_cross_attention\""},
        {"bert", "{", "{\"position_embedding_type\": \"relative_key\",", "\"relative_key\""},
        {"roberta", "{", "{\"is_decoder\": true,", "\"is_decoder\""},
        {"resnet", "\"basic\"", "\"preactivation\"", "\"layer_type\""},
        {"timm_resnet", "resnet18", "resnet18d", "\"architecture\" is \"resnet18d\""},
        {"timm_resnet", "\"bicubic\"", "\"lanczos\"", "\"interpolation\" is \"lanczos\""},
        {"timm_vit", "\"depth\"", "\"class_token\": false, \"depth\"", "\"class_token\" is false"},
        {"timm_vit", "{", "{\"global_pool\": \"avg\",", "\"global_pool\" is \"avg\""},
    };
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        const char *folder = edited(cases[i][0], "config.json", cases[i][1], cases[i][2]);
        assert_null(nn_pretrained_load(*state, folder, NULL));
        assert_error(*state, NN_ERROR_UNSUPPORTED, "config.json", cases[i][3]);
    }
}

static void malformed_settings_are_named(void **state)
{
    static const char *const cases[][3] = {
        {"\"num_attention_heads\": 4", "\"num_attention_heads\": 0", "is 0, but must be a whole"},
        {"\"hidden_size\": 16", "\"hidden_size\": \"16\"", "\"hidden_size\" is \"16\""},
        {"\"num_key_value_heads\": 2", "\"num_key_value_heads\": 3", "does not divide 4"},
        {"\"intermediate_size\": 32", "\"intermediate_size\": 8", "make it [8, 16]"},
        {"\"num_hidden_layers\": 2", "\"num_hidden_layers\": 9000000", "layers.2.self_attn.q_proj"},
    };
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        nn_pretrained_load(*state, edited("llama", "config.json", cases[i][0], cases[i][1]), NULL);
        assert_error(*state, NN_ERROR_FORMAT, cases[i][2]);
    }
}

static void both_spellings_of_the_rotary_settings_agree(void **state)
{
    nn_tensor want = sample_logits(load_tiny(*state, "llama"));
    const char *folder =
        edited("llama", "config.json", "\"rope_theta\": 100.0, \"rope_scaling\": {",
               "\"rope_parameters\": {\"rope_theta\": 100.0, ");
    replace_in_file(folder, "config.json", "{", "\xEF\xBB\xBF{\r\n\"use_cache\": false, ");
    assert_tensors_close(sample_logits(load(*state, folder)), want, 0);
}

static void end_tokens_come_from_the_generation_config_first(void **state)
{
    const char *folder = write_tiny_model("ends", "qwen2", NULL);
    nn_pretrained_info info = info_of(load(*state, folder));
    assert_int_equal(info.end_token_count, 1);
    assert_int_equal(info.end_tokens[0], TINY_END);
    assert_int_equal(info.padding_token, TINY_PADDING);
    write_text("ends/generation_config.json", "{\"eos_token_id\": [7, 9.0]}");
    info = info_of(load(*state, folder));
    assert_int_equal(info.end_token_count, 2);
    assert_int_equal(info.end_tokens[1], 9);
}

// ---- Weights and heads --------------------------------------------------------------------------

static void missing_and_unexpected_weights_are_named(void **state)
{
    nn_context *nn = *state;
    tiny_options options = {.without = "vit.encoder.layer.1.output.dense.bias"};
    assert_null(nn_pretrained_load(nn, write_tiny_model("vit", "vit", &options), NULL));
    assert_error(nn, NN_ERROR_FORMAT, options.without, "is missing");
    options = (tiny_options){.without = "pre_classifier.weight"};
    nn_pretrained_load(nn, write_tiny_model("distilbert", "distilbert", &options), NULL);
    assert_error(nn, NN_ERROR_FORMAT, options.without, "is missing");
    options = (tiny_options){.extra = "model.layers.0.self_attn.q_proj.bias"};
    assert_null(nn_pretrained_load(nn, write_tiny_model("llama", "llama", &options), NULL));
    assert_error(nn, NN_ERROR_FORMAT, "1 unexpected weight", options.extra);
}

static void a_head_is_kept_for_its_own_classes_and_else_is_new(void **state)
{
    nn_context *nn = *state;
    nn_pretrained *model = load_tiny(nn, "bert");
    assert_string_equal(info_of(model).class_names[2], "c");
    nn_tensor kept = sample_logits(model);
    nn_pretrained_set_classes(model, (const char *[]){"a", "b", "c"}, 3);
    assert_tensors_close(sample_logits(model), kept, 0);
    nn_pretrained_set_classes(model, (const char *[]){"c", "b", "a"}, 3);
    assert_true(largest_difference(sample_logits(model), kept) > 0.1);
    nn_pretrained_set_classes(model, info_of(model).class_names + 1, 2);
    assert_string_equal(info_of(model).class_names[1], "a");
    assert_shape(sample_logits(model), 2, 2);
}

static void another_task_s_head_is_dropped(void **state)
{
    nn_context *nn = *state;
    tiny_options pretraining = {.headless = true, .extra = "cls.predictions.bias"};
    const char *folders[] = {write_tiny_model("masked", "bert", &pretraining),
                             edited("bert", "config.json", "{",
                                    "{\"architectures\": [\"BertForTokenClassification\"],")};
    for (int i = 0; i < 2; i++) {
        nn_pretrained *model = load(nn, folders[i]);
        assert_int_equal(info_of(model).class_count, 0);
        sample_logits(model);
        assert_error(nn, NN_ERROR_STATE, "no head");
        nn_pretrained_set_classes(model, (const char *[]){"no", "yes"}, 2);
        assert_shape(sample_logits(model), 2, 2);
    }
}

// ---- Pictures -----------------------------------------------------------------------------------

// A BMP of 40 by 20, whose middle 18 columns are (255, 51, 0), between blue ones.
static const char *write_picture(void)
{
    enum { HEADER = 54, WIDTH = 40, HEIGHT = 20 };
    uint8_t file[HEADER + 3 * WIDTH * HEIGHT] = {
        'B', 'M', [10] = HEADER, [14] = 40, [18] = WIDTH, [22] = HEIGHT, [26] = 1, [28] = 24};
    for (size_t i = 0; i < (size_t)WIDTH * HEIGHT; i++) {
        bool is_inside = i % WIDTH >= 11 && i % WIDTH < 29;
        memcpy(file + HEADER + 3 * i, is_inside ? (uint8_t[]){0, 51, 255} : (uint8_t[]){255, 0, 0},
               3);
    }
    return write_file("picture.bmp", file, sizeof file);
}

static nn_tensor corner(nn_context *nn, const char *folder)
{
    nn_tensor picture = nn_pretrained_read_picture(load(nn, folder), write_picture());
    skip_without_library(nn);
    assert_shape(picture, 1, 3, TINY_PICTURE_SIDE, TINY_PICTURE_SIDE);
    return nn_select(nn_flatten(picture, 2, 3), 2, 0);
}

static void pictures_are_prepared_as_the_folder_says(void **state)
{
    nn_context *nn = *state;
    const char *file = "preprocessor_config.json";
    assert_values(corner(nn, write_tiny_model("vit", "vit", NULL)), 1e-6, -1, -1, 1); // stretched
    assert_values(corner(nn, edited("vit", file, "{", "{\"do_normalize\": false,")), 1e-6, 0, 0, 1);
    assert_values(corner(nn, write_tiny_model("resnet", "resnet", NULL)), 1e-6, 3, -1.2, -1.2);
    assert_values(corner(nn, write_tiny_model("timm", "timm_resnet", NULL)), 1e-6, 3, -1.2, -1.2);
    nn_pretrained_load(nn, edited("vit", file, "{", "{\"resample\": 1,"), NULL);
    assert_error(nn, NN_ERROR_UNSUPPORTED, file, "\"resample\" is 1");
    nn_pretrained_load(nn, edited("vit", file, "16", "32"), NULL);
    assert_error(nn, NN_ERROR_FORMAT, file, "\"size\" is 32 by 32");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        CONTEXT_TEST(a_folder_that_is_not_whole_says_what_it_lacks),
        CONTEXT_TEST(settings_that_would_change_the_result_are_refused_by_name),
        CONTEXT_TEST(malformed_settings_are_named),
        CONTEXT_TEST(both_spellings_of_the_rotary_settings_agree),
        CONTEXT_TEST(end_tokens_come_from_the_generation_config_first),
        CONTEXT_TEST(missing_and_unexpected_weights_are_named),
        CONTEXT_TEST(a_head_is_kept_for_its_own_classes_and_else_is_new),
        CONTEXT_TEST(another_task_s_head_is_dropped),
        CONTEXT_TEST(pictures_are_prepared_as_the_folder_says),
        CONTEXT_TEST(a_name_is_found_in_the_cache_through_each_variable),
    };
    return RUN_TESTS(tests);
}
