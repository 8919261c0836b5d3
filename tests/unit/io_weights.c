// Weights by name, networks with their layers, and checkpoints.
#include "io_helpers.h"

#include <signal.h>
#include <sys/resource.h>

static nn_layer *tied_model(nn_context *nn)
{
    nn_layer *model = nn_sequential(nn);
    nn_append(model, nn_embedding_layer(nn, 3, 2, NULL));
    nn_append(model, nn_linear(nn, 2, 3, NULL));
    nn_layer_set_variable(model, "1.weight", nn_layer_variable(model, "0.weight"));
    return model;
}

static const char *write_arrays(nn_context *nn, const char *const *names, const nn_tensor *values)
{
    nn_arrays *arrays = nn_arrays_create(nn);
    for (int i = 0; names[i]; i++)
        nn_arrays_add(arrays, names[i], values[i]);
    nn_arrays_write(arrays, temporary_path("weights.safetensors"));
    return temporary_path("weights.safetensors");
}

#define NAMES(...) ((const char *[]){__VA_ARGS__, NULL})
#define TENSORS(...) ((nn_tensor[]){__VA_ARGS__})

static void a_shared_weight_loads_from_either_name(void **state)
{
    nn_context *nn = *state;
    nn_tensor weight = nn_from_f32(nn, (float[]){1, 2, 3, 4, 5, 6}, NN_SHAPE(3, 2));
    nn_tensor bias = nn_ones(nn, NN_F32, NN_SHAPE(3));
    for (int i = 0; i < 2; i++) {
        nn_layer *model = tied_model(nn);
        nn_tensor stored = nn_cast(weight, i ? NN_BF16 : NN_F64);
        nn_load_weights(
            model,
            write_arrays(nn, NAMES(formatted("%d.weight", i), "1.bias"), TENSORS(stored, bias)),
            NULL);
        assert_values(nn_layer_variable(model, "0.weight"), 0, 1, 2, 3, 4, 5, 6);
        assert_true(
            nn_is_same(nn_layer_variable(model, "0.weight"), nn_layer_variable(model, "1.weight")));
    }
    nn_load_weights(tied_model(nn), write_arrays(nn, NAMES("0.weight"), &weight), NULL);
    assert_error(nn, NN_ERROR_FORMAT, "1 missing: \"1.bias\"");
    nn_load_weights(tied_model(nn),
                    write_arrays(nn, NAMES("0.weight", "1.weight", "1.bias"),
                                 TENSORS(weight, nn_neg(weight), bias)),
                    NULL);
    assert_error(nn, NN_ERROR_FORMAT, "different values", "1.weight");
}

static void a_bad_file_is_reported_in_full_and_changes_nothing(void **state)
{
    nn_context *nn = *state;
    nn_layer *model = nn_sequential(nn);
    nn_append(model, nn_linear(nn, 2, 2, NULL));
    nn_append(model, nn_linear(nn, 2, 1, NULL));
    nn_layer *before = nn_layer_clone(model);
    nn_tensor pair = nn_ones(nn, NN_F32, NN_SHAPE(2));
    const char *path =
        write_arrays(nn, NAMES("0.bias", "1.bias", "extra"), TENSORS(pair, pair, pair));
    nn_load_weights(model, path, NULL);
    assert_error(nn, NN_ERROR_FORMAT, "2 missing: \"0.weight\", \"1.weight\"",
                 "1 unexpected: \"extra\"", "1 mis-shaped: \"1.bias\" is f32 [2], not f32 [1]");
    assert_tensors_close(nn_layer_variable(model, "0.bias"), nn_layer_variable(before, "0.bias"),
                         0);

    nn_load_options options;
    nn_load_options_init(&options, sizeof options);
    options.prefix = "0.";
    options.allow_missing = true;
    nn_load_weights(nn_layer_child(model, 0), path, &options);
    assert_values(nn_layer_variable(model, "0.bias"), 0, 1, 1);
    assert_tensors_close(nn_layer_variable(model, "0.weight"),
                         nn_layer_variable(before, "0.weight"), 0);
}

