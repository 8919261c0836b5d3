// Timing a training step of the language model in a Hugging Face folder, on made-up tokens.
#include "bench.h"

#ifdef HAVE_IO
#include <nngrad/io.h>

#include <dirent.h>
#include <string.h>

enum { USUAL_LENGTH = 512 };

typedef struct trainer {
    nn_context *nn;
    nn_model *model;
    nn_optimizer *optimizer;
    nn_compiled *step;
    nn_tensor batch[2]; // ids and targets
} trainer;

bool is_model_folder(const char *name)
{
    return nn_pretrained_recognize(name);
}

static bool lacks_weights(const char *name)
{
    DIR *folder = opendir(name);
    if (!folder) // it is a name in the cache
        return false;
    bool found = false;
    for (const struct dirent *entry; !found && (entry = readdir(folder));)
        found = strstr(entry->d_name, ".safetensors");
    closedir(folder);
    return !found;
}

static void train(void *user, const nn_tensor *inputs, nn_tensor *outputs)
{
    const trainer *self = user;
    nn_tensor sum = nn_model_token_loss(self->model, inputs, 1, inputs[1]);
    outputs[0] = nn_div_scalar(sum, (double)nn_element_count(inputs[1]));
    nn_minimize(self->optimizer, outputs[0]);
}

static void take_step(void *user)
{
    trainer *self = user;
    nn_scope scope = nn_scope_begin(self->nn);
    nn_tensor loss;
    nn_call(self->step, self->batch, &loss);
    nn_scope_end(scope);
}

static void prepare(trainer *self, const bench_settings *settings, const char *name)
{
    nn_open_options options;
    nn_open_options_init(&options, sizeof options);
    options.lora_rank = (int32_t)settings->lora_rank;
    options.bits = settings->bits;
    options.random_weights = lacks_weights(name);
    options.choose_precision = !settings->precision_given;
    self->model = nn_model_open_for_tuning(self->nn, name, &options);
    nn_pretrained_info info;
    if (nn_pretrained_describe(nn_model_pretrained(self->model), &info, sizeof info) != NN_OK)
        return;
    if (info.kind != NN_PRETRAINED_DECODER)
        nn_fail(self->nn, NN_ERROR_UNSUPPORTED, "of all folders, only a language model's is timed");
    const workload_sizes *asked = &settings->sizes;
    int64_t usual = info.max_length < USUAL_LENGTH ? info.max_length : USUAL_LENGTH;
    nn_shape shape =
        NN_SHAPE(asked->batch ? asked->batch : 1, asked->length ? asked->length : usual);
    nn_scope scope = nn_scope_begin(self->nn);
    for (int i = 0; i < COUNT_OF(self->batch); i++)
        self->batch[i] = nn_keep(nn_random_integers(self->nn, NN_I32, shape, 0, info.vocabulary));
    nn_scope_end(scope);
    nn_set_training(nn_model_network(self->model), true);
    self->optimizer = nn_adamw(nn_model_network(self->model), 1e-4, NULL);
    self->step = nn_compile(self->nn, train, self, COUNT_OF(self->batch), 1);
    nn_synchronize(self->nn);
}

int bench_language_model(const bench_settings *settings, const char *name)
{
    double start = now_ms();
    trainer self = {.nn = open_context(settings, NULL)};
    prepare(&self, settings, name);
    if (nn_failed(self.nn))
        return close_context(self.nn, name);
    double setup_ms = now_ms() - start;
    const task timed = {self.nn, take_step, &self};
    result found = {.workload = name, .first_step_ms = mean_ms(&timed, 1)};
    bool recomputes = nn_error_code(self.nn) == NN_ERROR_MEMORY; // as nntrain would
    if (recomputes) {
        nn_clear_error(self.nn);
        nn_pretrained_set_recompute(nn_model_pretrained(self.model), true);
        found.first_step_ms += mean_ms(&timed, 1);
    }
    double tokens = (double)nn_element_count(self.batch[0]);
    if (!nn_failed(self.nn))
        median_ms(&timed, 1, settings->seconds, &found.ms);
    found.extras[0] = (extra_figure){"tokens_per_second", 1e3 * tokens / found.ms};
    found.extras[1] = (extra_figure){"recomputes", recomputes};
    found.extras[2] = (extra_figure){"setup_ms", setup_ms};
    print_result(settings, self.nn, &found);
    if (settings->profile && !nn_failed(self.nn))
        print_profile(settings, &timed, name);
    return close_context(self.nn, name);
}

#else

bool is_model_folder(const char *name)
{
    (void)name;
    return false;
}

int bench_language_model(const bench_settings *settings, const char *name)
{
    nn_context *nn = open_context(settings, NULL);
    nn_fail(nn, NN_ERROR_UNSUPPORTED, "this build has no libnngrad-io, which reads folders");
    return close_context(nn, name);
}

#endif