static void a_saved_network_is_rebuilt_with_what_it_shared(void **state)
{
    nn_context *nn = *state;
    nn_layer *model = nn_sequential(nn);
    nn_layer *twice = nn_linear(nn, 4, 4, NULL);
    nn_append(model, nn_embedding_layer(nn, 5, 4, NULL));
    nn_append(model, nn_transformer_layer(nn, 4, 2, 8, NULL));
    nn_append(model, nn_lstm_layer(nn, 4, 4, NULL));
    nn_append(model, nn_residual_layer(nn, twice, NULL));
    nn_append(model, nn_leaky_relu_layer(nn, 0.3));
    nn_append(model, twice);
    nn_append(model, nn_batch_norm_layer(nn, 3, NULL));
    nn_append(model, nn_linear(nn, 4, 5, NULL));
    nn_layer_set_variable(model, "7.weight", nn_layer_variable(model, "0.weight"));
    nn_lora_attach(model, "1.linear1", 2, 2);
    nn_layer_convert(model, NN_F64);
    nn_set_training(model, false);
    nn_save_layer(model, temporary_path("network.safetensors"));

    nn_layer *loaded = nn_load_layer(nn, temporary_path("network.safetensors"));
    nn_tensor tokens = nn_from_i32(nn, (int32_t[]){4, 0, 2}, NN_SHAPE(1, 3));
    assert_tensors_close(nn_forward(loaded, tokens), nn_forward(model, tokens), 0);
    assert_ptr_equal(nn_layer_find(loaded, "3.main"), nn_layer_find(loaded, "5"));
    assert_true(
        nn_is_same(nn_layer_variable(loaded, "7.weight"), nn_layer_variable(loaded, "0.weight")));
    assert_int_equal(nn_dtype_of(nn_layer_variable(loaded, "5.bias")), NN_F64);

    nn_save_layer(nn_activation(nn, nn_erf), temporary_path("own.safetensors"));
    assert_error(nn, NN_ERROR_UNSUPPORTED, "not built in");
}

static void a_description_cannot_outgrow_its_file_or_this_version(void **state)
{
    nn_arrays *arrays = nn_arrays_create(*state);
    nn_arrays_set_metadata(arrays, "nngrad.format", "1");
    nn_arrays_set_metadata(
        arrays, "nngrad.layers",
        "{\"kind\":\"linear\",\"settings\":{\"inputs\":1000000,\"outputs\":1000000}}");
    assert_null(nn_arrays_layer(arrays));
    assert_error(*state, NN_ERROR_FORMAT, "claims more weights than the file holds");
    // Each level holds the one below it twice.
    const char *doubling = "\"kind\":\"relu\"";
    for (int level = 50; level > 0; level--)
        doubling = formatted("\"kind\":\"sequential\",\"children\":[{\"name\":\"0\",%s},"
                             "{\"name\":\"1\",\"same_as\":%d}]",
                             doubling, level);
    nn_arrays_set_metadata(arrays, "nngrad.layers", formatted("{%s}", doubling));
    assert_null(nn_arrays_layer(arrays));
    assert_error(*state, NN_ERROR_UNSUPPORTED, "more than 10000 layers");
    nn_arrays_set_metadata(arrays, "nngrad.format", "3");
    assert_null(nn_arrays_layer(arrays));
    assert_error(*state, NN_ERROR_UNSUPPORTED, "format 3", "newer");
}

// ---- Checkpoints --------------------------------------------------------------------------------

// Two networks with dropout and an optimizer each, which learn from shuffled batches.
typedef struct session {
    nn_context *nn;
    nn_layer *models[2];
    nn_optimizer *optimizers[2];
    nn_batches *batches;
    nn_checkpoint *checkpoint;
    int64_t steps;
} session;

static void session_begin(session *s, uint64_t seed, int64_t width)
{
    nn_context *nn = s->nn = nn_context_create(NULL);
    nn_seed(nn, seed);
    s->steps = 0;
    s->checkpoint = nn_checkpoint_create(nn);
    s->batches = nn_batches_create(nn, 11, 4, NULL);
    for (int i = 0; i < 2; i++) {
        s->models[i] = nn_sequential(nn);
        nn_append(s->models[i], nn_linear(nn, 1, i ? width : 4, NULL));
        nn_append(s->models[i], nn_batch_norm_layer(nn, i ? width : 4, NULL));
        nn_append(s->models[i], nn_dropout_layer(nn, 0.3));
        s->optimizers[i] = (i ? nn_rmsprop : nn_adamw)(s->models[i], 0.01, NULL);
        nn_schedule_options schedule = {sizeof schedule, NN_DECAY_COSINE, 2, 10, 0};
        nn_set_schedule(s->optimizers[i], &schedule);
        nn_checkpoint_add_layer(s->checkpoint, formatted("model%d", i), s->models[i]);
        nn_checkpoint_add_optimizer(s->checkpoint, formatted("optimizer%d", i), s->optimizers[i]);
    }
    nn_checkpoint_add_batches(s->checkpoint, "batches", s->batches);
    nn_checkpoint_add_data(s->checkpoint, "steps", &s->steps, NN_I64, NN_SCALAR_SHAPE);
}

static void session_run(session *s, int64_t until)
{
    static const float data[11] = {3, 1, 4, 1, 5, 9, 2, 6, 5, 3, 8};
    while (s->steps < until && !nn_failed(s->nn)) {
        const int64_t *rows;
        int64_t count = nn_batches_next(s->batches, &rows);
        nn_scope scope = nn_scope_begin(s->nn);
        nn_tensor x = nn_from_rows(s->nn, data, NN_F32, NN_SHAPE(11, 1), rows, count);
        for (int i = 0; i < 2 && count; i++)
            nn_minimize(s->optimizers[i], nn_mean(nn_square(nn_sub(nn_forward(s->models[i], x), x)),
                                                  NN_ALL_AXES, false));
        nn_scope_end(scope);
        s->steps++;
    }
}

static void session_end(session *s, const char *name)
{
    nn_checkpoint_save(s->checkpoint, temporary_path(name));
    assert_ok(s->nn);
    nn_context_destroy(s->nn);
}

static void a_resumed_loop_ends_with_the_same_bits(void **state)
{
    (void)state;
    session s;
    session_begin(&s, 1, 3);
    session_run(&s, 10);
    session_end(&s, "straight");
    for (int64_t stop = 0; stop < 6; stop++) {
        session_begin(&s, 1, 3);
        session_run(&s, stop);
        session_end(&s, "stopped");
        session_begin(&s, 2, 3);
        nn_checkpoint_load(s.checkpoint, temporary_path("stopped"));
        assert_int_equal(s.steps, stop);
        session_run(&s, 10);
        session_end(&s, "resumed");
        assert_same_files("straight", "resumed");
    }
}

static void a_checkpoint_that_does_not_fit_changes_nothing(void **state)
{
    (void)state;
    session s;
    session_begin(&s, 1, 5);
    session_run(&s, 2);
    session_end(&s, "wider");
    session_begin(&s, 2, 3);
    nn_checkpoint_save(s.checkpoint, temporary_path("before"));
    nn_checkpoint_load(s.checkpoint, temporary_path("wider"));
    assert_error(s.nn, NN_ERROR_FORMAT, "mis-shaped", "model1.0.weight");
    session_end(&s, "after");
    assert_same_files("before", "after");
}

// A limit on the size of files makes writes fail part of the way, as a full disk does.
static void a_full_disk_leaves_the_earlier_checkpoint_whole(void **state)
{
    (void)state;
    assert_succeeded(run_command("mkdir disk"));
    session s;
    session_begin(&s, 1, 300);
    nn_checkpoint_save(s.checkpoint, temporary_path("disk/run"));
    assert_succeeded(run_command("cp disk/run earlier"));
    session_run(&s, 2);
    struct rlimit usual;
    getrlimit(RLIMIT_FSIZE, &usual);
    signal(SIGXFSZ, SIG_IGN);
    for (rlim_t room = 0; room < 10000; room += 3000) {
        setrlimit(RLIMIT_FSIZE, &(struct rlimit){room, usual.rlim_max});
        nn_checkpoint_save(s.checkpoint, temporary_path("disk/run"));
        setrlimit(RLIMIT_FSIZE, &usual);
        assert_error(s.nn, NN_ERROR_FILE, "disk/run", "cannot write");
        assert_same_files("disk/run", "earlier");
        assert_string_equal(run_command("ls -A disk").out, "run\n");
    }
    nn_context_destroy(s.nn);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        CONTEXT_TEST(a_shared_weight_loads_from_either_name),
        CONTEXT_TEST(a_bad_file_is_reported_in_full_and_changes_nothing),
        CONTEXT_TEST(a_saved_network_is_rebuilt_with_what_it_shared),
        CONTEXT_TEST(a_description_cannot_outgrow_its_file_or_this_version),
        cmocka_unit_test(a_resumed_loop_ends_with_the_same_bits),
        cmocka_unit_test(a_checkpoint_that_does_not_fit_changes_nothing),
        cmocka_unit_test(a_full_disk_leaves_the_earlier_checkpoint_whole),
    };
    return RUN_TESTS(tests);
}
